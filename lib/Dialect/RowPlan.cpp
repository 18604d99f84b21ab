#include "weft/Dialect/RowPlan.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/FusionPlan.h"

namespace weft::ir {

/// Each full input and column sum takes registers for a thread's share of a
/// row.
constexpr size_t MaxHeldRows = 8;

std::optional<int> rowRankOf(ReduceOp op) {
  int rank = shapeOf(op.getOperand()).rank() - int(op.getDims().size());
  if (op.getDims().empty() || op.getDims()[0] != rank)
    return std::nullopt;
  return rank;
}

Expr RowPlan::reduceBlocks(Expr terms, Combiner combiner, int rowRank,
                           int64_t rowsPerBlock) {
  Shape shape = terms.shape();
  int64_t rows = Shape(shape.begin(), shape.begin() + rowRank).elements(),
          columns = shape.elements() / rows,
          blocks = llvm::divideCeilSigned(rows, rowsPerBlock);
  if (rows % rowsPerBlock != 0)
    terms = terms.reshape({rows, columns})
                .padTo(0, blocks * rowsPerBlock, combiner);
  return terms.reshape({blocks, rowsPerBlock, columns}).reduce(combiner, 1);
}

/// Whether it only appends rows, which change nothing for the combiner.
static bool padsWithIdentity(PadOp op, Combiner combiner) {
  auto fill = op.getFill().getDefiningOp<ConstantOp>();
  return fill && fill.getValue() == identityOf(fill.getType(), combiner) &&
         op.getStart() == ArrayRef<int64_t>{0, 0} &&
         op.getStride() == ArrayRef<int64_t>{1, 1} &&
         shapeOf(op)[1] == shapeOf(op.getOperand())[1];
}

bool RowPlan::addColumnSum(ReduceOp op) {
  Value terms = op.getOperand();
  Shape blocks = shapeOf(terms);
  if (blocks.rank() != 3 || op.getDims() != ArrayRef<int64_t>(1) ||
      blocks.elements() == 0 || blocks[2] != columns() ||
      blocks[0] != llvm::divideCeilSigned(rows(), blocks[1]) ||
      (rowsPerBlock != 0 && rowsPerBlock != blocks[1]))
    return false;
  while (shapeOf(terms) != shape) {
    auto pad = terms.getDefiningOp<PadOp>();
    if (pad ? !padsWithIdentity(pad, op.getCombiner())
            : !terms.getDefiningOp<ReshapeOp>())
      return false;
    terms = terms.getDefiningOp()->getOperand(0);
  }
  rowsPerBlock = blocks[1];
  columnSums.push_back({op, terms});
  return true;
}

bool RowPlan::addRoot(Value root) {
  if (auto op = root.getDefiningOp<ReduceOp>()) {
    if (shapeOf(op.getOperand()) != shape || rowRankOf(op) != rowRank)
      return addColumnSum(op);
    rowReductions.push_back(op);
  } else if (shapeOf(root) == shape) {
    fullResults.push_back(root);
    return true;
  }
  rowResults.push_back(root);
  return shapeOf(root).elements() == rows() &&
         sharedRank(shapeOf(root), shape) >= rowRank;
}

/// Checks that a thread has in its registers what it needs of each result.
bool RowPlan::followReads(FusionOp fusion) {
  ValueRange roots = yieldsOf(*fusion.getBody());
  auto isStored = [&](Value value) {
    return isa<mlir::BlockArgument>(value) || llvm::is_contained(roots, value);
  };
  // For each argument that is read, whether it is a full input so far.
  llvm::MapVector<Value, bool> inputs;
  auto follow = [&](const Reads &reads, bool isFull) {
    return llvm::all_of(reads, [&](const auto &read) {
      auto [source, access] = read;
      bool isOwn = isFull && access.pointwise && shapeOf(source) == shape;
      if (isa<mlir::BlockArgument>(source))
        inputs.try_emplace(source, true).first->second &= isOwn;
      return isa<mlir::BlockArgument>(source) ||
             (llvm::is_contained(rowResults, source)
                  ? access.rows >= rowRank
                  : isOwn && llvm::is_contained(fullResults, source));
    });
  };
  auto followTerms = [&](Value terms) {
    Reads itself;
    itself[terms] = {shape.rank(), true};
    return follow(isStored(terms) ? itself : readsOf(terms, isStored), true);
  };

  for (Value root : llvm::concat<Value>(rowResults, fullResults)) {
    auto op = root.getDefiningOp<ReduceOp>();
    if (op ? !followTerms(op.getOperand())
           : !follow(readsOf(root, isStored), shapeOf(root) == shape))
      return false;
  }
  for (const ColumnSum &sum : columnSums)
    if (!followTerms(sum.terms))
      return false;
  for (auto [input, isFull] : inputs)
    if (isFull)
      fullInputs.push_back(input);
  return fullInputs.size() + columnSums.size() <= MaxHeldRows;
}

std::optional<RowPlan> RowPlan::of(FusionOp fusion) {
  auto reductions = fusion.getOps<ReduceOp>();
  auto first = llvm::find_if(reductions, rowRankOf);
  if (first == reductions.end())
    return std::nullopt;
  RowPlan plan;
  plan.shape = shapeOf((*first).getOperand());
  plan.rowRank = *rowRankOf(*first);
  if (plan.shape.elements() == 0 || plan.columns() == 1 ||
      plan.columns() > MaxColumns ||
      !llvm::all_of(yieldsOf(*fusion.getBody()),
                    [&](Value root) { return plan.addRoot(root); }) ||
      !plan.followReads(fusion))
    return std::nullopt;
  return plan;
}

bool RowPlan::canOverwrite(Value input, Value root) const {
  return llvm::is_contained(fullInputs, input) &&
         llvm::is_contained(fullResults, root) &&
         typeOf(input).bytes() == typeOf(root).bytes();
}

} // namespace weft::ir
