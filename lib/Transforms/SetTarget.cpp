#include "weft/Dialect/Program.h"
#include "weft/Transforms/Passes.h"

namespace weft::ir {

#define GEN_PASS_DEF_SETTARGET
#include "weft/Transforms/Passes.h.inc"

namespace {

class SetTarget : public impl::SetTargetBase<SetTarget> {
public:
  using SetTargetBase::SetTargetBase;

private:
  void runOnOperation() override {
    ModuleOp module = getOperation();
    dropProvenance(module);
    auto given = module->getAttrOfType<TargetAttr>(attr::Target);
    if (!given) {
      module->setAttr(attr::Target, gpu ? TargetAttr::gpu(&getContext())
                                        : TargetAttr::cpu(&getContext()));
    } else if (given.isGpu() != gpu) {
      (mlir::emitError(module.getLoc(), "the program is marked for ")
       << given.getArchitecture() << ", but is being compiled for "
       << (gpu ? "GPUs" : "CPUs"))
              .attachNote()
          << "help: choose the other target, or remove " << attr::Target;
      signalPassFailure();
    }
    if (!gpu && module->hasAttr(attr::AllowTf32)) {
      mlir::emitError(module.getLoc(), "the program asks for TF32, but is "
                                       "being compiled for CPUs, which lack it")
              .attachNote()
          << "help: choose the target cuda, or leave out --tf32 or "
             "Precision::allowTf32";
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace weft::ir
