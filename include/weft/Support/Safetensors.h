// Named tensors in the safetensors format.

#ifndef WEFT_SUPPORT_SAFETENSORS_H
#define WEFT_SUPPORT_SAFETENSORS_H

#include "weft/Support/File.h"
#include "weft/Support/HostTensor.h"

#include <map>
#include <string>

namespace weft {

using NamedTensors = std::map<std::string, HostTensor>;

/// A mapped file, with its header checked.
struct SafetensorsFile {
  static absl::StatusOr<SafetensorsFile> open(const std::string &path);

  struct Entry {
    TensorType type;
    std::string_view data;
  };
  /// The views point into this.
  MappedFile file;
  std::string_view header;
  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;
};

/// Makes each bool that came from a file 0 or 1.
void normalizeBools(HostTensor &tensor);

absl::StatusOr<NamedTensors> readSafetensors(const std::string &path);
absl::Status
writeSafetensors(const std::string &path, const NamedTensors &tensors,
                 const std::map<std::string, std::string> &metadata = {});

/// For tensors that do not fit in memory together: `next` is asked for each in
/// turn.
absl::Status writeSafetensors(
    const std::string &path, const std::map<std::string, TensorType> &types,
    const std::map<std::string, std::string> &metadata,
    absl::FunctionRef<absl::StatusOr<const HostTensor *>(const std::string &)>
        next);

} // namespace weft

#endif // WEFT_SUPPORT_SAFETENSORS_H
