// Compiles a generated kernel, with the math functions of libdevice.

#include "Kernels.h"
#include "Toolchain.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "weft/Dialect/FusionPlan.h"
#include "weft/Support/SharedLibrary.h"
#include "weft/Support/Status.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

namespace weft::ir::gpu {

std::string libdevicePath() {
  return cudaToolkit() + "/nvvm/libdevice/libdevice.10.bc";
}

static std::unique_ptr<llvm::TargetMachine>
createMachine(const std::string &architecture) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  llvm::TargetOptions options;
  // A fused multiply-add would make results depend on what shares a kernel.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, architecture, "+ptx81", options, {}));
}

static absl::Status linkLibdevice(llvm::Module &module) {
  if (llvm::none_of(module, [](const llvm::Function &function) {
        return function.getName().starts_with("__nv_");
      }))
    return absl::OkStatus();
  llvm::SMDiagnostic error;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(libdevicePath(), error, module.getContext());
  if (!library)
    return absl::InternalError(libdevicePath() + ": " +
                               error.getMessage().str());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded))
    return absl::InternalError("cannot link " + libdevicePath());
  // A call would need a stack.
  for (llvm::Function &function : module)
    if (!function.isDeclaration() &&
        function.getCallingConv() != llvm::CallingConv::PTX_Kernel) {
      function.setLinkage(llvm::Function::InternalLinkage);
      function.removeFnAttr(llvm::Attribute::NoInline);
      function.addFnAttr(llvm::Attribute::AlwaysInline);
    }
  return absl::OkStatus();
}

/// Only loads and stores stay vectors. Known ranges narrow the index
/// arithmetic.
constexpr const char *Pipeline =
    "nvvm-reflect,always-inline,globaldce,function(nvvm-intr-range,"
    "scalarize-masked-mem-intrin,scalarizer,sroa,early-cse,"
    "instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),"
    "loop(indvars,loop-deletion),correlated-propagation,early-cse,"
    "instcombine<no-verify-fixpoint>,simplifycfg)";

static absl::StatusOr<std::string> toPtx(llvm::Module &module,
                                         const std::string &architecture) {
  for (const llvm::Function &function : module)
    if (function.arg_size() > MaxKernelBuffers)
      return invalidArgument("a kernel has ", function.arg_size(),
                             " operands and results, but a GPU takes at most ",
                             MaxKernelBuffers);
  // A group has few kinds of member, so comparisons find one as quickly.
  for (llvm::Function &function : module)
    function.addFnAttr("no-jump-tables", "true");
  std::unique_ptr machine = createMachine(architecture);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  WEFT_RETURN_IF_ERROR(linkLibdevice(module));
  optimize(module, *machine, Pipeline);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr,
                               llvm::CodeGenFileType::AssemblyFile);
  passes.run(module);
  return std::string(text);
}

PtxJob compileMlir(ModuleOp module) {
  struct Translation {
    llvm::LLVMContext context;
    std::unique_ptr<llvm::Module> module;
  };
  // libdevice would take an approximate one.
  module.walk([](mlir::math::SqrtOp op) {
    ScalarBuilder b(op.getLoc(), op);
    op.replaceAllUsesWith(
        mlir::LLVM::SqrtOp::create(b, op.getOperand()).getResult());
    op.erase();
  });
  auto translation = std::make_shared<Translation>();
  translation->module = translateKernels(
      module, translation->context,
      [](mlir::LLVMTypeConverter &types, mlir::RewritePatternSet &patterns) {
        mlir::populateLibDeviceConversionPatterns(types, patterns, 10);
      });
  return [=](const std::string &architecture) -> absl::StatusOr<std::string> {
    if (!translation->module)
      return absl::InternalError("cannot translate a kernel to LLVM");
    return toPtx(*translation->module, architecture);
  };
}

} // namespace weft::ir::gpu
