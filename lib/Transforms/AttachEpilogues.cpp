#include "Motion.h"
#include "ProgramPass.h"
#include "weft/Transforms/Epilogue.h"
#include "weft/Transforms/MatmulLayout.h"

namespace weft::ir {

#define GEN_PASS_DEF_ATTACHEPILOGUES
#include "weft/Transforms/Passes.h.inc"

/// More would not fit in the registers that the accumulators leave.
constexpr unsigned MaxBuffers = 8;
constexpr int MaxCost = 96;

/// The dot that `value` is the only use of, perhaps reshaped.
static DotOp dotBehind(Value value) {
  while (value.hasOneUse() && value.getDefiningOp<ReshapeOp>())
    value = value.getDefiningOp()->getOperand(0);
  return value.hasOneUse() ? value.getDefiningOp<DotOp>() : DotOp();
}

/// Whether position p of the result is position p modulo its size in the
/// operand.
static bool repeatsWhole(BroadcastOp op) {
  Shape to = shapeOf(op);
  bool isInside = false;
  for (int d = 0; d < to.rank(); ++d) {
    bool isKept = llvm::is_contained(op.getDims(), d);
    if (isInside && !isKept && to[d] > 1)
      return false;
    isInside |= isKept && to[d] > 1;
  }
  return true;
}

static bool fitsBehind(FusionOp fusion, int64_t elements, int64_t columns) {
  auto fits = [&](Value value) {
    auto [dtype, shape] = typeOf(value);
    return (dtype == DType::Bool || accumulatorOf(dtype) == DType::F32) &&
           llvm::is_contained({elements, columns, int64_t(1)},
                              shape.elements());
  };
  int cost = 0;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    if (auto pointwise = dyn_cast<Pointwise>(op))
      cost += pointwise.cost();
    else if (auto broadcast = dyn_cast<BroadcastOp>(op);
             broadcast ? !repeatsWhole(broadcast)
                       : !isa<ReshapeOp, ConstantOp>(op))
      return false;
    if (isa<BitcastOp, RemOp>(op) || !fits(op.getResult(0)) ||
        !llvm::all_of(op.getOperands(), fits))
      return false;
  }
  return cost <= MaxCost &&
         fusion->getNumOperands() + fusion->getNumResults() <= MaxBuffers &&
         llvm::all_of(fusion.getResults(), [&](Value result) {
           return shapeOf(result).elements() == elements;
         });
}

std::optional<Epilogue> asEpilogue(FusionOp fusion) {
  Epilogue found{{}, fusion};
  for (auto [number, operand] : llvm::enumerate(fusion.getInputs()))
    if (DotOp dot = dotBehind(operand);
        dot && dot->getBlock() == fusion->getBlock() &&
        (!found.dot || found.dot->isBeforeInBlock(dot)))
      found = {dot, fusion, unsigned(number)};
  std::optional layout = found.dot ? asMatmul(found.dot) : std::nullopt;
  if (layout &&
      fitsBehind(fusion, shapeOf(found.dot).elements(), layout->step.n))
    return found;
  return std::nullopt;
}

std::optional<Epilogue> attachedEpilogue(Operation *op) {
  auto fusion = dyn_cast<FusionOp>(op);
  std::optional epilogue =
      fusion && op->hasAttr(attr::Epilogue) ? asEpilogue(fusion) : std::nullopt;
  do
    op = op->getPrevNode();
  while (epilogue && isa<ReshapeOp>(op));
  return epilogue && epilogue->dot == op ? epilogue : std::nullopt;
}

/// A matmul reads its operands until it ends, so an epilogue could not write a
/// result over one that is donated.
static bool wouldWasteDonation(DotOp dot, FusionOp fusion) {
  auto function = dot->getParentOfType<FuncOp>();
  Values read = llvm::map_to_vector(fusion.getInputs(), baseOf);
  auto isUpdated = [&](Value operand) {
    auto argument = dyn_cast<mlir::BlockArgument>(baseOf(operand));
    return argument && argument.getOwner() == &function.front() &&
           Port::argument(function, argument.getArgNumber())
               .get(attr::Donated) &&
           llvm::is_contained(read, argument);
  };
  return llvm::any_of(dot->getOperands(), isUpdated) &&
         llvm::is_contained(fusion->getUsers(), &function.front().back());
}

static void attach(Epilogue epilogue, Schedule &schedule) {
  auto [dot, fusion, product] = epilogue;
  if (schedule.areApart(dot, fusion) || wouldWasteDonation(dot, fusion))
    return;
  // The product's reshapes go along; all else that it needs goes before the
  // dot.
  SmallVector<Operation *> behind = {fusion};
  for (Operation *op = fusion.getOperand(product).getDefiningOp(); op != dot;
       op = op->getOperand(0).getDefiningOp())
    behind.push_back(op);
  for (auto [number, operand] : llvm::enumerate(fusion.getInputs())) {
    Operation *source = operand.getDefiningOp();
    if (number != product && source && source->getBlock() == dot->getBlock() &&
        schedule.isBefore(dot, source) &&
        (isHeavy(source) || !schedule.hoist(source, dot)))
      return;
  }
  for (Operation *op : behind)
    schedule.moveAfter(op, dot);
  fusion->setAttr(attr::Epilogue, mlir::UnitAttr::get(fusion.getContext()));
}

namespace {

class AttachEpilogues
    : public ProgramPass<impl::AttachEpiloguesBase<AttachEpilogues>> {
  LogicalResult runOn(FuncOp function) override {
    SmallVector<Epilogue> epilogues;
    for (FusionOp fusion : allOps<FusionOp>(function))
      if (std::optional epilogue = asEpilogue(fusion))
        epilogues.push_back(*epilogue);
    Schedule schedule;
    for (Epilogue epilogue : epilogues)
      attach(epilogue, schedule);
    return success();
  }
};

} // namespace
} // namespace weft::ir
