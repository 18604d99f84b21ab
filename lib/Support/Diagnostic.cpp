#include "weft/Support/Diagnostic.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

namespace weft {

std::string toString(const SourceLocation &location) {
  if (location.line == 0)
    return location.file;
  if (location.column == 0)
    return absl::StrCat(location.file, ":", location.line);
  return absl::StrCat(location.file, ":", location.line, ":", location.column);
}

static std::string formatEntry(const SourceLocation &location, const char *kind,
                               const std::string &message) {
  return absl::StrCat(location.file.empty() ? "" : toString(location) + ": ",
                      kind, ": ",
                      absl::StrReplaceAll(message, {{"\n", "\n  "}}));
}

std::string toString(const Diagnostic &diagnostic) {
  constexpr std::array Kinds = {"error", "warning", "remark"};
  std::string text =
      formatEntry(diagnostic.location, Kinds[size_t(diagnostic.severity)],
                  diagnostic.message);
  for (const Diagnostic::Note &note : diagnostic.notes)
    absl::StrAppend(&text, "\n",
                    formatEntry(note.location, "note", note.message));
  for (const std::string &help : diagnostic.help)
    absl::StrAppend(&text, "\n  help: ", help);
  return text;
}

void sendTo(const DiagnosticSink &sink, const Diagnostic &diagnostic) {
  if (sink)
    sink(diagnostic);
  else if (diagnostic.severity != Diagnostic::Severity::Remark)
    std::cerr << toString(diagnostic) + "\n";
}

absl::Status deliver(std::vector<Diagnostic> warnings, Warnings policy,
                     const DiagnosticSink &sink) {
  for (Diagnostic &warning : warnings) {
    if (policy == Warnings::AreErrors)
      warning.severity = Diagnostic::Severity::Error;
    else if (policy == Warnings::Report)
      sendTo(sink, warning);
  }
  return toStatus(warnings);
}

constexpr const char *Payload = "weft/diagnostics";

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceLocation, file, line, column)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Diagnostic::Note, location, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Diagnostic, severity, location, message,
                                   notes, help, paths)

absl::Status toStatus(absl::Span<const Diagnostic> diagnostics,
                      absl::StatusCode code) {
  constexpr size_t MaxShown = 8;
  std::vector<Diagnostic> errors;
  std::vector<std::string> shown;
  for (const Diagnostic &diagnostic : diagnostics) {
    if (diagnostic.severity != Diagnostic::Severity::Error)
      continue;
    errors.push_back(diagnostic);
    if (errors.size() <= MaxShown)
      shown.push_back(toString(diagnostic));
  }
  if (errors.empty())
    return absl::OkStatus();
  if (errors.size() > MaxShown)
    shown.push_back(absl::StrCat("and ", errors.size() - MaxShown, " more"));
  absl::Status status(code, absl::StrJoin(shown, "\n"));
  std::vector<uint8_t> bytes = nlohmann::json::to_cbor(errors);
  status.SetPayload(Payload,
                    absl::Cord(absl::string_view(
                        reinterpret_cast<char *>(bytes.data()), bytes.size())));
  return status;
}

std::vector<Diagnostic> diagnosticsOf(const absl::Status &status) {
  if (auto payload = status.GetPayload(Payload))
    return nlohmann::json::from_cbor(std::string(*payload));
  if (status.ok())
    return {};
  return {{.message = std::string(status.message())}};
}

std::string formatBytes(int64_t bytes) {
  if (bytes < 1024)
    return absl::StrCat(bytes, bytes == 1 ? " byte" : " bytes");
  constexpr std::array Units = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  double value = double(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < Units.size(); ++unit)
    value /= 1024;
  return absl::StrFormat("%.2f %s", value, Units[unit]);
}

} // namespace weft
