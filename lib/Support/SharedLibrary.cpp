#include "weft/Support/SharedLibrary.h"

#include <array>
#include <climits>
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
  // NVIDIA's installer has the first, and conda and pip the second.
  for (const char *folder : {"/lib64/", "/lib/"})
    if (!handle)
      handle = dlopen((cudaToolkit() + folder + name).c_str(), RTLD_NOW);
  if (!handle)
    firstError = absl::NotFoundError(reason);
}

void SharedLibrary::loadSibling(const std::string &name) const {
  std::array<char, PATH_MAX> folder{};
  if (handle && dlinfo(handle, RTLD_DI_ORIGIN, folder.data()) == 0)
    dlopen((folder.data() + ("/" + name)).c_str(), RTLD_NOW);
}

void *SharedLibrary::addressOf(const char *symbol) {
  void *address = handle ? dlsym(handle, symbol) : nullptr;
  if (!address)
    firstError.Update(absl::NotFoundError(std::string("it lacks ") + symbol));
  return address;
}

} // namespace weft
