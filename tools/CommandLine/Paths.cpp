#include "Paths.h"

#include "CommandLine.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"

#include <filesystem>

namespace weft::tools {

namespace fs = std::filesystem;

bool areSamePath(const std::string &a, const std::string &b) {
  std::error_code error;
  auto resolved = [&](const std::string &path) {
    return fs::weakly_canonical(fs::absolute(path, error), error) / "";
  };
  if (a.empty() || b.empty())
    return false;
  return fs::exists(a, error) ? fs::equivalent(a, b, error)
                              : resolved(a) == resolved(b) && !error;
}

absl::Status checkOutputs(const std::vector<NamedPath> &outputs,
                          std::vector<NamedPath> inputs) {
  for (const std::string &file : flagFiles())
    inputs.push_back({"--flagfile", file});
  for (const auto &[flag, path] : outputs) {
    if (path.empty())
      continue;
    std::error_code error;
    // Several may go to one terminal or pipe.
    bool isStream = path.starts_with("/dev/std") || fs::is_other(path, error);
    for (const NamedPath &other : inputs)
      if (!isStream && areSamePath(path, other.path))
        return invalidArgument(flag, " would overwrite '", other.path,
                               "', which belongs to ", other.flag);
    if (absl::Status status = checkWritable(path); !status.ok())
      return absl::Status(status.code(),
                          absl::StrCat(flag, ": ", status.message()));
    inputs.push_back({flag, path});
  }
  return absl::OkStatus();
}

} // namespace weft::tools
