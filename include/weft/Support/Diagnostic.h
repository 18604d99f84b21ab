// Errors and warnings that point at the user's line.

#ifndef WEFT_SUPPORT_DIAGNOSTIC_H
#define WEFT_SUPPORT_DIAGNOSTIC_H

#include "absl/status/status.h"
#include "absl/types/span.h"

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace weft {

struct SourceLocation {
  /// Empty if the place is unknown.
  std::string file;
  int line = 0;
  int column = 0;

  bool operator==(const SourceLocation &) const = default;
};

/// Prints as
///
///   train.cpp:41:12: error: what was expected and found
///     further lines of the message
///   train.cpp:29:20: note: another place that matters
///     help: what to do
struct Diagnostic {
  enum class Severity : uint8_t { Error, Warning, Remark };
  struct Note {
    SourceLocation location;
    std::string message;
  };

  Severity severity = Severity::Error;
  SourceLocation location;
  std::string message;
  std::vector<Note> notes;
  std::vector<std::string> help;
  /// The path of every tensor that a check found at fault. The message lists
  /// only a few.
  std::vector<std::string> paths;
};

enum class Warnings : uint8_t { Report, Ignore, AreErrors };

/// Receives diagnostics as they are made.
using DiagnosticSink = std::function<void(const Diagnostic &)>;

/// Gives the diagnostic to the sink. Without one, a warning is printed on
/// standard error.
void sendTo(const DiagnosticSink &sink, const Diagnostic &diagnostic);

/// Sends the warnings, drops them, or returns them as an error.
absl::Status deliver(std::vector<Diagnostic> warnings, Warnings policy,
                     const DiagnosticSink &sink);

std::string toString(const SourceLocation &location);
/// The printed form, with no final newline.
std::string toString(const Diagnostic &diagnostic);

/// An error that prints the first few errors among
/// `diagnostics` and counts the rest; OK if there is none.
absl::Status
toStatus(absl::Span<const Diagnostic> diagnostics,
         absl::StatusCode code = absl::StatusCode::kInvalidArgument);

/// The errors that `status` prints, as data.
std::vector<Diagnostic> diagnosticsOf(const absl::Status &status);

/// "512 bytes", "1.50 MiB".
std::string formatBytes(int64_t bytes);

} // namespace weft

#endif // WEFT_SUPPORT_DIAGNOSTIC_H
