// The compiler, for callers that hold a module.

#ifndef WEFT_COMPILER_PIPELINE_H
#define WEFT_COMPILER_PIPELINE_H

#include "weft/Compiler/Compiler.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

std::unique_ptr<MLIRContext> createContext();

/// With locations, so that errors in the text point at the traced lines.
std::string print(ModuleOp module);

/// These rewrite `module`.
absl::Status prepareToInterpret(ModuleOp module);
absl::StatusOr<Executable> compileModule(ModuleOp module,
                                         const CompileOptions &options);
absl::StatusOr<std::vector<HostTensor>>
interpretModule(ModuleOp module, absl::Span<const HostTensor> inputs);

} // namespace weft::ir

#endif // WEFT_COMPILER_PIPELINE_H
