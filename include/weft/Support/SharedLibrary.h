// Libraries that are loaded at run time, so that Weft also runs without them.

#ifndef WEFT_SUPPORT_SHAREDLIBRARY_H
#define WEFT_SUPPORT_SHAREDLIBRARY_H

#include "absl/status/statusor.h"

#include <string>

namespace weft {

/// Where the CUDA toolkit is: $CUDA_HOME, or else NVIDIA's wheels beside Weft's
/// own, or else where it was when Weft was built.
std::string cudaToolkit();

/// It stays loaded until the process ends.
class SharedLibrary {
public:
  enum class First : bool { System, Toolkit };
  /// Looks where the system's loader does, and in the CUDA toolkit.
  explicit SharedLibrary(const std::string &name, First first = First::System);

  /// Loads `name` from this library's folder, if it is there. A library that
  /// opens another by name alone then finds it, wherever the two lie.
  void loadSibling(const std::string &name) const;

  /// Null if it is missing, which status() then tells.
  template <class Function>
  void find(const char *symbol, Function *&function) {
    function = reinterpret_cast<Function *>(addressOf(symbol));
  }
  const absl::Status &status() const { return firstError; }

private:
  void *addressOf(const char *symbol);

  void *handle;
  absl::Status firstError;
};

} // namespace weft

#endif // WEFT_SUPPORT_SHAREDLIBRARY_H
