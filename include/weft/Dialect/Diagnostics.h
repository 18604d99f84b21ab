// Converts between MLIR's diagnostics and Weft's.

#ifndef WEFT_DIALECT_DIAGNOSTICS_H
#define WEFT_DIALECT_DIAGNOSTICS_H

#include "weft/Dialect/Types.h"
#include "weft/Support/Diagnostic.h"

#include "mlir/IR/Diagnostics.h"

namespace weft::ir {

/// The innermost place in a file that `location` mentions.
SourceLocation toSource(Location location);

/// The op's name in messages: "dot", or a composite's own.
StringRef displayName(Operation *op);

/// ", in the gradient of this line, in layer3", or as much of that as applies.
std::string describeScope(Location location);

/// Notes that start with "help: " become help.
Diagnostic fromMLIR(mlir::Diagnostic &diagnostic);

/// "a, b, and 129 more"
std::string listPaths(ArrayRef<std::string> paths);
/// Lets a program read every path that a diagnostic is about.
void attachPaths(mlir::InFlightDiagnostic &diagnostic, MLIRContext *context,
                 ArrayRef<std::string> paths);

/// Gathers the diagnostics of a context while it lives.
class DiagnosticCollector {
public:
  explicit DiagnosticCollector(MLIRContext *context)
      : handler(context, [this](mlir::Diagnostic &diagnostic) {
          diagnostics.push_back(fromMLIR(diagnostic));
        }) {}

  std::vector<Diagnostic> diagnostics;

private:
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace weft::ir

#endif // WEFT_DIALECT_DIAGNOSTICS_H
