// What the code generators for CPUs and GPUs have in common.

#ifndef WEFT_CODEGEN_KERNELS_H
#define WEFT_CODEGEN_KERNELS_H

#include "weft/Dialect/Scalars.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir {
class LLVMTypeConverter;
} // namespace mlir

namespace weft::ir {

/// Equal for ops that differ only in their operands and locations. Those of a
/// model's layers so share a kernel.
std::vector<uintptr_t> structureOf(Operation *op);

/// The ops that tell most about a kernel's body, as in "add_tanh".
std::string nameOf(mlir::Block &body);
inline std::string nameOf(FusionOp fusion) { return nameOf(*fusion.getBody()); }

/// The last dimension longer than 1, or -1.
int innermost(const Shape &shape);
bool reducesRows(ReduceOp op);

/// One scalar from all the lanes of `vector`.
Value combineLanes(ScalarBuilder &b, Value vector, Combiner combiner,
                   DType dtype);

/// Loads the dialects that kernels are built from.
void loadKernelDialects(MLIRContext *context);

/// Null on failure. `patterns` are the target's own, if it has any.
std::unique_ptr<llvm::Module>
translateKernels(mlir::ModuleOp module, llvm::LLVMContext &context,
                 llvm::function_ref<void(mlir::LLVMTypeConverter &,
                                         mlir::RewritePatternSet &)>
                     addPatterns = nullptr);

/// Runs LLVM's passes, which add no calls to the C library.
void optimize(llvm::Module &module, llvm::TargetMachine &machine,
              StringRef pipeline);

} // namespace weft::ir

#endif // WEFT_CODEGEN_KERNELS_H
