#include "weft/Dialect/Diagnostics.h"

#include "weft/Dialect/Program.h"

namespace weft::ir {

SourceLocation toSource(Location location) {
  auto place = location->findInstanceOf<mlir::FileLineColLoc>();
  if (!place)
    return {};
  return {place.getFilename().str(), int(place.getLine()),
          int(place.getColumn())};
}

std::string describeScope(Location location) {
  std::string text;
  for (auto name = location->findInstanceOf<mlir::NameLoc>(); name;
       name = name.getChildLoc()->findInstanceOf<mlir::NameLoc>())
    text += name.getName() == BackwardPhase ? ", in the gradient of this line"
                                            : ", in " + name.getName().str();
  return text;
}

Diagnostic fromMLIR(mlir::Diagnostic &diagnostic) {
  using Severity = mlir::DiagnosticSeverity;
  Diagnostic result;
  if (diagnostic.getSeverity() != Severity::Error)
    result.severity = diagnostic.getSeverity() == Severity::Warning
                          ? Diagnostic::Severity::Warning
                          : Diagnostic::Severity::Remark;
  result.location = toSource(diagnostic.getLocation());
  result.message = diagnostic.str();
  for (const mlir::DiagnosticArgument &path : diagnostic.getMetadata())
    result.paths.push_back(cast<mlir::StringAttr>(path.getAsAttribute()).str());
  for (mlir::Diagnostic &note : diagnostic.getNotes()) {
    std::string text = note.str();
    if (StringRef rest = text; rest.consume_front("help: "))
      result.help.push_back(rest.str());
    else
      result.notes.push_back({toSource(note.getLocation()), text});
  }
  return result;
}

} // namespace weft::ir
