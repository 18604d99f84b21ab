#include "weft/Support/Strided.h"

#include <cstring>

namespace weft {

/// A constant size turns each memcpy into one move.
template <size_t Bytes>
static void copyRuns(int64_t count, size_t bytes, const std::byte *from,
                     int64_t fromStep, std::byte *to, int64_t toStep) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * toStep, from + i * fromStep, Bytes ? Bytes : bytes);
}

void copyStrided(const Shape &shape, int64_t width, const std::byte *from,
                 const std::vector<int64_t> &fromStrides, std::byte *to,
                 const std::vector<int64_t> &toStrides) {
  if (shape.elements() == 0)
    return;
  // The last dimensions that are dense on both sides form one run.
  int64_t run = 1;
  int inner = shape.rank() - 1;
  for (; inner >= 0 && (shape[inner] == 1 ||
                        (fromStrides[inner] == run && toStrides[inner] == run));
       --inner)
    run *= shape[inner];
  int64_t bytes = run * width;
  if (inner < 0)
    return void(std::memcpy(to, from, bytes));

  auto *copy = bytes == 4   ? copyRuns<4>
               : bytes == 2 ? copyRuns<2>
                            : copyRuns<0>;
  for (int64_t row = 0, rows = shape.elements() / run / shape[inner];
       row < rows; ++row) {
    int64_t source = 0, target = 0, rest = row;
    for (int d = inner - 1; d >= 0; rest /= shape[d--]) {
      source += rest % shape[d] * fromStrides[d];
      target += rest % shape[d] * toStrides[d];
    }
    copy(shape[inner], bytes, from + source * width, fromStrides[inner] * width,
         to + target * width, toStrides[inner] * width);
  }
}

} // namespace weft
