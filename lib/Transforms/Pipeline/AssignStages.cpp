// Decides where everything runs. As with propagation, that is only advice:
// --weft-split-stages gives the same results for any segments in which no op of
// the microbatch loop comes before its operands.

#include "Microbatch/LoopAccumulators.h"
#include "ProgramPass.h"
#include "StagePartitioner.h"
#include "StagePlacement.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Support/Diagnostic.h"

namespace weft::ir {

#define GEN_PASS_DEF_ASSIGNSTAGES
#include "weft/Transforms/Passes.h.inc"

static void cutScans(const PipelinedOps &pipelined,
                     const StagePartition &partition, Route route,
                     ScanSplitter &splitter) {
  for (ScanOp scan : llvm::to_vector(pipelined.body.getOps<ScanOp>())) {
    std::optional<Ordinal> ordinal = ordinalOf(scan);
    if (!ordinal || !ordinal->hasIterations ||
        pipelined.kindOf(scan) != PipelinedOps::Anchored)
      continue;
    ScanSplitter::Bounds bounds = {0};
    for (auto [number, iteration] : partition.starts)
      if (number == ordinal->number && iteration > bounds.back() &&
          iteration < scan.getLength())
        bounds.push_back(iteration);
    if (bounds.size() == 1)
      continue;
    auto segments = llvm::map_to_vector(bounds, [&](int64_t iteration) {
      return route.segmentOf(partition.chunkAt({ordinal->number, iteration}),
                             pipelined.isBackward(scan));
    });
    bounds.push_back(scan.getLength());
    if (partition.reversed.contains(ordinal->number)) {
      std::ranges::reverse(segments);
      std::ranges::reverse(bounds);
      for (int64_t &bound : bounds)
        bound = scan.getLength() - bound;
    }
    splitter.cut(scan, bounds, segments);
  }
}

/// Moves ops on to the segments of their operands. Returns whether any moved.
static bool keepOrder(mlir::Block &body) {
  bool hasMoved = false;
  for (Operation &op : body)
    for (Value input :
         segmentOf(&op) ? inputsOf(&op) : llvm::SetVector<Value>())
      if (std::optional<int> made = segmentOf(input.getDefiningOp());
          made > segmentOf(&op)) {
        setSegment(&op, made);
        hasMoved = true;
      }
  return hasMoved;
}

static void assignSegments(const PipelinedOps &pipelined,
                           const StagePartition &partition, Route route) {
  for (Operation &op : pipelined.body) {
    PipelinedOps::Kind kind = pipelined.kindOf(&op);
    if (kind == PipelinedOps::Free || segmentOf(&op))
      continue;
    bool follows = kind == PipelinedOps::Follower &&
                   llvm::any_of(inputsOf(&op), [](Value input) {
                     return segmentOf(input.getDefiningOp()).has_value();
                   });
    int chunk =
        partition.chunkAt({ordinalOf(&op).value_or(Ordinal()).number, 0});
    setSegment(&op,
               follows ? 0 : route.segmentOf(chunk, pipelined.isBackward(&op)));
  }
  keepOrder(pipelined.body);
}

/// Microbatches overlap, so all that depends on a carry must run in one
/// segment. For a sum, that is just its addition.
static void gatherCarries(ScanOp loop) {
  mlir::Block &body = *loop.getBody();
  do {
    for (size_t carry = 0; carry < loop.getInits().size(); ++carry) {
      llvm::SetVector<Operation *> ops;
      auto addUsers = [&](auto users) {
        for (Operation *user : users)
          if (user != &body.back())
            ops.insert(body.findAncestorOpInBlock(*user));
      };
      addUsers(body.getArgument(carry).getUsers());
      for (size_t i = 0; i < ops.size(); ++i)
        addUsers(ops[i]->getUsers());
      std::optional<int> last;
      for (Operation *op : ops)
        last = std::max(last, segmentOf(op));
      for (Operation *op : ops)
        setSegment(op, last);
    }
  } while (keepOrder(body));
}

/// What reads all the weights at once, before the layers do, holds them on one
/// stage.
static void warnOfEmptyStages(FuncOp function) {
  constexpr int64_t WorthSpreading = 1 << 20;
  std::vector<bool> holds(pipelineOf(function).route.stages);
  int64_t bytes = 0;
  for (Port port : Port::argumentsOf(function))
    if (std::optional stages = stagesOf(port);
        stages && port.get(attr::Parameter)) {
      bytes += port.globalType().bytes();
      for (const StageMap::Part &part : stages->parts)
        holds[part.stage] = true;
    }
  if (int64_t empty = llvm::count(holds, false);
      empty > 0 && bytes >= WorthSpreading * std::ssize(holds)) {
    mlir::InFlightDiagnostic warning = mlir::emitWarning(function.getLoc());
    warning << empty << " of " << holds.size() << " stages hold none of the "
            << formatBytes(bytes) << " of parameters";
    warning.attachNote()
        << "help: give each layer its own weights, or scan over their stack as "
           "it is passed; or use fewer stages";
  }
}

namespace {

class AssignStages : public ProgramPass<impl::AssignStagesBase<AssignStages>> {
public:
  using ProgramPass::ProgramPass;

private:
  LogicalResult runOn(FuncOp function) override {
    Route route = pipelineOf(function).route;
    if (route.stages == 1 || stageOf(function) ||
        getOperation()->hasAttr(attr::Layers))
      return success();
    if (!function->hasAttr(attr::Partitioned))
      return function.emitError(
          "expected a function that has been through --weft-partition");
    std::optional<OpCosts> costs = OpCosts::on(topology, function);
    if (!costs)
      return failure();

    eraseUnusedOps(function.front());
    PipelinedOps whole(function);
    StagePartition partition =
        StagePartition::choose(function, whole, *costs, memory);
    ScanSplitter splitter(function);
    cutScans(whole, partition, route, splitter);
    splitter.finish();
    eraseUnusedOps(function.front());

    assignSegments(PipelinedOps(function), partition, route);
    if (ScanOp loop = microbatchLoopOf(function)) {
      gatherCarries(loop);
      separateSums(loop);
      eraseUnusedOps(function.front());
    }
    placeOnStages(function, splitter);
    warnOfEmptyStages(function);

    function->removeAttr(attr::Marks);
    getOperation()->setAttr(
        attr::Layers, mlir::Builder(function).getStrArrayAttr(
                          llvm::to_vector_of<StringRef>(partition.layers)));
    return success();
  }
};

} // namespace
} // namespace weft::ir
