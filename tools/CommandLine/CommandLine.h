// What the tools with Abseil flags share.

#ifndef WEFT_TOOLS_COMMANDLINE_COMMANDLINE_H
#define WEFT_TOOLS_COMMANDLINE_COMMANDLINE_H

#include "absl/flags/declare.h"
#include "absl/status/statusor.h"
#include "weft/Sharding/PartitionSpec.h"
#include "weft/Support/Diagnostic.h"

#include <functional>

namespace weft::tools {

struct Help {
  struct Group {
    std::string title;
    /// Their names, with spaces between.
    std::string flags;
  };

  std::string usage;
  /// Flags that are in no group come last.
  std::vector<Group> groups;
  /// Follows the flags.
  std::string examples;
};

/// Parses the flags, in which - and _ are the same, and calls `body` with the
/// `positional` other arguments. Prints its error, and returns the exit status.
int runTool(
    int argc, char **argv, const Help &help, size_t positional,
    const std::function<absl::Status(const std::vector<std::string> &)> &body);

/// Prints the error now, rather than when `body` returns it. Closing devices
/// after a failure can take a while.
absl::Status printed(absl::Status status);

/// Whether the flag, as in "eval-every", is on the command line or in a file.
bool wasGiven(const std::string &name);
const std::vector<std::string> &flagFiles();

absl::StatusOr<Uneven> parseUneven(const std::string &text);
/// A remark goes to standard output, as a note.
void printWarning(const Diagnostic &warning);

/// Ends the tool with status 1.
[[noreturn]] void exitWith(const char *message);

} // namespace weft::tools

#endif // WEFT_TOOLS_COMMANDLINE_COMMANDLINE_H
