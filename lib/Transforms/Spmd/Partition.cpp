// Rewrites the global program, in place, into the one that each device runs.

#include "AxisChooser.h"
#include "ProgramPass.h"
#include "weft/Dialect/HaloExchange.h"
#include "weft/Dialect/Stages.h"
#include "weft/Sharding/Reshard.h"

namespace weft::ir {

#define GEN_PASS_DEF_PARTITION
#include "weft/Transforms/Passes.h.inc"

/// `value` is the shard of a tensor of the shape `whole` with the sharding
/// `before`.
static Expr emitStep(Builder &b, const Mesh &mesh, const ReshardStep &step,
                     Expr value, const Shape &whole, const Sharding &before) {
  using enum ReshardStep::Kind;
  int64_t ways = sizeOf(step.axes), split = step.splitDim, join = step.joinDim;
  AxisNames axes = describe(step.axes, mesh);
  Shape local = step.result.localShape(whole);
  // A slice reads zeros past the end.
  if (split >= 0 && !(step.kind == Slice && before.dims[split].empty()))
    value = HaloExchange(b, mesh, before.dims[split])
                .realign(value, split, whole[split], local[split] * ways);
  Type type = b.typeFor(
      value.dtype(),
      join < 0 ? local : local.with(join, value.shape()[join] * ways));
  switch (step.kind) {
  case Slice:
    return value.sliceAt(split, b.shardStart(mesh, step.axes, local[split]),
                         local[split]);
  case ReduceScatter:
    value = b.make<ReduceScatterOp>(type, value, axes, before.combiner, split);
    break;
  case AllReduce:
    value = b.make<AllReduceOp>(type, value, axes, before.combiner);
    break;
  case Permute:
    return b.make<PermuteOp>(type, value, axes, describe(step.targetAxes, mesh),
                             mlir::DenseI64ArrayAttr());
  case AllToAll:
    value = b.make<AllToAllOp>(type, value, axes, split, join);
    break;
  case AllGather:
    value = b.make<AllGatherOp>(type, value, axes, join);
  }
  return join < 0 ? value
                  : HaloExchange(b, mesh, step.result.dims[join])
                        .realign(value, join, whole[join], local[join]);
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
      Expr isReal = HaloExchange(b, where.mesh, axes)
                        .isReal(value.shape(), int64_t(d), size);
      operand.set(
          isReal.select(value, b.identity(typeOf(value), where.rule.combiner)));
    }
}

/// `work` says how the op's work is shared out.
static void markIfUnreplicated(Operation *op, const Sharding &work) {
  if (sumsInAnyOrder(op) && sizeOf(work.usedAxes()) == devicesPerStage(op))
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
  SmallVector<Shape> operandShapes;
  ShardingStrategy split;
  /// The shardings of the arguments of its regions.
  SmallVector<std::pair<Value, Sharding>> arguments;

  static bool edgesAgree(DataFlowOpInterface op) {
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

  bool isRunnable(const ShardingStrategy &way) const {
    Axes carried = operands.empty() ? Axes() : operands[0].partial;
    if (!carried.empty() && !keepsPartialSums(op) && !isa<ConvertOp>(op))
      return false;
    for (auto [i, sharding] : llvm::enumerate(operands))
      if (sharding.partial != carried || sharding.reduced() != way.operand(i))
        return false;
    return llvm::all_of(llvm::seq<int>(int(results.size())), [&](int i) {
      Sharding natural = way.result(i);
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
         planReshard(without(allAxes(mesh), pipelineOf(op).axis), operands[0],
                     results[0])) {
      value = emitStep(b, mesh, step, value, shape, before);
      markIfUnreplicated(value.getDefiningOp(),
                         std::exchange(before, step.result));
    }
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  }

  void localize(const Mesh &mesh) const {
    Locality where{mesh, *split.rule, split.axes, operandShapes};
    maskPadding(op, where);
    setLocalTypes();
    markIfUnreplicated(op, results[0]);
    auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
    Values replacements = cast<Shardable>(op).localize(where);
    if (replacements.empty())
      return;
    for (mlir::OpOperand *use : uses)
      use->set(
          replacements[cast<mlir::OpResult>(use->get()).getResultNumber()]);
    if (op->use_empty())
      op->erase();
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

/// Devices find their shards by i32s.
static LogicalResult checkIndexRange(Operation *op, ValueRange values,
                                     ArrayRef<Sharding> shardings) {
  for (auto [value, sharding] : llvm::zip(values, shardings))
    for (auto [size, axes] : llvm::zip(shapeOf(value), sharding.dims))
      if (!axes.empty() && shardSize(size, axes) * sizeOf(axes) > INT32_MAX) {
        mlir::InFlightDiagnostic error = mlir::emitError(op->getLoc());
        error << "cannot split " << toString(typeOf(value))
              << ": a split dimension must have fewer than 2^31 elements";
        error.attachNote() << "help: reshape it into two dimensions";
        return error;
      }
  return success();
}

LogicalResult Partition::runOn(FuncOp function) {
  if (function->hasAttr(attr::Partitioned))
    return success();
  std::optional<AxisChooser> chooser = AxisChooser::analyze(function);
  if (!chooser)
    return failure();

  std::vector<Plan> plans;
  walkProgram(function, [&](Operation *op) {
    if (!op->hasTrait<mlir::OpTrait::IsTerminator>())
      plans.push_back({op, llvm::map_to_vector(op->getOperands(), shardingOf),
                       llvm::map_to_vector(op->getResults(), shardingOf),
                       llvm::map_to_vector(op->getOperands(), shapeOf)});
    return mlir::WalkResult::advance();
  });
  for (Plan &plan : plans) {
    Operation *op = plan.op;
    bool fits = false;
    if (auto flows = dyn_cast<DataFlowOpInterface>(op)) {
      fits = Plan::edgesAgree(flows);
      for (mlir::Region &region : op->getRegions())
        for (Value argument : region.getArguments())
          plan.arguments.emplace_back(argument, shardingOf(argument));
    } else if (isa<ReshardOp>(op)) {
      fits = plan.results[0].partial.empty();
    } else if (!isa<ConstraintOp, PinOp, ShardLikeOp>(op)) {
      for (const ShardingStrategy &way :
           chooser->options(op, shardingOf, /*rescue=*/false))
        if (!fits && plan.isRunnable(way)) {
          plan.split = way;
          fits = true;
        }
    }
    if (!fits)
      return needsReshards(op);
    if (failed(checkIndexRange(op, op->getOperands(), plan.operands)) ||
        failed(checkIndexRange(op, op->getResults(), plan.results)))
      return failure();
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
    else if (isa<DataFlowOpInterface>(plan.op))
      plan.setLocalTypes();
    else
      plan.localize(mesh);
  }
  function.setType(mlir::FunctionType::get(
      &getContext(), body.getArgumentTypes(), body.back().getOperandTypes()));
  function->setAttr(attr::Partitioned, mlir::UnitAttr::get(&getContext()));
  return success();
}

} // namespace weft::ir
