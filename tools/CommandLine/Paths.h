// Checks where a tool will write, before it does any work.

#ifndef WEFT_TOOLS_COMMANDLINE_PATHS_H
#define WEFT_TOOLS_COMMANDLINE_PATHS_H

#include "absl/status/status.h"

#include <vector>

namespace weft::tools {

/// A file, and the flag that names it. An empty path is a flag that is not set.
struct NamedPath {
  std::string flag, path;
};

/// Whether they are one file or folder, or would be once it is made.
bool areSamePath(const std::string &a, const std::string &b);

/// Refuses an output that cannot be written, or that is an input, a flag file
/// or another output.
absl::Status checkOutputs(const std::vector<NamedPath> &outputs,
                          std::vector<NamedPath> inputs);

} // namespace weft::tools

#endif // WEFT_TOOLS_COMMANDLINE_PATHS_H
