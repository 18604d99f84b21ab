// Rewrites the global program, in place, into the one that each device runs.

#include "AxisChooser.h"
#include "ProgramPass.h"
#include "weft/Dialect/Builder.h"
#include "weft/Sharding/Reshard.h"

namespace weft::ir {

#define GEN_PASS_DEF_PARTITION
#include "weft/Transforms/Passes.h.inc"

static Expr emitStep(Builder &b, const Mesh &mesh, const ReshardStep &step,
                     Expr value, const Shape &local, Combiner combiner) {
  using enum ReshardStep::Kind;
  int64_t ways = sizeOf(step.axes), split = step.splitDim, join = step.joinDim;
  AxisNames axes = describe(step.axes, mesh);
  Shape shape = value.shape();
  if (split >= 0)
    shape = shape.with(split, local[split]);
  if (join >= 0)
    shape = shape.with(join, shape[join] * ways);
  Type type = b.typeFor(value.dtype(), shape);
  auto padded = [&] { return value.padTo(split, local[split] * ways); };

  switch (step.kind) {
  case Slice:
    return b.make<DynamicSliceOp>(
        type, value, b.shardStart(mesh, step.axes, local[split]), split);
  case ReduceScatter:
    return b.make<ReduceScatterOp>(type, padded(), axes, combiner, split);
  case AllReduce:
    return b.make<AllReduceOp>(type, value, axes, combiner);
  case Permute:
    return b.make<PermuteOp>(type, value, axes,
                             describe(step.targetAxes, mesh));
  case AllToAll:
    return b.make<AllToAllOp>(type, padded(), axes, split, join)
        .slice(join, 0, local[join]);
  case AllGather:
    break;
  }
  return b.make<AllGatherOp>(type, value, axes, join)
      .slice(join, 0, local[join]);
}

/// Fills the padding that `op` would combine into real elements with the
/// combiner's identity.
static void maskPadding(Operation *op, const Locality &where) {
  Builder b(op);
  for (auto [operand, dims] :
       llvm::zip(op->getOpOperands(), where.rule.operands))
    for (auto [d, dim] : llvm::enumerate(dims)) {
      if (dim.size() != 1)
        continue;
      auto [size, kind] = where.rule.factors[dim[0]];
      const Axes &axes = where.axes[dim[0]];
      if (kind != FactorRule::Kind::Reduction || size % sizeOf(axes) == 0)
        continue;
      Expr value = b(operand.get());
      Expr start = b.shardStart(where.mesh, axes, shardSize(size, axes));
      Expr remaining =
          (double(size) - start.to(DType::I64)).broadcast(value.shape());
      Expr isReal = b.iota(DType::I64, value.shape(), int64_t(d))
                        .compare(Predicate::LT, remaining);
      operand.set(
          isReal.select(value, b.identity(typeOf(value), where.rule.combiner)));
    }
}

/// `work` says how the op's work is shared out.
static void markIfUnreplicated(Operation *op, const Sharding &work,
                               const Mesh &mesh) {
  if (sumsInAnyOrder(op) && sizeOf(work.usedAxes()) == mesh.deviceCount())
    op->setAttr(attr::Unreplicated, mlir::UnitAttr::get(op->getContext()));
}

static void setLocalType(Value value, const Sharding &sharding) {
  value.setType(toMLIR(value.getContext(),
                       {dtypeOf(value), sharding.localShape(shapeOf(value))}));
}

namespace {

/// What is known of an op while its types are still global.
struct Plan {
  Operation *op;
  SmallVector<Sharding> operands, results;
  FactorAxes axes;
  /// Of the arguments of its regions.
  SmallVector<std::pair<Value, Sharding>> arguments;

  static bool edgesAgree(Flows op) {
    for (const Edge &edge : op.edges())
      for (mlir::OpOperand *source : edge.sources) {
        Sharding from = shardingOf(source->get()),
                 to = shardingOf(edge.targets[0]);
        int rank = int(std::max(from.dims.size(), to.dims.size()));
        if (!from.partial.empty() || withRank(from, rank) != withRank(to, rank))
          return false;
      }
    return true;
  }

  void setLocalTypes() const {
    op->removeAttr(attr::Sharding);
    for (auto [result, sharding] : llvm::zip(op->getResults(), results))
      setLocalType(result, sharding);
    for (const auto &[argument, sharding] : arguments)
      setLocalType(argument, sharding);
  }

  bool isRunnable(const FactorRule &rule) const {
    Axes carried = operands.empty() ? Axes() : operands[0].partial;
    if (!carried.empty() && !cast<Shardable>(op).isLinear() &&
        !isa<ConvertOp>(op))
      return false;
    for (auto [i, sharding] : llvm::enumerate(operands))
      if (sharding.partial != carried ||
          sharding.reduced() != operandSharding(rule, int(i), axes))
        return false;
    return llvm::all_of(llvm::seq<int>(int(results.size())), [&](int i) {
      Sharding natural = resultSharding(rule, i, axes);
      natural.partial = sortedByStride(concat(natural.partial, carried));
      return natural == results[i];
    });
  }

  void emitCollectives(const Mesh &mesh) const {
    Builder b(op);
    Shape shape = shapeOf(op->getResult(0));
    Expr value = b(op->getOperand(0));
    Sharding before = operands[0];
    for (const ReshardStep &step :
         planReshard(shape, operands[0], results[0])) {
      value = emitStep(b, mesh, step, value, step.result.localShape(shape),
                       operands[0].combiner);
      markIfUnreplicated(value.getDefiningOp(),
                         std::exchange(before, step.result), mesh);
    }
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  }

  void localize(const Locality &where) const {
    maskPadding(op, where);
    setLocalTypes();
    markIfUnreplicated(op, results[0], where.mesh);
    auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
    if (Value replacement = cast<Shardable>(op).localize(where))
      for (mlir::OpOperand *use : uses)
        use->set(replacement);
  }
};

class Partition : public ProgramPass<impl::PartitionBase<Partition>> {
  LogicalResult runOn(FuncOp function) override;
};

} // namespace

static LogicalResult needsReshards(Operation *op) {
  mlir::InFlightDiagnostic error =
      op->emitOpError("cannot run on the shards that it is given");
  error.attachNote() << "help: run --weft-insert-reshards first";
  return error;
}

LogicalResult Partition::runOn(FuncOp function) {
  if (function->hasAttr(attr::Partitioned))
    return success();
  std::optional<AxisChooser> chooser = AxisChooser::analyze(function);
  if (!chooser)
    return failure();

  std::vector<Plan> plans;
  function.getBody().walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (!op->hasTrait<mlir::OpTrait::IsTerminator>())
      plans.push_back({op, llvm::map_to_vector(op->getOperands(), shardingOf),
                       llvm::map_to_vector(op->getResults(), shardingOf)});
  });
  for (Plan &plan : plans) {
    Operation *op = plan.op;
    bool fits = false;
    if (auto flows = dyn_cast<Flows>(op)) {
      fits = Plan::edgesAgree(flows);
      for (mlir::Region &region : op->getRegions())
        for (Value argument : region.getArguments())
          plan.arguments.emplace_back(argument, shardingOf(argument));
    } else if (isa<ReshardOp>(op)) {
      fits = plan.results[0].partial.empty();
    } else if (!isa<ConstraintOp, ShardLikeOp>(op)) {
      plan.axes = chooser->choose(op, shardingOf);
      fits = plan.isRunnable(chooser->ruleOf(op));
    }
    if (!fits)
      return needsReshards(op);
  }
  mlir::Block &body = function.front();
  for (Port port : Port::resultsOf(function))
    if (shardingOf(port.value()) != port.sharding())
      return needsReshards(&body.back());

  editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
    if (!port.sharding().isReplicated())
      attributes.set(attr::Global, mlir::TypeAttr::get(port.value().getType()));
  });
  for (Port port : Port::argumentsOf(function))
    setLocalType(port.value(), port.sharding());
  const Mesh &mesh = meshOf(function);
  for (const Plan &plan : plans) {
    if (isa<ReshardOp>(plan.op))
      plan.emitCollectives(mesh);
    else if (isa<Flows>(plan.op))
      plan.setLocalTypes();
    else
      plan.localize({mesh, chooser->ruleOf(plan.op), plan.axes});
  }
  function.setType(mlir::FunctionType::get(
      &getContext(), body.getArgumentTypes(), body.back().getOperandTypes()));
  function->setAttr(attr::Partitioned, mlir::UnitAttr::get(&getContext()));
  return success();
}

} // namespace weft::ir
