#include "weft/Support/SharedLibrary.h"

#include <array>
#include <climits>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>

namespace weft {

std::string cudaToolkit() {
  if (const char *home = std::getenv("CUDA_HOME"))
    return home;
  // In a wheel, this code lies two folders below the one that NVIDIA's are in.
  Dl_info own{};
  dladdr(reinterpret_cast<void *>(&cudaToolkit), &own);
  std::filesystem::path wheels =
      std::filesystem::path(own.dli_fname).parent_path() / "../../nvidia/cu13";
  std::error_code absent;
  return std::filesystem::exists(wheels / "nvvm", absent) ? wheels.string()
                                                          : WEFT_CUDA_TOOLKIT;
}

static void *openInToolkit(const std::string &name) {
  // NVIDIA's installer has the first, conda the second, and pip the last three.
  for (const char *folder :
       {"/lib64/", "/lib/", "/../nccl/lib/", "/../cudnn/lib/"})
    if (void *handle =
            dlopen((cudaToolkit() + folder + name).c_str(), RTLD_NOW))
      return handle;
  return nullptr;
}

SharedLibrary::SharedLibrary(const std::string &name, First first)
    : handle(first == First::Toolkit ? openInToolkit(name) : nullptr) {
  if (!handle)
    handle = dlopen(name.c_str(), RTLD_NOW);
  if (handle)
    return;
  std::string reason = dlerror();
  handle = openInToolkit(name);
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
