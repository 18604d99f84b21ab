// Prepares a traced program for a pipeline, while it is still in the order that
// it was written in.

#include "MatchGradients.h"
#include "ProgramPass.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/Stages.h"

#include <set>

namespace weft::ir {

#define GEN_PASS_DEF_NUMBEROPS
#include "weft/Transforms/Passes.h.inc"

static LogicalResult refuse(Location location, const llvm::Twine &message,
                            const llvm::Twine &help) {
  mlir::InFlightDiagnostic error = mlir::emitError(location, message);
  error.attachNote() << "help: " << help;
  return error;
}

static bool uses(Attribute attribute, const std::string &axis) {
  auto names = [&](const AxisNames &axes) {
    return std::ranges::count(axes.names, axis, &AxisName::name) > 0;
  };
  auto spec = llvm::dyn_cast_if_present<ShardingAttr>(attribute);
  auto axes = llvm::dyn_cast_if_present<AxesAttr>(attribute);
  return (spec && llvm::any_of(spec.getValue().dims, names)) ||
         (axes && names(axes.getValue()));
}

static LogicalResult checkAxisIsFree(FuncOp function, const std::string &axis) {
  auto refuseAt = [&](Location location, const std::string &subject) {
    return refuse(
        location,
        subject + " uses '" + axis + "', which is the pipeline's axis",
        "leave it out: each stage gets its own layers, stacked or "
        "not. For an ordinary axis, change JitOptions::pipeline.axis");
  };
  for (Port port : Port::allOf(function)) {
    if (!uses(port.get(attr::Sharding), axis))
      continue;
    auto origins = port.get<mlir::ArrayAttr>(attr::Origin);
    auto rule = origins && !origins.empty() ? cast<OriginAttr>(origins[0])
                                            : OriginAttr();
    return refuseAt(
        rule ? mlir::FileLineColLoc::get(rule.getContext(), rule.getFile(),
                                         rule.getLine(), rule.getColumn())
             : port.value().getLoc(),
        "the sharding of '" + port.name() + "'");
  }
  return failure(
      function->getParentOp()
          ->walk([&](Operation *op) -> mlir::WalkResult {
            for (mlir::NamedAttribute attribute : op->getAttrDictionary())
              if (uses(attribute.getValue(), axis))
                return refuseAt(op->getLoc(), isa<ModuleOp>(op)
                                                  ? "the optimizer's state"
                                                  : "this line");
            return success();
          })
          .wasInterrupted());
}

namespace {

class Numbering {
public:
  /// The ops in `whole`, if there is one, stay together and share its number.
  LogicalResult run(mlir::Block &block, Operation *whole) {
    for (Operation &op : block) {
      count += !whole;
      setOrdinal(&op, {count, !whole && isa<ScanOp>(op)});
      if (auto mark = dyn_cast<EndStageOp>(op);
          mark && failed(note(mark, whole)))
        return failure();
      for (mlir::Region &region : op.getRegions())
        if (failed(run(region.front(),
                       whole || isa<MapOp, PerDeviceOp>(op) ? whole : &op)))
          return failure();
    }
    return success();
  }

  SmallVector<Attribute> marks;
  /// How many places they mark.
  int64_t places = 0;

private:
  LogicalResult note(EndStageOp mark, Operation *whole) {
    auto scan = llvm::dyn_cast_if_present<ScanOp>(whole);
    if (whole && !scan)
      return refuse(mark.getLoc(),
                    "a stage cannot end inside this " + displayName(whole),
                    "mark a place before or after it, or cut it in two");
    std::set<int64_t> iterations(mark.getIterations().begin(),
                                 mark.getIterations().end());
    int64_t length = scan ? scan.getLength() : 0;
    if (!iterations.empty() &&
        (*iterations.begin() < 1 || *iterations.rbegin() > length))
      return refuse(
          mark.getLoc(),
          scan ? "expected stages to end after 1 to " + std::to_string(length) +
                     " iterations of this scan"
               : "only a mark inside a scan can name iterations",
          "endStage({4}) ends a stage after a scan's fourth iteration");
    SmallVector<int64_t> numbers = {count};
    llvm::append_range(numbers, iterations);
    marks.push_back(mlir::DenseI64ArrayAttr::get(mark.getContext(), numbers));
    places += !scan ? 1 : iterations.empty() ? length : std::ssize(iterations);
    return success();
  }

  int64_t count = 0;
};

class NumberOps : public ProgramPass<impl::NumberOpsBase<NumberOps>,
                                     /*IsCheck=*/true> {
  LogicalResult number(FuncOp function, const Pipelining &pipeline) {
    auto microbatches =
        getOperation()->getAttrOfType<mlir::IntegerAttr>(attr::Microbatches);
    if (microbatches && microbatches.getInt() > ScheduleTable::MaxMicrobatches)
      return refuse(function.getLoc(),
                    "a pipeline takes at most " +
                        llvm::Twine(ScheduleTable::MaxMicrobatches) +
                        " microbatches",
                    "use fewer");
    Numbering numbering;
    if (failed(checkAxisIsFree(
            function,
            meshOf(function).axes()[pipeline.axis[0].meshAxis].name)) ||
        failed(numbering.run(function.front(), nullptr)))
      return failure();
    matchGradients(function.front());
    if (numbering.marks.empty())
      return success();
    if (int needed = pipeline.route.chunks - 1; numbering.places < needed)
      return refuse(allOps<EndStageOp>(function).back().getLoc(),
                    llvm::Twine(pipeline.route.stages) +
                        (pipeline.route.chunks > pipeline.route.stages
                             ? " interleaved"
                             : "") +
                        " stages need " + llvm::Twine(needed) +
                        " boundaries, but endStage marks " +
                        llvm::Twine(numbering.places),
                    "mark more places, or none to let Weft choose");
    function->setAttr(attr::Marks,
                      mlir::ArrayAttr::get(&getContext(), numbering.marks));
    return success();
  }

  LogicalResult runOn(FuncOp function) override {
    if (absl::Status status = checkPipeline(getOperation()); !status.ok())
      return mlir::emitError(function.getLoc(), std::string(status.message()));
    if (Pipelining pipeline = pipelineOf(function);
        pipeline.route.stages > 1 && !function->hasAttr(attr::Partitioned) &&
        failed(number(function, pipeline)))
      return failure();
    for (EndStageOp mark : allOps<EndStageOp>(function))
      mark.erase();
    return success();
  }
};

} // namespace
} // namespace weft::ir
