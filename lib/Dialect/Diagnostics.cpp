#include "weft/Dialect/Diagnostics.h"

#include "weft/Dialect/Program.h"

#include "llvm/ADT/StringExtras.h"

namespace weft::ir {

SourceLocation toSource(Location location) {
  auto place = location->findInstanceOf<mlir::FileLineColLoc>();
  if (!place)
    return {};
  return {place.getFilename().str(), int(place.getLine()),
          int(place.getColumn())};
}

StringRef displayName(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  StringRef name =
      composite ? composite.getCallee() : op->getName().getStringRef();
  name.consume_front("weft.");
  return name;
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

std::string listPaths(ArrayRef<std::string> paths) {
  constexpr size_t MaxPaths = 2;
  size_t shown = paths.size() > MaxPaths + 1 ? MaxPaths : paths.size();
  return llvm::join(paths.take_front(shown), ", ") +
         (shown < paths.size()
              ? absl::StrCat(", and ", paths.size() - shown, " more")
              : "");
}

void attachPaths(mlir::InFlightDiagnostic &diagnostic, MLIRContext *context,
                 ArrayRef<std::string> paths) {
  for (const std::string &path : paths)
    diagnostic.getUnderlyingDiagnostic()->getMetadata().emplace_back(
        mlir::StringAttr::get(context, path));
}

} // namespace weft::ir
