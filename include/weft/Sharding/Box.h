// Blocks of a tensor, and copies between them.

#ifndef WEFT_SHARDING_BOX_H
#define WEFT_SHARDING_BOX_H

#include "weft/Support/HostTensor.h"

#include "absl/status/statusor.h"

#include <functional>

namespace weft {

/// A block of global indices.
struct Box {
  std::vector<int64_t> start;
  Shape shape;

  static Box all(const Shape &shape) {
    return {std::vector<int64_t>(shape.rank()), shape};
  }
  bool operator==(const Box &) const = default;
};

/// It may have no elements.
Box intersect(const Box &a, const Box &b);

/// `from` and `to` hold those boxes of one tensor. Copies what both have.
void copyOverlap(const std::byte *from, const Box &fromBox, HostTensor &to,
                 const Box &toBox);

/// Gives the elements of a box of some tensor.
using BoxReader = std::function<absl::StatusOr<HostTensor>(const Box &)>;

} // namespace weft

#endif // WEFT_SHARDING_BOX_H
