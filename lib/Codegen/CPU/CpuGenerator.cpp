// Compiles all of an executable's fusions into one image.

#include "CodeGenerator.h"
#include "KernelEmitter.h"
#include "Kernels.h"
#include "MachineCode.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "weft/Dialect/ControlFlow.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/ThreadPool.h"

#include <deque>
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

/// Kernels that LLVM compiles together, on one thread.
struct Batch {
  /// It is fixed, so that the code does not depend on the number of cores.
  static constexpr size_t MaxKernels = 12;

  mlir::OwningOpRef<ModuleOp> module;
  std::vector<HostKernel> kernels;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated;
  absl::StatusOr<HostCode> code;
};

class CpuGenerator final : public CodeGenerator {
public:
  CpuGenerator(MLIRContext *context, std::string instructionSet)
      : location(mlir::UnknownLoc::get(context)),
        instructionSet(std::move(instructionSet)) {
    loadKernelDialects(context);
  }

  void add(Operation *op, Executable &executable) override {
    Step &step = executable.steps.back();
    if (auto fusion = dyn_cast<FusionOp>(op)) {
      step.work = KernelStep{kernelFor(op, fusion)};
    } else if (auto matmul = dyn_cast<MatmulOp>(op)) {
      Epilogue epilogue = Epilogue::ofChecked(matmul);
      putProductFirst(step, epilogue);
      if (step.results.size() > 1)
        std::get<MatmulStep>(step.work).epilogue = kernelFor(op, epilogue);
    }
  }

  LogicalResult finish(Executable &executable) override {
    // MLIR's part stays on this thread, as its context is not shared.
    llvm::DefaultThreadPool pool;
    for (Batch &batch : batches) {
      if (succeeded(expandMath(*batch.module)))
        batch.translated = translateKernels(*batch.module, batch.context);
      if (!batch.translated)
        return failure();
      auto compile = [&] {
        batch.code = cpu::compileToImage(*batch.translated, instructionSet,
                                         batch.kernels);
      };
      if (&batch == &batches.back())
        compile();
      else
        pool.async(compile);
    }
    pool.wait();
    executable.code.instructionSet = instructionSet;
    for (const Batch &batch : batches) {
      if (!batch.code.ok())
        return mlir::emitError(location,
                               std::string(batch.code.status().message()));
      cpu::append(executable.code, *batch.code);
    }
    return success();
  }

private:
  static void putProductFirst(Step &step, const Epilogue &epilogue) {
    ValueRange roots = yieldsOf(epilogue.op->getRegion(0).front());
    int64_t number = llvm::find(roots, epilogue.product) - roots.begin();
    step.results.resize(std::max<size_t>(roots.size(), number + 1));
    std::rotate(step.results.begin(), step.results.begin() + number,
                step.results.begin() + number + 1);
  }

  template <class Work>
  int kernelFor(Operation *op, const Work &work) {
    auto [entry, isNew] =
        numbers.try_emplace(structureOf(op), int(numbers.size()));
    if (isNew) {
      if (entry->second % Batch::MaxKernels == 0)
        batches.emplace_back().module = ModuleOp::create(location);
      Batch &batch = batches.back();
      batch.kernels.push_back(cpu::emitKernel(
          *batch.module, work, cpu::kernelSymbol(batch.kernels.size())));
    }
    return entry->second;
  }

  Location location;
  std::string instructionSet;
  std::deque<Batch> batches;
  std::map<std::vector<uintptr_t>, int> numbers;
};

} // namespace

std::unique_ptr<CodeGenerator>
createCpuGenerator(MLIRContext *context, const std::string &instructionSet) {
  return std::make_unique<CpuGenerator>(context, instructionSet);
}

} // namespace weft::ir
