// Reads a command line and its flag files into the form that Abseil takes.

#ifndef WEFT_TOOLS_COMMANDLINE_ARGUMENTS_H
#define WEFT_TOOLS_COMMANDLINE_ARGUMENTS_H

#include "absl/status/statusor.h"
#include "weft/Support/Diagnostic.h"

#include <map>

namespace weft::tools {

struct Arguments {
  static absl::StatusOr<Arguments> read(const std::vector<std::string> &given);

  /// Each flag is one word, with _ in its name.
  std::vector<std::string> words;
  std::vector<std::string> flagFiles;
  /// About flags that a later one replaces.
  std::vector<Diagnostic> notices;

  struct Setting {
    std::string value;
    /// The flag file that it is from, if any.
    std::string file;
  };
  /// By name, with - in it.
  std::map<std::string, Setting> settings;

private:
  absl::Status add(const std::vector<std::string> &given,
                   const std::string &file, int depth);
  absl::Status addFile(const std::string &path, int depth);
  void set(const std::string &name, Setting setting);
};

} // namespace weft::tools

#endif // WEFT_TOOLS_COMMANDLINE_ARGUMENTS_H
