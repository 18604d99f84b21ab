#include "Libraries.h"

#include "weft/Support/SharedLibrary.h"

namespace weft::cuda {

static absl::Status missing(const char *what, const SharedLibrary &library,
                            const char *help) {
  if (library.status().ok())
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("cannot load ", what, ": ",
                                                    library.status().message(),
                                                    "\n  help: ", help));
}

absl::Status expectDriver(int found, int version) {
  auto name = [](int number) {
    return absl::StrCat(number / 1000, ".", number % 1000 / 10);
  };
  if (found >= version)
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the NVIDIA driver supports CUDA ", name(found),
                   ", but this program "
                   "needs ",
                   name(version), "\n  help: install a newer driver"));
}

static absl::Status loadDriver(Driver &table) {
  SharedLibrary library("libcuda.so.1");
  PFN_cuDriverGetVersion_v2020 getVersion = nullptr;
  PFN_cuGetProcAddress_v12000 lookUp = nullptr;
  library.find("cuDriverGetVersion", getVersion);
  if (getVersion && getVersion(&table.version) == CUDA_SUCCESS)
    WEFT_RETURN_IF_ERROR(expectDriver(table.version, 12000));
  library.find("cuGetProcAddress_v2", lookUp);
  WEFT_RETURN_IF_ERROR(missing("the NVIDIA driver", library,
                               "install it, or choose the target cpu"));

  const char *absent = nullptr;
  auto find = [&]<class Function>(const char *name, int version,
                                  Function *&function) {
    lookUp(name, reinterpret_cast<void **>(&function), version,
           CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
    absent = function ? absent : name;
  };
#define WEFT_FIND(name, version) find(#name, version, table.name);
  WEFT_DRIVER_FUNCTIONS(WEFT_FIND)
#undef WEFT_FIND
  if (absent)
    return absl::FailedPreconditionError(
        absl::StrCat("the NVIDIA driver lacks ", absent,
                     "\n  help: check that libcuda.so.1 is not the toolkit's "
                     "stub"));
  return absl::OkStatus();
}

const Driver &driver() {
  static const Driver loaded = [] {
    Driver table{};
    table.status = loadDriver(table);
    return table;
  }();
  return loaded;
}

#define WEFT_FIND(name) library.find(#name, table.name);

const Blas &blas() {
  static const Blas loaded = [] {
    Blas table{};
    SharedLibrary library(absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR));
    WEFT_BLAS_FUNCTIONS(WEFT_FIND)
    table.status = missing("cuBLASLt", library,
                           "install the CUDA toolkit, or choose Weft's matmul");
    return table;
  }();
  return loaded;
}

static absl::Status loadNccl(Nccl &table) {
  // Before this, aborting one communicator can wait for another.
  constexpr int Oldest = NCCL_VERSION(2, 22, 0);
  SharedLibrary library("libnccl.so.2");
  decltype(&ncclGetVersion) getVersion = nullptr;
  library.find("ncclGetVersion", getVersion);
  if (int found = 0;
      getVersion && getVersion(&found) == ncclSuccess && found < Oldest)
    return absl::FailedPreconditionError(absl::StrCat(
        "Weft needs NCCL 2.22 or newer, but found 2.",
        found % (found < 10000 ? 1000 : 10000) / 100,
        "\n  help: install a newer one, or put it first in LD_LIBRARY_PATH"));
  WEFT_NCCL_FUNCTIONS(WEFT_FIND)
  return missing("NCCL", library, "install it, or use one GPU");
}

const Nccl &nccl() {
  static const Nccl loaded = [] {
    Nccl table{};
    table.status = loadNccl(table);
    return table;
  }();
  return loaded;
}

static std::string failed(const char *call, const std::string &reason) {
  return std::string(call, std::strcspn(call, "(")) + " failed: " + reason;
}

absl::Status check(CUresult result, const char *call) {
  if (result == CUDA_SUCCESS)
    return absl::OkStatus();
  const char *reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  return {result == CUDA_ERROR_OUT_OF_MEMORY
              ? absl::StatusCode::kResourceExhausted
              : absl::StatusCode::kInternal,
          failed(call, reason ? reason : absl::StrCat("error ", result))};
}

absl::Status check(cublasStatus_t result, const char *call) {
  if (result == CUBLAS_STATUS_SUCCESS)
    return absl::OkStatus();
  return absl::InternalError(failed(call, absl::StrCat("status ", result)));
}

absl::Status check(ncclResult_t result, const char *call) {
  if (result == ncclSuccess || result == ncclInProgress)
    return absl::OkStatus();
  std::string cause = nccl().ncclGetLastError(nullptr);
  return absl::UnavailableError(
      failed(call, absl::StrCat(nccl().ncclGetErrorString(result),
                                cause.empty() ? "" : ": ", cause)));
}

} // namespace weft::cuda
