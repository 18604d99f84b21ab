#include "BatchRoles.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Diagnostics.h"

namespace weft::ir {

static LogicalResult refuse(Operation *op, StringRef why,
                            Value statistic = {}) {
  mlir::InFlightDiagnostic error =
      mlir::emitError(op->getLoc(), "cannot cut this step into microbatches: ");
  bool isBackward = ir::isBackward(op);
  error << (isBackward ? "the gradient of this line" : displayName(op)) << " "
        << why;
  if (statistic)
    error.attachNote(statistic.getLoc()) << "this needs every example";
  error.attachNote() << "help: use one microbatch, or "
                     << (isBackward
                             ? "make the loss linear in its sums over the batch"
                             : "keep the examples independent until the loss");
  if (statistic || isBackward)
    error.attachNote()
        << "help: a statistic can be taken for each sequence or group instead, "
           "as in GroupNorm and the experts' balance loss";
  return error;
}

/// Whether the op deals a tensor out to the devices of a shardMap.
static bool entersShardMap(Operation *op) {
  return isa<ReshapeOp>(op) &&
         llvm::any_of(op->getUsers(), [](Operation *user) {
           return isa<PinOp>(user) ||
                  (isa<TransposeOp>(user) &&
                   llvm::any_of(user->getUsers(), llvm::IsaPred<PinOp>));
         });
}

static LogicalResult refuseMixing(Operation *op) {
  if (!entersShardMap(op))
    return refuse(op, "mixes the examples");
  mlir::InFlightDiagnostic error =
      mlir::emitError(op->getLoc(), "cannot cut this step into microbatches: "
                                    "this shardMap splits the batch itself");
  error.attachNote() << "help: leave the batch's axes out of the shardMap; "
                        "Weft splits the batch inside it";
  return error;
}

constexpr StringRef FedBack =
    "needs a statistic of the whole batch before the examples are done";

std::optional<int> BatchRoles::dimOf(const FactorRule::Dims &dims, int factor) {
  for (auto [d, dim] : llvm::enumerate(dims))
    if (!dim.empty() && dim.front() == factor)
      return int(d);
  return std::nullopt;
}

/// -1 stands for operands that disagree, or a dimension that has no factor.
std::optional<int> BatchRoles::factorOf(Operation *op,
                                        const FactorRule &rule) const {
  std::optional<int> factor;
  for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands))
    if (Role role = of(operand); role.kind == Role::Split) {
      int own = dims[role.dim].empty() ? -1 : dims[role.dim].front();
      factor = factor.value_or(own) == own ? own : -1;
    }
  return factor;
}

bool BatchRoles::canCut(Operation *op, const FactorRule &rule,
                        int factor) const {
  return canCutMajor(op, rule, factor) &&
         rule.factors[factor].size % batch == 0;
}

bool canCutMajor(Operation *op, const FactorRule &rule, int factor) {
  for (const auto *tensors : {&rule.operands, &rule.results})
    for (const FactorRule::Dims &dims : *tensors)
      for (const FactorRule::Dim &dim : dims)
        if (llvm::is_contained(llvm::drop_begin(dim, !dim.empty()), factor))
          return false;
  return canRunOnParts(op, rule, factor);
}

/// Returns false if the op mixes examples.
bool BatchRoles::followRule(Operation *op) {
  auto shardable = dyn_cast<Shardable>(op);
  if (!shardable)
    return false;
  FactorRule rule = shardable.factorRule();
  std::optional<int> factor = factorOf(op, rule);
  if (!factor)
    return true;
  if (!canCut(op, rule, *factor))
    return false;
  for (auto [result, dims] : llvm::zip(op->getResults(), rule.results)) {
    std::optional<int> dim = dimOf(dims, *factor);
    roles[result] =
        dim ? Role{Role::Split, *dim} : Role{Role::Partial, 0, rule.combiner};
  }
  return true;
}

/// Whether the op, run on each term of a sum, gives the terms of its result.
static bool keepsSums(Operation *op, ArrayRef<Role> operands) {
  size_t sums = llvm::count(operands, Role{Role::Partial});
  if (sums + llvm::count(operands, Role()) != operands.size())
    return false;
  if (op->hasTrait<trait::Bilinear>() || isa<ShardLikeOp>(op))
    return sums == 1 || isa<ShardLikeOp>(op);
  return llvm::all_of_zip(
      op->getOpOperands(), operands, [](mlir::OpOperand &operand, Role role) {
        return role.kind == Role::Plain || isLinearIn(operand);
      });
}

LogicalResult BatchRoles::visit(Operation *op) {
  if (auto flows = dyn_cast<DataFlowOpInterface>(op))
    return visitEdges(flows);
  auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value v) { return of(v); });
  auto *partial = llvm::find_if(
      operands, [](Role role) { return role.kind == Role::Partial; });
  if (partial == operands.end())
    return followRule(op) ? success() : refuseMixing(op);
  if (!keepsSums(op, operands))
    return refuse(op, FedBack, op->getOperand(partial - operands.begin()));
  roles[op->getResult(0)] = isa<ShardLikeOp>(op) ? operands[0] : *partial;
  return success();
}

LogicalResult BatchRoles::visitEdges(DataFlowOpInterface op) {
  for (bool changed = true, isFirst = true; changed; isFirst = false) {
    changed = isFirst;
    for (const Edge &edge : op.edges())
      for (mlir::OpOperand *source : edge.sources) {
        Role role = of(source->get()), known = of(edge.targets[0]);
        if (role.kind == Role::Split)
          role.dim +=
              shapeOf(edge.targets[0]).rank() - shapeOf(source->get()).rank();
        if (role.kind == Role::Plain || role == known)
          continue;
        if (known.kind != Role::Plain || role.dim < 0)
          return refuse(op, "mixes the examples");
        for (Value target : edge.targets)
          roles[target] = role;
        changed = true;
      }
    for (mlir::Region &region : op->getRegions())
      for (Operation &inner : region.front().without_terminator())
        if (changed && failed(visit(&inner)))
          return failure();
  }
  Value control = isa<SwitchOp>(op)  ? op->getOperand(0)
                  : isa<WhileOp>(op) ? op->getResult(0)
                                     : Value();
  return control && of(control).kind != Role::Plain
             ? refuse(op, FedBack, control)
             : success();
}

LogicalResult BatchRoles::placeInPhase(Operation *op) {
  Value late, split;
  bool isData = !isControlFlow(op), followsLoop = false, hasBatch = false,
       allSums = op->getNumOperands() > 0;
  for (Value input : inputsOf(op)) {
    Phase phase = phaseOf(input.getDefiningOp());
    Role role = of(input);
    late = isLate(input) ? input : late;
    split = phase == Phase::During && role.kind == Role::Split ? input : split;
    isData &= data.contains(input);
    followsLoop |= phase == Phase::During;
    hasBatch |= role.kind == Role::Split;
    allSums &= role == Role{Role::Partial} && input.hasOneUse();
  }

  if (isData) {
    data.insert_range(op->getResults());
    if (isa<BarrierOp>(op))
      return visit(op);
    // Computed whole, so a sum over the batch is complete.
    if (!followRule(op) && entersShardMap(op))
      return refuseMixing(op);
    for (Value result : op->getResults())
      if (of(result).kind == Role::Partial)
        roles.erase(result);
    return success();
  }
  // Sums that are only added together share one accumulator.
  if (late && !(allSums && keepsPartialSums(op))) {
    phases[op] = Phase::After;
    return split ? refuse(op, FedBack, late) : success();
  }
  if (!followsLoop && !hasBatch)
    return success();
  phases[op] = Phase::During;
  return visit(op);
}

std::optional<BatchRoles> BatchRoles::analyze(FuncOp function, int64_t batch) {
  BatchRoles result;
  result.batch = batch;
  for (Port port : Port::argumentsOf(function)) {
    if (port.get(attr::Batch))
      result.roles[port.value()] = {Role::Split};
    if (port.get(attr::Batch) || shapeOf(port.value()).rank() == 0)
      result.data.insert(port.value());
  }

  for (Operation *op : llvm::to_vector(
           llvm::make_pointer_range(function.front().without_terminator()))) {
    // Advice on sharding is not worth waiting for a sum.
    if (auto like = dyn_cast<ShardLikeOp>(op);
        like && result.isLate(like.getModel()) &&
        !result.isLate(like->getOperand(0))) {
      like.replaceAllUsesWith(like->getOperand(0));
      like.erase();
      continue;
    }
    // The data that passes a barrier gets one of its own, and so stays data.
    if (isa<BarrierOp>(op) && !llvm::all_of(op->getOperands(), [&](Value v) {
          return result.data.contains(v);
        }))
      for (auto [operand, released] :
           llvm::zip(op->getOperands(), op->getResults())) {
        if (!result.data.contains(operand))
          continue;
        Builder b(op);
        auto own = BarrierOp::create(b, operand.getType(), operand);
        released.replaceAllUsesWith(own.getResult(0));
        if (failed(result.placeInPhase(own)))
          return std::nullopt;
      }
    if (failed(result.placeInPhase(op)))
      return std::nullopt;
  }
  return result;
}

} // namespace weft::ir
