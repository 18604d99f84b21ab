#include "ScanSplitter.h"

#include "Microbatch/BatchRoles.h"
#include "Microbatch/LoopAccumulators.h"
#include "PipelinedOps.h"
#include "weft/Analysis/OpOrder.h"
#include "weft/Dialect/Composite.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

/// What is smaller can lie whole on any stage.
constexpr int64_t SpreadBytes = 1 << 20;

static ScanSplitter::Bounds boundsOf(ValueRange parts) {
  ScanSplitter::Bounds bounds = {0};
  for (Value part : parts)
    bounds.push_back(bounds.back() + shapeOf(part)[0]);
  return bounds;
}

static Builder builderAfter(Value value) {
  Builder b(value.getLoc(), value.getContext());
  b.setInsertionPointAfterValue(value);
  return b;
}

static Value concatenate(Builder &b, ValueRange parts) {
  if (parts.size() == 1)
    return parts[0];
  return b.make<ConcatenateOp>(
      b.typeFor(dtypeOf(parts[0]),
                shapeOf(parts[0]).with(0, boundsOf(parts).back())),
      parts, 0);
}

/// A collective leaves the dimensions that it neither splits nor joins alone.
static std::optional<FactorRule> ruleOf(Operation *op) {
  if (op->getNumResults() != 1)
    return std::nullopt;
  if (auto shardable = dyn_cast<Shardable>(op))
    return shardable.factorRule();
  auto isFirst = [&](StringRef name) {
    auto dim = op->getAttrOfType<mlir::IntegerAttr>(name);
    return dim && dim.getInt() == 0;
  };
  if (!isCollective(op) || isFirst("split") || isFirst("join"))
    return std::nullopt;
  return FactorRule::elementwise(shapeOf(op->getOperand(0)), 1);
}

ScanSplitter::ScanSplitter(FuncOp function) : function(function) {
  for (Port port : Port::argumentsOf(function))
    if (std::optional stages = stagesOf(port);
        stages && stages->isCut() && canCut(port)) {
      Bounds bounds = {0};
      for (const StageMap::Part &part : stages->parts)
        bounds.push_back(part.end);
      split(port.value(), bounds);
    }
}

bool ScanSplitter::canCut(Port port) const {
  std::optional stages = stagesOf(port);
  return port.sharding().dims[0].empty() &&
         (port.isResult ||
          (!isEverywhere(port) && (!stages || stages->isCut())));
}

Value ScanSplitter::join(Builder &b, ValueRange parts) {
  Value whole = concatenate(b, parts);
  joins.insert(whole.getDefiningOp());
  return whole;
}

Values ScanSplitter::split(Value value, const Bounds &bounds) {
  value = replacements.lookup_or(value, value);
  Operation *op = value.getDefiningOp();
  if (std::optional rule =
          op && !joins.contains(op) ? ruleOf(op) : std::nullopt;
      rule && !isHeavy(op) && rule->results[0][0].size() == 1)
    if (Values parts = doInParts(op, rule->results[0][0][0], bounds);
        !parts.empty())
      return parts;

  Builder b = builderAfter(value);
  auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  Values sources = joins.contains(op) || stacksRows(op)
                       ? Values(op->getOperands())
                       : Values{value},
         parts;
  Bounds have = boundsOf(sources);
  for (auto [begin, end] : llvm::zip(bounds, llvm::drop_begin(bounds))) {
    Values pieces;
    for (auto [source, first, last] :
         llvm::zip(sources, have, llvm::drop_begin(have)))
      if (int64_t from = std::max(begin, first), to = std::min(end, last);
          from < to)
        pieces.push_back(b(source).slice(0, from - first, to - from));
    parts.push_back(concatenate(b, pieces));
  }
  if (auto argument = dyn_cast<mlir::BlockArgument>(value);
      argument && argument.getOwner() == &function.front() &&
      canCut(Port::argument(function, argument.getArgNumber()))) {
    arguments[argument.getArgNumber()] = bounds;
    Value whole = replacements[value] = join(b, parts);
    for (mlir::OpOperand *use : uses)
      use->set(whole);
  }
  return parts;
}

Values ScanSplitter::doInParts(Operation *op, int factor,
                               const Bounds &bounds) {
  std::optional<FactorRule> rule = ruleOf(op);
  if (!rule || !canCutMajor(op, *rule, factor) ||
      rule->factors[factor].size != bounds.back())
    return {};
  // A slice of an argument is one of its parts, and stays so.
  if (isa<SliceOp>(op) && replacements.contains(op->getOperand(0)))
    return {};
  auto hasRows = [&](const FactorRule::Dims &dims) {
    return BatchRoles::dimOf(dims, factor).has_value();
  };
  for (const FactorRule::Dims &dims :
       llvm::concat<FactorRule::Dims>(rule->operands, rule->results))
    if (hasRows(dims) && dims[0] != FactorRule::Dim{factor})
      return {};
  bool reduces = !hasRows(rule->results[0]);
  Value result = op->getResult(0);
  // A narrow sum would be rounded once for each part.
  if (reduces &&
      (isa<ScatterOp>(op) || accumulatorOf(dtypeOf(result)) != dtypeOf(result)))
    return {};

  SmallVector<Values> operands;
  for (unsigned i = 0; i < op->getNumOperands(); ++i)
    operands.push_back(hasRows(rule->operands[i])
                           ? split(op->getOperand(i), bounds)
                           : Values());
  Builder b(op);
  Values parts;
  for (size_t part = 0; part + 1 < bounds.size(); ++part) {
    Operation *copy = b.clone(*op);
    for (auto [operand, own] : llvm::zip(copy->getOpOperands(), operands))
      if (!own.empty())
        operand.set(own[part]);
    if (!reduces)
      copy->getResult(0).setType(
          b.typeFor(dtypeOf(result),
                    shapeOf(result).with(0, bounds[part + 1] - bounds[part])));
    adoptTypes(copy);
    parts.push_back(copy->getResult(0));
  }
  // What is made of no stack, as zeros are, may serve others that are whole.
  if (llvm::none_of(rule->operands, hasRows))
    return parts;
  Expr whole = b(reduces ? parts[0] : join(b, parts));
  for (Value part : ValueRange(parts).drop_front(reduces ? 1 : parts.size()))
    whole = whole.combine(rule->combiner, part);
  result.replaceAllUsesWith(replacements[result] = whole);
  return parts;
}

void ScanSplitter::cut(ScanOp scan, const Bounds &bounds,
                       ArrayRef<int> segments) {
  size_t carries = scan.getInits().size(), count = segments.size();
  SmallVector<Values> xs, stacks(scan.getNumResults() - carries, Values(count));
  for (size_t i = 0; i < scan.getXs().size(); ++i)
    xs.push_back(split(scan.getXs()[i], bounds));
  Builder b(scan);
  Values carried = scan.getInits();
  for (size_t turn = 0; turn < count; ++turn) {
    size_t part = scan.getReverse() ? count - 1 - turn : turn;
    // A sum starts again, so that a weight's need not travel with each
    // microbatch.
    Values inits = carried;
    for (size_t i = 0; i < carries && turn > 0; ++i)
      if (termOf(scan, i) && isSplatOf(scan.getInits()[i], 0) &&
          accumulatorOf(dtypeOf(inits[i])) == dtypeOf(inits[i]))
        inits[i] = scan.getInits()[i];
    ScanOp own =
        buildScan(b, bounds[part + 1] - bounds[part], scan.getReverse(), inits,
                  llvm::map_to_vector(
                      xs, [&](const Values &parts) { return parts[part]; }),
                  [&](ValueRange given) {
                    mlir::IRMapping mapping;
                    return cloneBody(b, *scan.getBody(), given, mapping);
                  });
    setSegment(own, segments[part]);
    for (size_t i = 0; i < carries; ++i)
      carried[i] = inits[i] == carried[i]
                       ? own.getResult(i)
                       : Value(b(carried[i]) + b(own.getResult(i)));
    for (auto [parts, result] :
         llvm::zip(stacks, own.getResults().drop_front(carries)))
      parts[part] = result;
  }
  for (const Values &parts : stacks)
    carried.push_back(join(b, parts));
  scan->replaceAllUsesWith(carried);
}

void ScanSplitter::narrow(SliceOp slice, ValueRange parts) {
  Bounds bounds = boundsOf(parts);
  int64_t first = slice.getStart()[0], rows = shapeOf(slice)[0];
  size_t part = llvm::upper_bound(bounds, first) - bounds.begin() - 1;
  if (shapeOf(slice) != shapeOf(slice.getOperand()).with(0, rows) ||
      rows == 0 || slice.getStride()[0] != 1 || first + rows > bounds[part + 1])
    return;
  Builder b(slice);
  slice.replaceAllUsesWith(
      Value(b(parts[part]).slice(0, first - bounds[part], rows)));
}

void ScanSplitter::push(mlir::Block &block) {
  for (size_t i = 0; i < joins.size(); ++i) {
    Operation *whole = joins[i];
    for (mlir::OpOperand *use :
         llvm::to_vector(llvm::make_pointer_range(whole->getUses()))) {
      Operation *user = use->getOwner();
      // An accumulator is cut with its loop.
      auto isCarry = [&](Value value) {
        return !value.getDefiningOp() &&
               value.getParentBlock()->getParentOp() != function;
      };
      if (user->use_empty() || llvm::any_of(user->getOperands(), isCarry) ||
          user->getBlock() != &block)
        continue;
      if (auto slice = dyn_cast<SliceOp>(user))
        narrow(slice, whole->getOperands());
      if (std::optional rule = user->use_empty() ? std::nullopt : ruleOf(user))
        if (const FactorRule::Dim &rows =
                rule->operands[use->getOperandNumber()][0];
            rows.size() == 1 && !joins.contains(user))
          doInParts(user, rows[0], boundsOf(whole->getOperands()));
    }
  }
}

/// A result and the argument that it replaces are cut alike. Returns whether
/// any was new.
bool ScanSplitter::cutResults() {
  size_t known = results.size();
  for (Port port : Port::resultsOf(function)) {
    std::optional<unsigned> like = port.getIndex(attr::Like);
    Operation *op = port.value().getDefiningOp();
    Bounds bounds = like ? arguments.lookup(*like) : Bounds();
    if (bounds.empty() && joins.contains(op))
      bounds = boundsOf(op->getOperands());
    if (bounds.empty() || results.contains(port.index) || !canCut(port) ||
        (like && !canCut(Port::argument(function, *like))))
      continue;
    if (like)
      split(function.getArgument(*like), bounds);
    Values parts = split(port.value(), bounds);
    Builder b(&function.front().back());
    function.front().back().setOperand(port.index, concatenate(b, parts));
    results[port.index] = bounds;
  }
  return results.size() > known;
}

/// A function that only creates state cannot know where the step will cut a
/// stack, but no stage may have room for a whole one.
void ScanSplitter::spreadCreations() {
  int64_t stages = pipelineOf(function).route.stages, total = 0;
  for (Port port : Port::allOf(function)) {
    if (stagesOf(port) || port.get(attr::Batch) || port.get(attr::Parameter))
      return;
    total += port.isResult ? port.globalType().bytes() : 0;
  }
  if (function
          .walk([](Operation *op) {
            return isa<Costed>(op) && isHeavy(op)
                       ? mlir::WalkResult::interrupt()
                       : mlir::WalkResult::advance();
          })
          .wasInterrupted())
    return;
  for (Port port : Port::resultsOf(function)) {
    TensorType type = port.globalType();
    if (type.bytes() < std::max(total / stages / 2, SpreadBytes) ||
        type.shape[0] < stages || !canCut(port) ||
        joins.contains(port.value().getDefiningOp()))
      continue;
    Bounds bounds;
    for (int64_t stage = 0; stage <= stages; ++stage)
      bounds.push_back(type.shape[0] * stage / stages);
    Values parts = split(port.value(), bounds);
    Builder b(&function.front().back());
    function.front().back().setOperand(port.index, join(b, parts));
  }
}

void ScanSplitter::finish() {
  spreadCreations();
  if (ScanOp loop = microbatchLoopOf(function)) {
    push(*loop.getBody());
    SmallVector<Resum> sums;
    for (auto [carry, init] : llvm::enumerate(loop.getInits()))
      if (mlir::OpOperand *term = termOf(loop, carry);
          term && isSplatOf(init, 0) &&
          joins.contains(term->get().getDefiningOp()))
        sums.push_back(
            {unsigned(carry), term->get().getDefiningOp()->getOperands()});
    if (!sums.empty())
      replaceSums(loop, sums, [&](Builder &b, ValueRange totals) {
        return join(b, totals);
      });
  }
  do
    push(function.front());
  while (cutResults());
}

} // namespace weft::ir
