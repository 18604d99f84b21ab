#include "Kernels.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Program.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"

namespace weft::ir {

std::vector<uintptr_t> structureOf(Operation *root) {
  std::vector<uintptr_t> key;
  DenseMap<Value, uintptr_t> numbers;
  auto add = [&](auto handle) {
    key.push_back(uintptr_t(handle.getAsOpaquePointer()));
  };
  auto define = [&](ValueRange values) {
    for (Value value : values) {
      add(value.getType());
      numbers.try_emplace(value, numbers.size());
    }
  };
  if (root->getNumRegions() == 0)
    define(root->getOperands());
  root->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    add(op->getName());
    add(op->getPropertiesAsAttribute());
    key.push_back(op->hasAttr(attr::Unreplicated));
    if (op != root)
      for (Value operand : op->getOperands())
        key.push_back(numbers.at(operand));
    define(op->getResults());
    for (mlir::Region &region : op->getRegions())
      define(region.getArguments());
  });
  return key;
}

std::string nameOf(mlir::Block &body) {
  llvm::SetVector<StringRef> names;
  for (Operation &op : body.without_terminator())
    if (!isa<DotOp>(op) &&
        (!isa<ConstantOp, BroadcastOp, ReshapeOp, ConvertOp>(op) ||
         llvm::is_contained(yieldsOf(body), op.getResult(0))))
      names.insert(op.getName().stripDialect());
  return llvm::join(names, "_");
}

int innermost(const Shape &shape) {
  int d = shape.rank() - 1;
  while (d >= 0 && shape[d] == 1)
    --d;
  return d;
}

bool reducesRows(ReduceOp op) {
  return llvm::is_contained(op.getDims(), innermost(shapeOf(op.getOperand())));
}

Value combineLanes(ScalarBuilder &b, Value vector, Combiner combiner,
                   DType dtype) {
  for (int64_t half =
           cast<mlir::VectorType>(vector.getType()).getNumElements() / 2;
       half > 0; half /= 2) {
    auto part = [&](int64_t first) -> Value {
      return mlir::vector::ShuffleOp::create(
          b, vector, vector, llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value low = part(0);
    vector = combine(b, combiner, dtype, low, part(half));
  }
  return mlir::vector::ExtractOp::create(b, vector, 0);
}

void loadKernelDialects(MLIRContext *context) {
  context->loadDialect<mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect,
                       mlir::LLVM::LLVMDialect, mlir::math::MathDialect,
                       mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(*context);
  mlir::registerLLVMDialectTranslation(*context);
}

std::unique_ptr<llvm::Module>
translateKernels(mlir::ModuleOp module, llvm::LLVMContext &context,
                 llvm::function_ref<void(mlir::LLVMTypeConverter &,
                                         mlir::RewritePatternSet &)>
                     addPatterns) {
  mlir::LLVMTypeConverter types(module.getContext());
  mlir::RewritePatternSet patterns(module.getContext());
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::populateFuncToLLVMConversionPatterns(types, patterns);
  mlir::ub::populateUBToLLVMConversionPatterns(types, patterns);
  if (addPatterns)
    addPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*module.getContext());
  target.addLegalOp<mlir::ModuleOp>();
  target.addLegalDialect("nvvm");
  if (failed(mlir::applyFullConversion(module, target, std::move(patterns))))
    return nullptr;
  return mlir::translateModuleToLLVMIR(module, context);
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine,
              StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::TargetLibraryInfoImpl library(module.getTargetTriple());
  library.disableAllFunctions();
  functions.registerPass([&] { return llvm::TargetLibraryAnalysis(library); });

  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, graphs, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

} // namespace weft::ir
