// Reads the StableHLO that JAX prints, as a weft program.

#ifndef WEFT_IMPORT_STABLEHLO_H
#define WEFT_IMPORT_STABLEHLO_H

#include "absl/status/statusor.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

/// Whether the first dialect that `text` names, past builtin and func, is one
/// of JAX's.
bool isStableHlo(std::string_view text);

/// Null, with errors in the context, if it is malformed or has ops that Weft
/// lacks. If `mesh` has no axes, the module gets the text's largest.
mlir::OwningOpRef<ModuleOp> importStableHlo(const std::string &text,
                                            const std::string &fileName,
                                            MLIRContext *context,
                                            const Mesh &mesh = {});

} // namespace weft::ir

#endif // WEFT_IMPORT_STABLEHLO_H
