// A kernel that holds its rows in registers can sum their columns for no more
// traffic than the partial sums take, and has no need to store a value between
// two of its reductions.

#include "ProgramPass.h"
#include "weft/Analysis/OpOrder.h"
#include "weft/Dialect/RowPlan.h"

namespace weft::ir {

#define GEN_PASS_DEF_HOLDROWS
#include "weft/Transforms/Passes.h.inc"

/// A fusion before `point` that does all of `parts`, and yields the `results`
/// among theirs. A part may read those before it.
static FusionOp join(ArrayRef<FusionOp> parts, ValueRange results,
                     Operation *point) {
  llvm::SetVector<Value> inputs;
  for (FusionOp part : parts)
    for (Value input : part.getInputs())
      if (!llvm::is_contained(parts, input.getDefiningOp<FusionOp>()))
        inputs.insert(input);
  Builder b(parts[0]->getLoc(), point);
  auto joined = FusionOp::create(b, results.getTypes(), inputs.getArrayRef());
  auto body = [&](ValueRange arguments) {
    mlir::IRMapping inner;
    inner.map(inputs, arguments);
    for (FusionOp part : parts)
      inner.map(part.getResults(),
                cloneBody(b, *part.getBody(), lookUp(inner, part.getInputs()),
                          inner));
    return lookUp(inner, results);
  };
  joined.getRegion().push_back(
      buildBlock(b, joined.getOperandTypes(), body).release());
  return joined;
}

static void replace(ArrayRef<FusionOp> parts, ValueRange results,
                    FusionOp joined, OpOrder &opOrder) {
  for (auto [before, after] : llvm::zip(results, joined.getResults()))
    before.replaceAllUsesWith(after);
  for (FusionOp part : llvm::reverse(parts))
    opOrder.erase(part);
}

/// The operand that has the most elements, if `fusion` looks like partial sums.
static Value termsOf(FusionOp fusion) {
  bool reducesBlocks =
      llvm::all_of(yieldsOf(*fusion.getBody()), [](Value root) {
        auto op = root.getDefiningOp<ReduceOp>();
        return op && !rowRankOf(op) && shapeOf(op).rank() == 2;
      });
  if (!reducesBlocks || fusion.getInputs().empty())
    return {};
  return *llvm::max_element(fusion.getInputs(), [](Value a, Value b) {
    return shapeOf(a).elements() < shapeOf(b).elements();
  });
}

/// Whether `host` reads or makes every large operand of `sums`, and comes after
/// the others.
static bool holdsTerms(FusionOp host, FusionOp sums, OpOrder &opOrder) {
  int64_t elements = shapeOf(termsOf(sums)).elements();
  return llvm::all_of(sums.getInputs(), [&](Value input) {
    Operation *source = input.getDefiningOp();
    if (source == host || llvm::is_contained(host.getInputs(), input))
      return true;
    return shapeOf(input).elements() < elements &&
           (!source || source->getBlock() != host->getBlock() ||
            opOrder.isBefore(source, host));
  });
}

static bool tryRide(FusionOp sums, FusionOp host, OpOrder &opOrder) {
  bool isEarlier = opOrder.isBefore(sums, host);
  if (!holdsTerms(host, sums, opOrder) ||
      llvm::is_contained(sums->getUsers(), host) ||
      (!isEarlier && opOrder.areApart(host, sums)))
    return false;
  Values results = host.getResults();
  llvm::append_range(results, sums.getResults());
  FusionOp joined = join({host, sums}, results, host);
  std::optional plan = RowPlan::of(joined);
  if (!plan || plan->columnSums.size() < sums.getNumResults() ||
      (isEarlier && !opOrder.delayUsers(sums.getOperation(), host))) {
    opOrder.erase(joined);
    return false;
  }
  replace({host, sums}, results, joined, opOrder);
  return true;
}

static void findRide(FusionOp sums, OpOrder &opOrder) {
  Value terms = termsOf(sums);
  SmallVector<Operation *> hosts = {terms.getDefiningOp()};
  llvm::append_range(hosts, terms.getUsers());
  llvm::erase_if(hosts, [&](Operation *op) {
    return !isa_and_present<FusionOp>(op) ||
           op->getBlock() != sums->getBlock() ||
           !RowPlan::of(cast<FusionOp>(op));
  });
  // The order of a value's users would not survive printing.
  llvm::sort(hosts, [&](Operation *a, Operation *b) {
    return opOrder.isBefore(a, b);
  });
  for (Operation *host : hosts)
    if (tryRide(sums, cast<FusionOp>(host), opOrder))
      return;
}

static void dropUnreadResults(FusionOp fusion, OpOrder &opOrder) {
  Values kept;
  for (auto [result, root] :
       llvm::zip(fusion.getResults(), yieldsOf(*fusion.getBody())))
    if (!result.use_empty() || root.getDefiningOp<ReduceOp>())
      kept.push_back(result);
  if (kept.size() < fusion.getNumResults() && RowPlan::of(fusion))
    replace(fusion, kept, join(fusion, kept, fusion), opOrder);
}

namespace {

class HoldRows : public ProgramPass<impl::HoldRowsBase<HoldRows>> {
  LogicalResult runOn(FuncOp function) override {
    if (!targetOf(function).isGpu())
      return success();
    OpOrder opOrder;
    // A host reduces rows, so it is none of these.
    for (FusionOp sums :
         llvm::filter_to_vector(allOps<FusionOp>(function), termsOf))
      findRide(sums, opOrder);
    for (FusionOp fusion : allOps<FusionOp>(function))
      dropUnreadResults(fusion, opOrder);
    return success();
  }
};

} // namespace
} // namespace weft::ir
