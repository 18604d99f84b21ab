#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "weft/Transforms/Passes.h"

namespace weft::ir {

#define GEN_PASS_REGISTRATION
#include "weft/Transforms/Passes.h.inc"

void addPreparePhase(mlir::OpPassManager &passes, Uneven uneven) {
  passes.addPass(createCheckDivisibility({.pad = uneven == Uneven::Pad}));
  for (auto create :
       {createCheckBranches, createCheckCarries, createCheckBarriers,
        createCheckAccumulators, createAutodiff, createLiftTaps, createSimplify,
        createMicrobatch, createWatchFinite, createSimplify})
    passes.addPass(create());
}

void addShardPhase(mlir::OpPassManager &passes) {
  passes.addPass(createPropagateShardings());
  passes.addPass(createInsertReshards());
  passes.addPass(createPartition());
  passes.addPass(createSimplify());
  passes.addPass(createOptimizeAccumulators());
  passes.addPass(createSimplify());
}

void addLowerPhase(mlir::OpPassManager &passes) {
  passes.addPass(createLegalizeDots());
  passes.addPass(createSplitReductions());
  passes.addPass(createFuse());
  passes.addPass(createAssignBuffers());
}

namespace {
struct PrepareOptions : mlir::PassPipelineOptions<PrepareOptions> {
  Option<bool> pad{*this, "pad",
                   llvm::cl::desc("Allow every annotation to be uneven")};
};
} // namespace

void registerPassesAndPhases() {
  registerPasses();
  mlir::PassPipelineRegistration<PrepareOptions>(
      "weft-prepare", "Check, differentiate and simplify a traced program",
      [](mlir::OpPassManager &passes, const PrepareOptions &options) {
        addPreparePhase(passes, options.pad ? Uneven::Pad : Uneven::Reject);
      });
  mlir::PassPipelineRegistration<>(
      "weft-shard", "Turn a prepared program into the one each device runs",
      addShardPhase);
  mlir::PassPipelineRegistration<>(
      "weft-lower", "Turn a device's program into kernels on assigned buffers",
      addLowerPhase);
}

} // namespace weft::ir
