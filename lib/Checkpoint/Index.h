// The files of one checkpoint.
//
//   index.json             every leaf, and the size and checksum of each file
//   shards-N.safetensors   process N's blocks, named like "params.w[0:5,3:6]"
//   user.bin               the user's bytes
//
// The index's checksum of a file of shards covers its header, whose metadata
// has the checksum of each block.

#ifndef WEFT_CHECKPOINT_INDEX_H
#define WEFT_CHECKPOINT_INDEX_H

#include "weft/Sharding/Box.h"

#include <map>

namespace weft::checkpoint {

inline constexpr const char *IndexFile = "index.json", *UserFile = "user.bin";
std::string shardFile(int64_t process);

/// 64-bit XXH3, in hex.
std::string checksum(std::string_view bytes);
std::string blockName(const std::string &path, const Box &box);

struct Index {
  struct Leaf {
    TensorType type;
    /// It is cut into blocks of this shape, less what is past its end.
    Shape block;

    /// The blocks that hold part of `box`.
    std::vector<Box> blocksIn(const Box &box) const;
    int64_t blockCount() const;
  };
  struct File {
    int64_t bytes = 0;
    std::string checksum;
  };

  int64_t step = 0;
  std::map<std::string, Leaf> leaves;
  std::vector<File> shards;
  File user;

  std::string text() const;
  /// DataLoss if it is damaged.
  static absl::StatusOr<Index> parse(std::string_view text);
};

} // namespace weft::checkpoint

#endif // WEFT_CHECKPOINT_INDEX_H
