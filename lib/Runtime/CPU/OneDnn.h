// What the steps that run through oneDNN share.

#ifndef WEFT_RUNTIME_CPU_ONEDNN_H
#define WEFT_RUNTIME_CPU_ONEDNN_H

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl.hpp>

namespace weft::cpu {

/// Keeps oneDNN's OpenMP, if it has one, from starting threads of its own.
class SingleThreaded {
public:
  SingleThreaded() {
    if (Get && Set) {
      saved = Get();
      Set(1);
    }
  }
  ~SingleThreaded() {
    if (saved > 1)
      Set(saved);
  }

private:
  static inline auto *const Get =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  static inline auto *const Set = reinterpret_cast<void (*)(int)>(
      dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  int saved = 1;
};

inline const dnnl::engine &engine() {
  static const dnnl::engine Engine(dnnl::engine::kind::cpu, 0);
  return Engine;
}

/// Runs `body` on this thread alone. `work` completes "oneDNN could not".
template <class Body>
absl::Status callOneDnn(const char *work, Body body) {
  SingleThreaded guard;
  try {
    body();
    return absl::OkStatus();
  } catch (const dnnl::error &error) {
    return absl::InternalError(
        absl::StrCat("oneDNN could not ", work, ": ", error.what()));
  }
}

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_ONEDNN_H
