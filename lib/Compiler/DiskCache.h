// Keeps executables in a folder, for later processes.

#ifndef WEFT_COMPILER_DISKCACHE_H
#define WEFT_COMPILER_DISKCACHE_H

#include "weft/Dialect/Program.h"
#include "weft/Executable/Executable.h"

namespace weft::ir {

/// The file for one program, compiled one way by this very build of Weft.
class CacheEntry {
public:
  /// `settings` must tell all else that the executable depends on.
  CacheEntry(const std::string &folder, ModuleOp module,
             const std::string &settings);

  /// Nothing if it is missing or damaged.
  std::optional<Executable> load() const;
  absl::Status store(const Executable &executable) const;

private:
  std::string folder, path;
};

} // namespace weft::ir

#endif // WEFT_COMPILER_DISKCACHE_H
