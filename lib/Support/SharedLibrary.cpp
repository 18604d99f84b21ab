#include "weft/Support/SharedLibrary.h"

#include <cstdlib>
#include <dlfcn.h>

namespace weft {

std::string cudaToolkit() {
  const char *home = std::getenv("CUDA_HOME");
  return home ? home : WEFT_CUDA_TOOLKIT;
}

SharedLibrary::SharedLibrary(const std::string &name)
    : handle(dlopen(name.c_str(), RTLD_NOW)) {
  if (handle)
    return;
  std::string reason = dlerror();
  handle = dlopen((cudaToolkit() + "/lib64/" + name).c_str(), RTLD_NOW);
  if (!handle)
    firstError = absl::NotFoundError(reason);
}

void *SharedLibrary::addressOf(const char *symbol) {
  void *address = handle ? dlsym(handle, symbol) : nullptr;
  if (!address)
    firstError.Update(absl::NotFoundError(std::string("it lacks ") + symbol));
  return address;
}

} // namespace weft
