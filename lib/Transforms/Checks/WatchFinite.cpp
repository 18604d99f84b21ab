// Threads one number through the program: that of the first op, so far, whose
// result was worse than its operands. The tests are ordinary ops, so they are
// sharded with the rest, and skip padding.

#include "ProgramPass.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

#define GEN_PASS_DEF_WATCHFINITE
#include "weft/Transforms/Passes.h.inc"

namespace {

class Watcher {
public:
  explicit Watcher(FuncOp function) : b(&function.front().back()) {}

  void run(FuncOp function) {
    mlir::Block &body = function.front();
    auto ops =
        llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
    first = b.constant({DType::I32}, -1);
    for (Port port : Port::argumentsOf(function))
      if (isFloat(dtypeOf(port.value())))
        note(worst(severity(port.value())), b.constant({DType::I8}, 0),
             port.value().getLoc(), "the argument '" + port.name() + "' holds");
    for (Operation *op : ops)
      copy(op);
    body.back().setOperands(lookUp(mapping, body.back().getOperands()));
    appendResult(function, first, NonFiniteResult,
                 b.getNamedAttr(attr::Origin, b.getArrayAttr(sites)));
  }

private:
  /// 0 for a finite element, 1 for an infinite one, 2 for a NaN.
  Expr severity(Value value) {
    Expr x = b(value);
    Expr isFinite = x.apply<AbsOp>().compare(
        Predicate::LT, x.filled(std::numeric_limits<double>::infinity()));
    Expr level = isFinite.apply<NotOp>().to(DType::I8);
    // A NaN that is written as a constant is blamed on the op that picks it.
    return value.getDefiningOp<ConstantOp>()
               ? level
               : level + x.compare(Predicate::NE, x).to(DType::I8);
  }

  static Expr worst(Expr levels) {
    return levels.reduce(Combiner::Max, otherDims(levels.shape().rank(), {}));
  }

  void note(Expr after, Expr before, Location location,
            const std::string &what) {
    Expr level =
        worst(
            after.compare(Predicate::GT, before).select(after, after.filled(0)))
            .to(DType::I32);
    Expr isFirst =
        first.compare(Predicate::LT, first.filled(0))
            .apply<AndOp>(level.compare(Predicate::GT, level.filled(0)));
    first = isFirst.select(level + (double(sites.size()) - 1), first);
    auto [file, line, column] = toSource(location);
    for (const char *kind : {" an infinity", " a NaN"})
      sites.push_back(b.getAttr<OriginAttr>(
          what + kind + describeScope(location), file, line, column));
  }

  Values copyBody(mlir::Block &body, ValueRange arguments, Value before,
                  size_t position) {
    mapping.map(body.getArguments(), arguments);
    first = b(before);
    for (Operation &op : body.without_terminator())
      copy(&op);
    Values yields = lookUp(mapping, yieldsOf(body));
    yields.insert(yields.begin() + position, first);
    return yields;
  }

  void copyRegions(Operation *op) {
    auto scan = dyn_cast<ScanOp>(op);
    Values operands = lookUp(mapping, op->getOperands()), results;
    size_t position = scan               ? scan.getInits().size()
                      : isa<WhileOp>(op) ? operands.size()
                                         : 0;
    Value before = first;
    auto iteration = [&](ValueRange all) {
      Values arguments = all;
      arguments.erase(arguments.begin() + position);
      return copyBody(op->getRegion(0).front(), arguments, all[position],
                      position);
    };
    operands.insert(operands.begin() + position, before);
    ValueRange all = operands;
    if (scan)
      results = buildScan(b, scan.getLength(), scan.getReverse(),
                          all.take_front(position + 1),
                          all.drop_front(position + 1), iteration)
                    .getResults();
    else if (isa<WhileOp>(op))
      results = buildWhile(b, all, iteration).getResults();
    else
      results = buildSwitch(b, all[1], op->getNumRegions(), [&](size_t i) {
                  return copyBody(op->getRegion(i).front(), {}, before, 0);
                }).getResults();
    inheritMicrobatchLoop(results[0].getDefiningOp(), op);
    first = b(results[position]);
    results.erase(results.begin() + position);
    mapping.map(op->getResults(), results);
  }

  void copy(Operation *original) {
    b.setLoc(original->getLoc());
    if (isControlFlow(original))
      return copyRegions(original);
    Operation *op = b.clone(*original, mapping);
    if (isa<Indexing, BarrierOp, ReorderOp>(op) || isAnnotation(op))
      return;
    auto measure = [&](Value value) {
      return isa<Pointwise>(op) ? severity(value) : worst(severity(value));
    };
    for (Value result : op->getResults()) {
      if (!isFloat(dtypeOf(result)))
        continue;
      Expr after = measure(result), before = after.filled(0);
      for (Value operand : op->getOperands())
        if (isFloat(dtypeOf(operand)))
          before = before.apply<MaxOp>(measure(operand));
      note(after, before, op->getLoc(), displayName(op).str() + " made");
    }
  }

  Builder b;
  mlir::IRMapping mapping;
  Expr first;
  SmallVector<Attribute> sites;
};

class WatchFinite : public ProgramPass<impl::WatchFiniteBase<WatchFinite>> {
  bool needsProvenance(ModuleOp module) const override {
    return module->hasAttr(attr::CheckFinite);
  }

  LogicalResult runOn(FuncOp function) override {
    if (getOperation()->removeAttr(attr::CheckFinite)) {
      Watcher(function).run(function);
      eraseUnusedOps(function.front());
    }
    return success();
  }
};

} // namespace
} // namespace weft::ir
