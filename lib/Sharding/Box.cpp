#include "weft/Sharding/Box.h"

#include "weft/Support/Strided.h"

namespace weft {

Box intersect(const Box &a, const Box &b) {
  Box both;
  for (int d = 0; d < a.shape.rank(); ++d) {
    int64_t start = std::max(a.start[d], b.start[d]),
            end = std::min(a.start[d] + a.shape[d], b.start[d] + b.shape[d]);
    both.start.push_back(start);
    both.shape.push_back(std::max<int64_t>(end - start, 0));
  }
  return both;
}

void copyOverlap(const std::byte *from, const Box &fromBox, HostTensor &to,
                 const Box &toBox) {
  Box both = intersect(fromBox, toBox);
  if (both.shape.elements() == 0)
    return;
  int64_t width = byteWidth(to.dtype());
  auto offsetIn = [&](const Box &box) {
    int64_t offset = 0;
    for (int d = 0; d < box.shape.rank(); ++d)
      offset = offset * box.shape[d] + both.start[d] - box.start[d];
    return offset * width;
  };
  copyStrided(both.shape, width, from + offsetIn(fromBox),
              fromBox.shape.strides(), to.bytes().data() + offsetIn(toBox),
              toBox.shape.strides());
}

} // namespace weft
