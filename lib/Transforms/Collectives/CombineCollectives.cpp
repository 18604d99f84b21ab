// A small collective costs as much as a larger one, so those of one kind, axes
// and dtype are brought together and sent as one.

#include "CollectivePacking.h"
#include "ProgramPass.h"
#include "weft/Analysis/OpOrder.h"

namespace weft::ir {

#define GEN_PASS_DEF_COMBINECOLLECTIVES

#include "weft/Transforms/Passes.h.inc"

constexpr int64_t SmallBytes = 64 << 10;
/// Every element of the kernel that packs them looks at each part.
constexpr size_t MaxParts = 16;

/// `parts` are neighbours in their block.
static void combine(ArrayRef<Operation *> parts, OpOrder &opOrder) {
  if (parts.size() < 2)
    return;
  Builder b(parts[0]);
  Values blocks;
  int64_t length = 0;
  for (Operation *part : parts) {
    blocks.push_back(BlockCollective(part).pack(b(part->getOperand(0))));
    length += shapeOf(blocks.back())[1];
  }
  if (!llvm::all_of(parts, [](Operation *part) {
        return part->hasAttr(attr::Unreplicated);
      }))
    parts[0]->removeAttr(attr::Unreplicated);
  Expr all = BlockCollective(parts[0]).run(
      b, b.make<ConcatenateOp>(
             b.typeFor(dtypeOf(blocks[0]), shapeOf(blocks[0]).with(1, length)),
             blocks, 1));
  for (int64_t start = 0; auto [part, block] : llvm::zip(parts, blocks)) {
    int64_t size = shapeOf(block)[1];
    part->getResult(0).replaceAllUsesWith(BlockCollective(part).unpack(
        all.slice(1, std::exchange(start, start + size), size)));
  }
  for (Operation *part : parts)
    opOrder.erase(part);
}

/// Makes `op` a neighbour of `parts`, and one of them, if it can.
static bool tryJoin(SmallVector<Operation *> &parts, Operation *op,
                    OpOrder &opOrder) {
  if (parts.empty() || parts.size() == MaxParts ||
      !opOrder.isBefore(parts.back(), op))
    return false;
  if (opOrder.delayUsers(parts, op)) {
    for (Operation *part : parts)
      opOrder.moveBefore(part, op);
    parts.push_back(op);
    return true;
  }
  if (!opOrder.hoist(op, parts[0]))
    return false;
  parts.insert(parts.begin(), op);
  return true;
}

static void combineIn(mlir::Block &block) {
  using Kind = std::tuple<mlir::OperationName, Attribute, Attribute, Type>;
  llvm::MapVector<Kind, SmallVector<Operation *>> byKind;
  for (Operation &op : block) {
    for (mlir::Region &region : op.getRegions())
      combineIn(region.front());
    if (!isa<AllGatherOp, AllReduceOp, ReduceScatterOp>(op))
      continue;
    auto type = cast<mlir::RankedTensorType>(op.getResult(0).getType());
    int64_t bytes = std::max(typeOf(op.getOperand(0)).bytes(),
                             typeOf(op.getResult(0)).bytes());
    if (bytes > 0 && bytes <= SmallBytes)
      byKind[{op.getName(), op.getAttr("axes"), op.getAttr("combiner"),
              type.getElementType()}]
          .push_back(&op);
  }
  OpOrder opOrder;
  for (auto &[kind, ops] : byKind) {
    SmallVector<Operation *> parts;
    for (Operation *op : ops)
      if (!tryJoin(parts, op, opOrder))
        combine(std::exchange(parts, {op}), opOrder);
    combine(parts, opOrder);
  }
}

namespace {

class CombineCollectives
    : public ProgramPass<impl::CombineCollectivesBase<CombineCollectives>> {
  LogicalResult runOn(FuncOp function) override {
    combineIn(function.front());
    return success();
  }
};

} // namespace
} // namespace weft::ir
