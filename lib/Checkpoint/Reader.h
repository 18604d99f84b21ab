// Reads one checkpoint.

#ifndef WEFT_CHECKPOINT_READER_H
#define WEFT_CHECKPOINT_READER_H

#include "Index.h"
#include "weft/Support/Safetensors.h"

namespace weft::checkpoint {

/// Damage gives DataLoss, with the name of the file.
class Reader {
public:
  /// Checks all but the blocks' data.
  static absl::StatusOr<std::shared_ptr<const Reader>>
  open(const std::string &folder, int64_t step);

  /// Checks every `parts`-th of the leaves' blocks.
  absl::Status verify(const std::vector<std::string> &paths, int part,
                      int parts) const;
  HostTensor read(const std::string &path, const Box &box) const;

  Index index;
  std::string userBytes;

private:
  absl::Status load(const std::string &folder, int64_t step);

  std::vector<SafetensorsFile> files;
  /// The number of the file that has each block.
  std::map<std::string, size_t> places;
};

} // namespace weft::checkpoint

#endif // WEFT_CHECKPOINT_READER_H
