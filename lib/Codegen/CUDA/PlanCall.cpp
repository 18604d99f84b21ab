// Finds the GPU's kernel for a call: a library op's by its name, or the user's
// own.

#include "CudaConfig.h"
#include "Plans.h"
#include "weft/Dialect/Library.h"
#include "weft/Support/Status.h"
#include "llvm/ADT/StringSwitch.h"

namespace weft::ir::gpu {

/// A launch passes its parameters as bytes, so nothing else would notice a
/// kernel that takes other ones.
static absl::Status checkEntry(StringRef ptx, const std::string &name,
                               size_t buffers) {
  auto [before, rest] = ptx.split(".entry " + name + "(");
  if (rest.empty())
    return invalidArgument("the source has no `extern \"C\" __global__ void ",
                           name, "`");
  StringRef parameters = rest.split(')').first;
  if (parameters.count(".param") != buffers ||
      parameters.count(".param .u64") + parameters.count(".param .b64") !=
          buffers)
    return invalidArgument(
        "expected the kernel to take ", buffers,
        " pointers, one for each input and then each output");
  return absl::OkStatus();
}

static CudaConfig configOf(const CallStep &call) {
  CudaConfig config;
  for (auto [i, type] : llvm::enumerate(call.operands))
    config.setType(absl::StrCat("In", i).c_str(), type.dtype);
  for (auto [i, type] : llvm::enumerate(call.results))
    config.setType(absl::StrCat("Out", i).c_str(), type.dtype);
  for (const auto &[name, size] : call.options)
    if (isIdentifier(name))
      config.add(absl::StrFormat(
          "namespace size { constexpr i64 %s = %d; }\n"
          "namespace whole { constexpr i64 %s = %d; }",
          name, size, name,
          call.option(CallStep::WholePrefix + name).value_or(size)));
  return config.add("#include \"StandardNames.cuh\"");
}

static LogicalResult planUserKernel(PlanBuilder &builder, CallOp op,
                                    const CallStep &call) {
  CudaKernelAttr kernel = op.getCudaAttr();
  int64_t blocks = *countBlocks(kernel, Options(op.getOptionsAttr()).values);
  if (blocks > INT32_MAX ||
      kernel.getSharedBytes() > builder.target().getSharedBytes()) {
    mlir::InFlightDiagnostic error = mlir::emitError(op.getLoc());
    error << "the CUDA kernel of '" << call.name << "' asks for " << blocks
          << " blocks with " << kernel.getSharedBytes()
          << " bytes of shared memory";
    error.attachNote() << "help: use fewer than 2^31 blocks, and at most "
                       << builder.target().getSharedBytes() << " bytes";
    return error;
  }

  std::vector<int> buffers = builder.buffers();
  PtxJob compile = compileCuda(
      call.name + ".cu",
      configOf(call).header(buffers.size(), kernel.getThreads()),
      "#include \"Config.h\"\n#line 1\n" + kernel.getSource().str());
  KernelDraft draft{
      {call.name, "", blocks, int(kernel.getThreads()),
       int(kernel.getSharedBytes())},
      [compile, name = call.name, count = buffers.size()](
          const std::string &architecture) -> absl::StatusOr<std::string> {
        WEFT_ASSIGN_OR_RETURN(std::string ptx, compile(architecture));
        WEFT_RETURN_IF_ERROR(checkEntry(ptx, name, count));
        return ptx;
      },
      op.getLoc()};
  LaunchSequence &routine = builder.plan.routines.emplace_back();
  if (kernel.getIsAtomic())
    routine.cleared = builder.plan.answers;
  routine.launches = {builder.addKernel(std::move(draft), buffers,
                                        call.operands.size(),
                                        {.updated = routine.cleared})};
  builder.plan.description = "its own kernel";
  return success();
}

LogicalResult planCall(PlanBuilder &builder, CallOp op, const CallStep &call) {
  if (op.getCudaAttr())
    return planUserKernel(builder, op, call);
  auto *plan = llvm::StringSwitch<decltype(&planArgsort)>(call.name)
#define WEFT_ENTRY(Stem, name) .Case(name, plan##Stem)
#include "Entries.inc"
#undef WEFT_ENTRY
                   .Default(nullptr);
  if (!plan)
    return mlir::emitError(op.getLoc(), "GPUs have no kernel for '")
           << call.name << "'";
  plan(builder, call);
  return success();
}

} // namespace weft::ir::gpu
