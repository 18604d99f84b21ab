#include "ProgramPass.h"
#include "weft/Transforms/Views.h"

namespace weft::ir {

#define GEN_PASS_DEF_ATTACHPROLOGUES
#include "weft/Transforms/Passes.h.inc"

/// Each reads twice the bytes, which a few still make up for: a product, its
/// two gradients, or its remat.
constexpr int MaxReaders = 3;

/// Counts the matmuls of `block` that read `value`. Returns false if anything
/// else does.
static bool onlyMatmulsRead(Value value, mlir::Block *block, int &readers) {
  return llvm::all_of(value.getUses(), [&](mlir::OpOperand &use) {
    Operation *user = use.getOwner();
    bool multiplies = isa<MatmulOp>(user) && use.getOperandNumber() < 2;
    readers += multiplies;
    return user->getBlock() == block &&
           (multiplies
                ? readers <= MaxReaders
                : isa<ReshapeOp>(user) &&
                      onlyMatmulsRead(user->getResult(0), block, readers));
  });
}

static bool canBePrologue(FusionOp fusion) {
  int readers = 0;
  return fusion->getNumOperands() == 1 && fusion->getNumResults() == 1 &&
         dtypeOf(fusion.getOperand(0)) == DType::F32 &&
         dtypeOf(fusion.getResult(0)) == DType::BF16 &&
         llvm::hasSingleElement(fusion.getOps<ConvertOp>()) &&
         llvm::all_of(
             fusion.getBody()->without_terminator(),
             [](Operation &op) { return isa<ConvertOp, ReshapeOp>(op); }) &&
         onlyMatmulsRead(fusion.getResult(0), fusion->getBlock(), readers);
}

bool isPrologue(Operation *op) {
  return op->hasAttr(attr::Prologue) && isa<FusionOp>(op) &&
         canBePrologue(cast<FusionOp>(op));
}

/// A temporary would have to be kept at twice the size. Arguments and their
/// slices are there anyway.
static bool isResident(Value value) {
  while (llvm::isa_and_present<ReshapeOp, BarrierOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(
        cast<mlir::OpResult>(value).getResultNumber());
  return !value.getDefiningOp();
}

namespace {

class AttachPrologues
    : public ProgramPass<impl::AttachProloguesBase<AttachPrologues>> {
  LogicalResult runOn(FuncOp function) override {
    for (FusionOp fusion : allOps<FusionOp>(function))
      if (canBePrologue(fusion) && isResident(fusion.getOperand(0)))
        fusion->setAttr(attr::Prologue, mlir::UnitAttr::get(&getContext()));
    return success();
  }
};

} // namespace
} // namespace weft::ir
