// The compiler, for callers that hold a module.

#ifndef WEFT_COMPILER_DRIVER_H
#define WEFT_COMPILER_DRIVER_H

#include "weft/Compiler/Compiler.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

std::unique_ptr<MLIRContext> createContext();

/// With locations, so that errors in the text point at the traced lines.
std::string print(ModuleOp module);

/// Saves `module` to a file, and returns the help that asks for a report with
/// it.
std::string reportAsFault(ModuleOp module);

/// Without any byte-order mark. Refuses what is not MLIR text, and brackets
/// that nest too deep for the parser's stack.
absl::StatusOr<std::string> checkedText(std::string_view bytes,
                                        const std::string &fileName);
/// Reads a weft program, or imports a StableHLO one, for `mesh` if that has
/// axes.
absl::StatusOr<mlir::OwningOpRef<ModuleOp>>
parseProgram(std::string_view bytes, const std::string &fileName,
             MLIRContext *context, const Mesh &mesh = {});

/// These rewrite `module`.
absl::Status prepareToInterpret(ModuleOp module,
                                const CompileOptions &options = {
                                    .warnings = Warnings::Ignore});
absl::StatusOr<Executable> compileModule(ModuleOp module,
                                         const CompileOptions &options);
/// The same in two halves, with the program still global between them.
absl::Status reshardModule(ModuleOp module, const CompileOptions &options);
absl::StatusOr<Executable> compileResharded(ModuleOp module,
                                            const CompileOptions &options);
/// Its compile time is left at 0.
absl::StatusOr<Plan> planModule(ModuleOp module, const Topology &topology,
                                const CompileOptions &options);
absl::StatusOr<std::vector<HostTensor>>
interpretModule(ModuleOp module, absl::Span<const HostTensor> inputs);

} // namespace weft::ir

#endif // WEFT_COMPILER_DRIVER_H
