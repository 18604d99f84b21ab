// Compiles CUDA C++: users' kernels, and Weft's own, whose text is part of the
// library.

#include "Toolchain.h"
#include "weft/Codegen/EmitExecutable.h"
#include "weft/Support/SharedLibrary.h"
#include "weft/Support/Status.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

#include <cuda.h>
#include <map>
#include <nvrtc.h>

namespace weft::ir {
namespace {

#define WEFT_NVRTC_FUNCTIONS(X)                                                \
  X(nvrtcVersion)                                                              \
  X(nvrtcCreateProgram)                                                        \
  X(nvrtcDestroyProgram)                                                       \
  X(nvrtcCompileProgram)                                                       \
  X(nvrtcGetProgramLogSize)                                                    \
  X(nvrtcGetProgramLog)                                                        \
  X(nvrtcGetPTXSize)                                                           \
  X(nvrtcGetPTX)

struct Nvrtc {
  /// It should be of the same toolkit as libdevice.
  SharedLibrary library{absl::StrCat("libnvrtc.so.", CUDA_VERSION / 1000),
                        SharedLibrary::First::Toolkit};
#define WEFT_DECLARE(name) decltype(&::name) name = nullptr;
  WEFT_NVRTC_FUNCTIONS(WEFT_DECLARE)

  Nvrtc() {
#define WEFT_FIND(name) library.find(#name, name);
    WEFT_NVRTC_FUNCTIONS(WEFT_FIND)
    if (int major = 0, minor = 0;
        nvrtcVersion && nvrtcVersion(&major, &minor) == NVRTC_SUCCESS)
      library.loadSibling(
          absl::StrCat("libnvrtc-builtins.so.", major, ".", minor));
  }
};

const Nvrtc &nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

const std::map<std::string, const char *> &sources() {
  static const std::map<std::string, const char *> files = {
#include "KernelSources.inc"
  };
  return files;
}

template <class GetSize, class Get>
std::string textOf(nvrtcProgram program, GetSize getSize, Get get) {
  size_t size = 1;
  getSize(program, &size);
  std::string text(size, '\0');
  get(program, text.data());
  text.pop_back();
  return text;
}

absl::StatusOr<std::string> compile(const std::string &file,
                                    const std::string &config,
                                    const std::string &source,
                                    const std::string &architecture) {
  std::vector<const char *> names = {"Config.h"}, texts = {config.c_str()};
  for (const auto &[name, text] : sources()) {
    names.push_back(name.c_str());
    texts.push_back(text);
  }
  nvrtcProgram program = nullptr;
  if (nvrtc().nvrtcCreateProgram(
          &program, source.empty() ? sources().at(file) : source.c_str(),
          file.c_str(), int(names.size()), texts.data(),
          names.data()) != NVRTC_SUCCESS)
    return absl::InternalError("NVRTC cannot start on " + file);
  llvm::scope_exit release([&] { nvrtc().nvrtcDestroyProgram(&program); });

  std::string level = "--gpu-architecture=compute" +
                      architecture.substr(architecture.find('_'));
  // Without fused multiply-adds, an epilogue gives what its own kernel would.
  // No kernel uses every constant in its Config.h (177).
  std::array options = {
      level.c_str(),         "--std=c++20",
      "--fmad=false",        "--minimal",
      "--diag-suppress=177", "--device-as-default-execution-space"};
  nvrtcResult result =
      nvrtc().nvrtcCompileProgram(program, options.size(), options.data());
  if (result != NVRTC_SUCCESS)
    return absl::InternalError(
        absl::StrCat("NVRTC cannot compile ", file, ": ",
                     textOf(program, nvrtc().nvrtcGetProgramLogSize,
                            nvrtc().nvrtcGetProgramLog)
                         .substr(0, 2000)));
  return textOf(program, nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX);
}

} // namespace

int gpuToolchainVersion() { return gpu::driverVersion(); }

absl::Status checkGpuToolchain() {
  absl::Status status = nvrtc().library.status();
  if (!llvm::sys::fs::exists(gpu::libdevicePath()))
    status.Update(absl::NotFoundError(gpu::libdevicePath() + " is missing"));
  if (status.ok())
    return status;
  return absl::FailedPreconditionError(absl::StrCat(
      "compiling for GPUs needs the CUDA toolkit: ", status.message(),
      "\n  help: install it, or name its folder in CUDA_HOME"));
}

int gpu::driverVersion() {
  int major = 0, minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  return 1000 * major + 10 * minor;
}

gpu::PtxJob gpu::compileCuda(const std::string &file, const std::string &config,
                             const std::string &source) {
  return std::bind_front(compile, file, config, source);
}

} // namespace weft::ir
