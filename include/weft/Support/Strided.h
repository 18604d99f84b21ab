// Copies between arrays that are laid out differently.

#ifndef WEFT_SUPPORT_STRIDED_H
#define WEFT_SUPPORT_STRIDED_H

#include "weft/Support/Shape.h"

namespace weft {

/// Elements have `width` bytes, and need no alignment. Strides count elements.
void copyStrided(const Shape &shape, int64_t width, const std::byte *from,
                 const std::vector<int64_t> &fromStrides, std::byte *to,
                 const std::vector<int64_t> &toStrides);

} // namespace weft

#endif // WEFT_SUPPORT_STRIDED_H
