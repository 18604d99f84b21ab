#include "LoopAccumulators.h"

#include "weft/Analysis/OpOrder.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

mlir::OpOperand *termOf(ScanOp loop, unsigned carry) {
  Value total = loop.getBody()->getArgument(carry);
  auto add = yieldsOf(*loop.getBody())[carry].getDefiningOp<AddOp>();
  if (!add || !add->hasOneUse() || !total.hasOneUse() ||
      *total.user_begin() != add)
    return nullptr;
  return &add->getOpOperand(add.getLhs() == total ? 1 : 0);
}

void replaceSums(ScanOp loop, ArrayRef<Resum> sums,
                 llvm::function_ref<Value(Builder &, ValueRange)> combine) {
  mlir::Block &old = *loop.getBody();
  Builder b(loop);
  Values inits, terms;
  SmallVector<std::optional<int>> segments;
  for (const Resum &sum : sums)
    for (auto [term, segment] : llvm::zip_longest(sum.terms, sum.segments)) {
      inits.push_back(
          b.constant(typeOf(terms.emplace_back(term.value_or(Value()))), 0));
      segments.push_back(segment);
    }
  llvm::SmallBitVector isKept(loop.getNumResults(), true);
  for (const Resum &sum : sums)
    isKept.reset(sum.carry);
  Values arguments, yields, results;
  for (unsigned i : isKept.set_bits()) {
    yields.push_back(yieldsOf(old)[i]);
    results.push_back(loop.getResult(i));
    if (i < loop.getInits().size()) {
      inits.push_back(loop.getInits()[i]);
      arguments.push_back(old.getArgument(i));
    }
  }
  llvm::append_range(arguments,
                     old.getArguments().drop_front(loop.getInits().size()));
  Values oldYields = yieldsOf(old);
  old.back().erase();
  for (const Resum &sum : sums)
    oldYields[sum.carry].getDefiningOp()->erase();

  ScanOp rebuilt = buildScan(
      b, loop.getLength(), loop.getReverse(), inits, loop.getXs(),
      [&](ValueRange given) {
        mlir::Block *body = b.getBlock();
        body->getOperations().splice(body->end(), old.getOperations());
        Values next;
        for (auto [total, term, segment] : llvm::zip(given, terms, segments)) {
          b.setLoc(term.getLoc());
          next.push_back(b(total) + b(term));
          setSegment(next.back().getDefiningOp(), segment);
        }
        next.append(yields);
        return next;
      });
  for (auto [argument, given] :
       llvm::zip(arguments,
                 rebuilt.getBody()->getArguments().drop_front(terms.size())))
    argument.replaceAllUsesWith(given);
  inheritMicrobatchLoop(rebuilt, loop);

  ValueRange left = rebuilt.getResults();
  for (const Resum &sum : sums) {
    b.setLoc(sum.terms[0].getLoc());
    loop.getResult(sum.carry).replaceAllUsesWith(
        combine(b, left.take_front(sum.terms.size())));
    left = left.drop_front(sum.terms.size());
  }
  for (auto [result, given] : llvm::zip(results, left))
    result.replaceAllUsesWith(given);
  loop.erase();
}

namespace {
/// Values that add up to another, by the segment that makes each.
using Terms = std::map<int, Value>;
} // namespace

/// Whether the op is linear in its first operand, and any segment can make the
/// others.
static bool passesTerms(Operation *op) {
  if (isCollective(op)) {
    auto combiner = op->getAttrOfType<CombinerAttr>("combiner");
    return !combiner || combiner.getValue() == Combiner::Sum;
  }
  return op->getNumOperands() > 0 && !isControlFlow(op) &&
         isLinearIn(op->getOpOperand(0)) &&
         llvm::none_of(op->getOpOperands().drop_front(),
                       [](mlir::OpOperand &other) {
                         return isLinearIn(other) ||
                                segmentOf(other.get().getDefiningOp());
                       }) &&
         isFloat(dtypeOf(op->getOperand(0)));
}

static Terms termsIn(Value value, int usedIn, int depth) {
  constexpr int MaxDepth = 2000;
  Operation *op = value.getDefiningOp();
  int segment = segmentOf(op).value_or(usedIn);
  auto scatter = llvm::dyn_cast_if_present<ScatterOp>(op);
  bool adds = llvm::isa_and_present<AddOp>(op) ||
              (scatter && scatter.getCombiner() == Combiner::Sum);
  if (!segmentOf(op) || !value.hasOneUse() || depth > MaxDepth ||
      !(adds || passesTerms(op)))
    return {{segment, value}};

  Terms terms = termsIn(op->getOperand(0), segment, depth + 1);
  Terms more = !adds     ? Terms()
               : scatter ? Terms{{segment, nullptr}}
                         : termsIn(op->getOperand(1), segment, depth + 1);
  auto isLocal = [&](const Terms::value_type &term) {
    return term.first == segment;
  };
  if (llvm::all_of(terms, isLocal) && llvm::all_of(more, isLocal))
    return {{segment, value}};

  Builder b(op);
  auto repeat = [&](int where, ValueRange operands) {
    Operation *copy = b.clone(*op);
    copy->setOperands(0, operands.size(), operands);
    setSegment(copy, where);
    return copy->getResult(0);
  };
  if (!adds)
    for (auto &[where, term] : terms)
      term = repeat(where, term);
  for (auto [where, term] : more) {
    Value &known = terms[where];
    if (scatter)
      known = repeat(where, known ? known : b.constant(typeOf(value), 0));
    else
      known = known ? repeat(where, {known, term}) : term;
  }
  return terms;
}

void separateSums(ScanOp loop) {
  SmallVector<Resum> sums;
  for (auto [carry, init] : llvm::enumerate(loop.getInits())) {
    mlir::OpOperand *use = termOf(loop, carry);
    if (!use || !isSplatOf(init, 0) || !segmentOf(use->get().getDefiningOp()))
      continue;
    Terms terms = termsIn(use->get(), 0, 0);
    if (terms.size() > 1 || terms.begin()->first != segmentOf(use->getOwner()))
      sums.push_back({unsigned(carry),
                      llvm::to_vector(llvm::make_second_range(terms)),
                      llvm::to_vector_of<int>(llvm::make_first_range(terms))});
  }
  if (!sums.empty())
    replaceSums(loop, sums, [](Builder &b, ValueRange totals) {
      Expr all = b(totals[0]);
      for (Value total : totals.drop_front())
        all = all + b(total);
      return Value(all);
    });
}

} // namespace weft::ir
