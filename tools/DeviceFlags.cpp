#include "DeviceFlags.h"

#include "absl/flags/flag.h"
#include "weft/Support/Status.h"

ABSL_FLAG(int, threads, 0, "on CPUs: 0 for one on each core");
ABSL_FLAG(std::string, matmul, "auto",
          "on GPUs: weft, cublaslt, or auto for the faster");
ABSL_FLAG(std::string, kernel_cache, "",
          "a folder that keeps which GPU kernels were fastest");
ABSL_FLAG(double, timeout, weft::CudaOptions().timeoutSeconds,
          "seconds that a wait for other processes or GPUs may take");

namespace weft::tools {

absl::StatusOr<DeviceFlags> readDeviceFlags() {
  using absl::GetFlag;
  WEFT_ASSIGN_OR_RETURN(MatmulChoice matmul,
                        parseMatmulChoice(GetFlag(FLAGS_matmul)));
  if (GetFlag(FLAGS_threads) < 0 || !(GetFlag(FLAGS_timeout) > 0))
    return invalidArgument(
        "--threads cannot be negative, and --timeout must be more than 0");
  return DeviceFlags{
      GetFlag(FLAGS_threads),
      {matmul, GetFlag(FLAGS_timeout), GetFlag(FLAGS_kernel_cache)}};
}

} // namespace weft::tools
