// Named tensors in the safetensors format.

#ifndef WEFT_SUPPORT_SAFETENSORS_H
#define WEFT_SUPPORT_SAFETENSORS_H

#include "weft/Support/HostTensor.h"

#include "absl/status/statusor.h"

#include <map>
#include <string>

namespace weft {

using NamedTensors = std::map<std::string, HostTensor>;

absl::StatusOr<NamedTensors> readSafetensors(const std::string &path);
absl::Status writeSafetensors(const std::string &path,
                              const NamedTensors &tensors);

} // namespace weft

#endif // WEFT_SUPPORT_SAFETENSORS_H
