// Branches and loops. JAX lowers a scan to a while loop that counts, and that
// reads and writes its stacks by dynamic slices. It becomes a scan again here:
// its slices then stay in place, and its iterations can be counted.

#include "Importer.h"

namespace weft::ir::hlo {

using mlir::Block;

/// For a value of an integer scalar that follows from constants and `counter`,
/// which holds `now`.
static std::optional<int64_t> evaluate(Value value, Value counter, int64_t now,
                                       int depth = 0) {
  constexpr int MaxDepth = 10;
  Operation *op = value.getDefiningOp();
  if (value == counter)
    return now;
  if (!op || depth > MaxDepth || shapeOf(value).rank() > 0 ||
      !llvm::is_contained({DType::Bool, DType::I32, DType::I64},
                          dtypeOf(value)) ||
      !isa<ConstantOp, ConvertOp, NegOp, AddOp, SubOp, MaxOp, MinOp, SelectOp,
           CompareOp>(op))
    return std::nullopt;
  SmallVector<int64_t, 3> x;
  for (Value operand : op->getOperands()) {
    std::optional known = evaluate(operand, counter, now, depth + 1);
    // Nothing this small can wrap.
    if (!known || *known < INT32_MIN / 4 || *known > INT32_MAX / 4)
      return std::nullopt;
    x.push_back(*known);
  }
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    llvm::APInt bits = *constant.getValue().value_begin<llvm::APInt>();
    return bits.getBitWidth() == 1 ? int64_t(bits.getZExtValue())
                                   : bits.getSExtValue();
  }
  if (auto compare = dyn_cast<CompareOp>(op))
    return compare.getPredicate() == Predicate::LT
               ? std::optional<int64_t>(x[0] < x[1])
               : std::nullopt;
  if (isa<ConvertOp>(op))
    return dtypeOf(value) == DType::Bool ? x[0] != 0 : x[0];
  if (isa<NegOp, SelectOp>(op))
    return isa<NegOp>(op) ? -x[0] : x[x[0] ? 1 : 2];
  if (isa<AddOp, SubOp>(op))
    return isa<AddOp>(op) ? x[0] + x[1] : x[0] - x[1];
  return isa<MaxOp>(op) ? std::max(x[0], x[1]) : std::min(x[0], x[1]);
}

namespace {

/// A loop whose body and condition have been imported into blocks of their own.
class Loop {
public:
  Loop(SourceOp &op, Values inits, std::unique_ptr<Block> condition,
       std::unique_ptr<Block> body)
      : b(op.b), inits(std::move(inits)), condition(std::move(condition)),
        body(std::move(body)) {}

  Values build() {
    if (!findCounter())
      return buildWhileLoop();
    return isWorthUnrolling() ? unroll() : buildCounted();
  }

private:
  Values copy(Block &block, ValueRange arguments) {
    mlir::IRMapping mapping;
    return cloneBody(b, block, arguments, mapping);
  }

  Values buildWhileLoop() {
    auto withCondition = [&](Values carries) {
      carries.insert(carries.begin(), copy(*condition, carries)[0]);
      return carries;
    };
    return buildWhile(b, withCondition(inits),
                      [&](ValueRange given) {
                        return withCondition(copy(*body, given.drop_front()));
                      })
        .getResults()
        .drop_front();
  }

  /// for (i = first; i < end; ++i)
  bool findCounter() {
    auto test = yieldsOf(*condition)[0].getDefiningOp<CompareOp>();
    auto tested = test && test.getPredicate() == Predicate::LT
                      ? dyn_cast<mlir::BlockArgument>(test.getLhs())
                      : nullptr;
    if (!tested || tested.getOwner() != condition.get())
      return false;
    counter = body->getArgument(tested.getArgNumber());
    auto next = yieldsOf(*body)[tested.getArgNumber()].getDefiningOp<AddOp>();
    std::optional begin = evaluate(inits[tested.getArgNumber()], {}, 0),
                  end = evaluate(test.getRhs(), {}, 0);
    if (!next || next.getLhs() != counter || !isSplatOf(next.getRhs(), 1) ||
        !begin || !end || *begin < 0 || *end < *begin || *end > INT32_MAX)
      return false;
    first = *begin;
    iterations = *end - *begin;
    return true;
  }

  /// As for the rounds of a hash, which then fuse into one kernel.
  bool isWorthUnrolling() const {
    constexpr int64_t MaxIterations = 5, MaxOps = 400;
    return iterations == 0 ||
           (iterations <= MaxIterations &&
            body->getOperations().size() <= MaxOps &&
            llvm::all_of(body->without_terminator(), [](Operation &op) {
              return isa<Pointwise, ConstantOp, BroadcastOp, ReshapeOp,
                         SliceOp>(op);
            }));
  }

  Values unroll() {
    Values carries = inits;
    for (int64_t iteration = 0; iteration < iterations; ++iteration)
      carries = copy(*body, carries);
    return carries;
  }

  /// Whether `sign` times `start` visits each row of a stack in turn. The first
  /// such access sets the direction.
  bool visitsRows(Value start, int64_t sign, Value stack) {
    constexpr int64_t MaxIterations = 1 << 16;
    if (shapeOf(stack)[0] != iterations || iterations > MaxIterations)
      return false;
    bool falls = isReversed.value_or(evaluate(start, counter, first) != 0);
    for (int64_t iteration = 0; iteration < iterations; ++iteration)
      if (evaluate(start, counter, first + iteration) !=
          sign * (falls ? iterations - 1 - iteration : iteration))
        return false;
    isReversed = falls;
    return true;
  }

  /// The row that each iteration writes into this carry, if that is all it does
  /// with it.
  Value rowWrittenTo(mlir::BlockArgument carry) {
    auto select =
        yieldsOf(*body)[carry.getArgNumber()].getDefiningOp<SelectOp>();
    if (!select || select.getOnFalse() != carry || !carry.hasOneUse() ||
        !select->hasOneUse())
      return {};
    auto row = select.getOnTrue().getDefiningOp<DynamicSliceOp>(),
         inside = select.getCondition().getDefiningOp<DynamicSliceOp>();
    if (iterations == 1 && shapeOf(carry)[0] == 1 &&
        shapeOf(carry).rank() > 0 && isSplatOf(select.getCondition(), 1))
      return select.getOnTrue();
    bool matches = row && inside && row.getDim() == 0 && inside.getDim() == 0 &&
                   row.getStart() == inside.getStart() &&
                   isSplatOf(inside.getOperand(), 1) &&
                   shapeOf(row.getOperand())[0] == 1 &&
                   shapeOf(inside.getOperand())[0] == 1 &&
                   visitsRows(row.getStart(), -1, carry);
    return matches ? row.getOperand() : Value();
  }

  Values buildCounted() {
    SmallVector<DynamicSliceOp> reads;
    Values stacks, rows, carried;
    for (DynamicSliceOp read : body->getOps<DynamicSliceOp>())
      if (read.getDim() == 0 && shapeOf(read)[0] == 1 &&
          read.getOperand().getParentBlock() != body.get() &&
          visitsRows(read.getStart(), 1, read.getOperand())) {
        reads.push_back(read);
        stacks.push_back(read.getOperand());
      }
    for (mlir::BlockArgument carry : body->getArguments())
      if (!rows.emplace_back(rowWrittenTo(carry)))
        carried.push_back(inits[carry.getArgNumber()]);

    ScanOp scan = buildScan(
        b, iterations, isReversed.value_or(false), carried, stacks,
        [&](ValueRange given) {
          mlir::IRMapping mapping;
          // What still reads a stack that is written is about to be unused.
          for (auto next = given.begin();
               auto [carry, row, init] :
               llvm::zip(body->getArguments(), rows, inits))
            mapping.map(carry, row ? init : *next++);
          for (auto [read, slice] :
               llvm::zip(reads, given.drop_front(carried.size())))
            mapping.map(read.getResult(), b(slice).reshape(shapeOf(read)));
          for (Operation &op : body->without_terminator())
            if (op.getNumResults() == 0 || !mapping.contains(op.getResult(0)))
              b.clone(op, mapping);
          Values yields, written;
          for (auto [yield, row] : llvm::zip(yieldsOf(*body), rows))
            if (row)
              written.push_back(b(mapping.lookupOrDefault(row))
                                    .reshape(splice(shapeOf(row), 0, 1, {})));
            else
              yields.push_back(mapping.lookupOrDefault(yield));
          yields.append(written);
          return yields;
        });
    std::array<unsigned, 2> next = {0, unsigned(carried.size())};
    return llvm::map_to_vector(rows, [&](Value row) -> Value {
      return scan.getResult(next[bool(row)]++);
    });
  }

  Builder &b;
  Values inits;
  std::unique_ptr<Block> condition, body;
  Value counter;
  int64_t first = 0, iterations = 0;
  std::optional<bool> isReversed;
};

} // namespace

static Values loop(SourceOp &op) {
  Block &body = op.body(1);
  if (!op.expect(llvm::equal(body.back().getOperandTypes(),
                             op.op->getOperandTypes()) &&
                     body.getNumArguments() == op.x.size() &&
                     llvm::equal(op.body().back().getOperandTypes(),
                                 ArrayRef<Type>(op.b.typeFor(DType::Bool, {}))),
                 "a bool from the condition, and the carries from the body"))
    return {};
  // What the body only hands on is no carry.
  Values inits;
  auto changes = [&](size_t i) {
    return body.back().getOperand(i) != body.getArgument(i);
  };
  for (auto [i, init] : llvm::enumerate(op.x))
    if (changes(i))
      inits.push_back(init);
  auto withConstants = [&](ValueRange carries) {
    Values all(op.x.begin(), op.x.end());
    for (auto next = carries.begin(); auto [i, value] : llvm::enumerate(all))
      value = changes(i) ? *next++ : value;
    return all;
  };
  std::unique_ptr condition =
      buildBlock(op.b, ValueRange(inits).getTypes(), [&](ValueRange given) {
        return op.run(0, withConstants(given));
      });
  std::unique_ptr iteration =
      buildBlock(op.b, ValueRange(inits).getTypes(), [&](ValueRange given) {
        Values all = op.run(1, withConstants(given)), next;
        for (auto [i, value] : llvm::enumerate(all))
          if (changes(i))
            next.push_back(value);
        return next;
      });
  return op.ok() ? withConstants(Loop(op, inits, std::move(condition),
                                      std::move(iteration))
                                     .build())
                 : Values();
}

/// An index out of range takes the last branch, and `if` has the true one
/// first.
static Values branch(SourceOp &op) {
  size_t count = op.op->getNumRegions();
  Expr index = op.x[0];
  bool isIf = kindOf(op.op) == "if";
  if (!op.expect(count > 0 &&
                     typeOf(index) ==
                         TensorType{isIf ? DType::Bool : DType::I32} &&
                     llvm::all_of(op.op->getRegions(),
                                  [&](mlir::Region &region) {
                                    return llvm::equal(
                                        region.front().back().getOperandTypes(),
                                        op.op->getResultTypes());
                                  }),
                 "a scalar index, and branches that give the results"))
    return {};
  index = isIf ? 1 - index.to(DType::I32)
               : index.compare(Predicate::LT, index.filled(0))
                     .select(index.filled(double(count)), index);
  return buildSwitch(op.b, index, count,
                     [&](size_t i) { return op.run(i, {}); })
      .getResults();
}

void addLoopRules(Rules &rules) {
  rules["while"] = {loop, Rule::Any, Rule::Other, Rule::Any, 2};
  rules["case"] = rules["if"] = {branch, 1, Rule::Other, Rule::Any, Rule::Any};
}

} // namespace weft::ir::hlo
