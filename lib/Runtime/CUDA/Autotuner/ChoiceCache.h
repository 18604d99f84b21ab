// The autotuner's results, in memory and perhaps on disk.

#ifndef WEFT_RUNTIME_CUDA_AUTOTUNER_CHOICECACHE_H
#define WEFT_RUNTIME_CUDA_AUTOTUNER_CHOICECACHE_H

#include "absl/status/status.h"

#include <map>
#include <optional>

namespace weft::cuda {

/// A choice is a position in a list of candidates. Each is a file of its own,
/// so processes can share the folder without a lock.
class ChoiceCache {
public:
  /// With an empty `folder`, nothing is kept on disk.
  explicit ChoiceCache(std::string folder) : folder(std::move(folder)) {}

  /// A file that holds no choice among `count` candidates counts as missing.
  std::optional<size_t> find(uint64_t key, size_t count) const;
  /// Returns an error only the first time that the folder cannot be written.
  absl::Status insert(uint64_t key, size_t choice);

private:
  std::string pathOf(uint64_t key) const;

  std::string folder;
  bool isWritable = !folder.empty();
  std::map<uint64_t, size_t> choices;
};

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_AUTOTUNER_CHOICECACHE_H
