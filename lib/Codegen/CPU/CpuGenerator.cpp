// Compiles all of an executable's fusions into one image.

#include "../CodeGenerator.h"
#include "../Kernels.h"
#include "KernelEmitter.h"
#include "MachineCode.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/IR/Module.h"

#include <map>

namespace weft::ir {

namespace math = mlir::math;

/// The functions that training spends time in become f32 polynomials, which
/// vectorize. Where LLVM's own lowering would lose digits, libm is called.
static LogicalResult expandMath(ModuleOp module) {
  MLIRContext *context = module.getContext();
  mlir::RewritePatternSet polynomials(context), calls(context);
  mlir::populateMathPolynomialApproximationPatterns(
      polynomials, [](StringRef name) {
        return llvm::is_contained(
            {"math.exp", "math.log", "math.tanh", "math.erf"}, name);
      });
  mlir::walkAndApplyPatterns(module, std::move(polynomials));

  mlir::populateMathToLibmConversionPatterns(calls);
  mlir::ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal([](Operation *op) {
    return !isa<math::ErfOp, math::ExpM1Op, math::Log1pOp, math::TanhOp>(op);
  });
  return mlir::applyPartialConversion(module, target, std::move(calls));
}

namespace {

class CpuGenerator final : public CodeGenerator {
public:
  CpuGenerator(MLIRContext *context, std::string instructionSet)
      : module(ModuleOp::create(mlir::UnknownLoc::get(context))),
        instructionSet(std::move(instructionSet)) {
    loadKernelDialects(context);
  }

  void add(Operation *op, Executable &executable) override {
    auto fusion = dyn_cast<FusionOp>(op);
    if (!fusion)
      return;
    auto [entry, isNew] =
        numbers.try_emplace(structureOf(fusion), int(kernels.size()));
    if (isNew)
      kernels.push_back(
          cpu::emitKernel(*module, fusion, cpu::kernelSymbol(kernels.size())));
    executable.steps.back().work = KernelStep{entry->second};
  }

  LogicalResult finish(Executable &executable) override {
    llvm::LLVMContext context;
    std::unique_ptr<llvm::Module> translated =
        succeeded(expandMath(*module)) ? translateKernels(*module, context)
                                       : nullptr;
    if (!translated)
      return failure();
    absl::StatusOr code =
        cpu::compileToImage(*translated, instructionSet, kernels);
    if (!code.ok())
      return mlir::emitError(module->getLoc(),
                             std::string(code.status().message()));
    executable.code = *std::move(code);
    return success();
  }

private:
  mlir::OwningOpRef<ModuleOp> module;
  std::string instructionSet;
  std::vector<HostKernel> kernels;
  std::map<std::vector<uintptr_t>, int> numbers;
};

} // namespace

std::unique_ptr<CodeGenerator>
createCpuGenerator(MLIRContext *context, const std::string &instructionSet) {
  return std::make_unique<CpuGenerator>(context, instructionSet);
}

} // namespace weft::ir
