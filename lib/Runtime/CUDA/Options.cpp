#include "weft/Runtime/CUDA/CudaBackend.h"

#include "weft/Support/Status.h"

namespace weft {

absl::StatusOr<MatmulChoice> parseMatmulChoice(const std::string &name) {
  if (name == "auto")
    return MatmulChoice::Auto;
  if (name == "weft")
    return MatmulChoice::Weft;
  if (name == "cublaslt")
    return MatmulChoice::CublasLt;
  return invalidArgument(
      "expected the matmul auto, weft or cublaslt, but found '", name, "'");
}

} // namespace weft
