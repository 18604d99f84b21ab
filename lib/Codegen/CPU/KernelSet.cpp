#include "KernelSet.h"

#include "KernelEmitter.h"
#include "MachineCode.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/IR/Module.h"

namespace weft::ir::cpu {

namespace math = mlir::math;

KernelSet::KernelSet(MLIRContext *context)
    : module(ModuleOp::create(mlir::UnknownLoc::get(context))) {
  context->loadDialect<mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect,
                       mlir::LLVM::LLVMDialect, math::MathDialect,
                       mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(*context);
  mlir::registerLLVMDialectTranslation(*context);
}

/// Equal for fusions that differ only in their operands and locations.
static std::vector<uintptr_t> structureOf(FusionOp fusion) {
  std::vector<uintptr_t> key;
  DenseMap<Value, uintptr_t> numbers;
  auto define = [&](ValueRange values) {
    for (Value value : values) {
      key.push_back(uintptr_t(value.getType().getAsOpaquePointer()));
      numbers.try_emplace(value, numbers.size());
    }
  };
  define(fusion.getBody()->getArguments());
  for (Operation &op : *fusion.getBody()) {
    key.push_back(uintptr_t(op.getName().getAsOpaquePointer()));
    key.push_back(uintptr_t(op.getAttrDictionary().getAsOpaquePointer()));
    for (Value operand : op.getOperands())
      key.push_back(numbers.at(operand));
    define(op.getResults());
  }
  return key;
}

int KernelSet::add(FusionOp fusion) {
  auto [entry, isNew] =
      numbers.try_emplace(structureOf(fusion), int(kernels.size()));
  if (isNew)
    kernels.push_back(
        emitKernel(*module, fusion, kernelSymbol(kernels.size())));
  return entry->second;
}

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

static LogicalResult convertToLLVM(ModuleOp module) {
  MLIRContext *context = module.getContext();
  mlir::LLVMTypeConverter types(context);
  mlir::RewritePatternSet patterns(context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::populateFuncToLLVMConversionPatterns(types, patterns);
  mlir::ub::populateUBToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  return mlir::applyFullConversion(module, target, std::move(patterns));
}

FailureOr<HostCode> KernelSet::compile(const std::string &instructionSet) {
  if (failed(expandMath(*module)) || failed(convertToLLVM(*module)))
    return failure();
  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> translated =
      mlir::translateModuleToLLVMIR(*module, llvmContext);
  if (!translated)
    return failure();
  absl::StatusOr code = compileToImage(*translated, instructionSet, kernels);
  if (!code.ok())
    return mlir::emitError(module->getLoc(),
                           std::string(code.status().message()));
  return *std::move(code);
}

} // namespace weft::ir::cpu
