#include "Matmul.h"

#include <algorithm>
#include <unistd.h>

namespace weft::cpu {

/// The rest is for the next strip, the left operand and the result.
static int64_t quarterOfL2() {
  static const int64_t Bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return Bytes / 4;
}

Matmul::Matmul(const Step &whole, KernelFunction kernel, int threads)
    : step(std::get<MatmulStep>(whole.work)), stripBytes(quarterOfL2()),
      productSlot(int(whole.operands.size())),
      storesProduct(whole.results[0].bytes > 0), sumsPitch(step.result.row),
      kernel(kernel), batches(Shape(step.batch).elements()) {
  int64_t elements = batches * step.m * step.n;
  for (int slot = 2; kernel && slot < productSlot + std::ssize(whole.results);
       ++slot)
    if (int64_t bytes = (slot < productSlot ? whole.operands[slot]
                                            : whole.results[slot - productSlot])
                            .bytes;
        slot != productSlot && bytes % elements == 0)
      streams.emplace_back(slot, bytes / elements);

  // Pieces side by side all read the left, and those above each other all pack
  // the right.
  int64_t left = step.m * (step.lhs.column != 1 ? 2 : 1),
          right = step.n * (step.rhs.isWide ? 4 : 2);
  int64_t wanted = batches >= threads ? 1 : threads;
  for (int64_t factor = 2; wanted > 1; ++factor)
    for (; wanted % factor == 0; wanted /= factor)
      (left / rows >= right / columns ||
               step.n / columns <= MatmulStep::EpilogueColumns
           ? rows
           : columns) *= factor;
  // A thread's scratch may have to hold a whole piece.
  constexpr int64_t MaxHeight = 2048, MaxWidth = 4096;
  if (!storesProduct) {
    rows *= (step.m - 1) / (rows * MaxHeight) + 1;
    columns *= (step.n - 1) / (columns * MaxWidth) + 1;
  }
  auto sideOf = [](int64_t size, int64_t parts, int64_t unit) {
    return std::min(size, ((size - 1) / parts / unit + 1) * unit);
  };
  height = sideOf(step.m, rows, 2);
  width = sideOf(step.n, columns, MatmulStep::EpilogueColumns);
  rows = (step.m - 1) / height + 1;
  columns = (step.n - 1) / width + 1;
  if (!storesProduct && sumsPitch > MaxWidth)
    sumsPitch = width;
}

Matmul::Sums Matmul::sumsOf(const Task &task, const Piece &piece,
                            std::byte *scratch) const {
  return {storesProduct ? task.buffer<float>(productSlot) + piece.result
                        : reinterpret_cast<float *>(scratch),
          sumsPitch};
}

Matmul::Piece Matmul::pieceOf(const Task &task) const {
  int64_t i = task.piece / columns % rows * height,
          j = task.piece % columns * width;
  auto offsetOf = [&](const MatmulStep::Strides &strides, int64_t row,
                      int64_t column) {
    int64_t offset = row * strides.row + column * strides.column,
            rest = task.piece / (rows * columns);
    for (size_t d = step.batch.size(); d-- > 0; rest /= step.batch[d])
      offset += rest % step.batch[d] * strides.batch[d];
    return offset;
  };
  return {offsetOf(step.lhs, i, 0), offsetOf(step.rhs, 0, j),
          offsetOf(step.result, i, j), std::min(height, step.m - i),
          std::min(width, step.n - j)};
}

std::array<std::pair<int64_t, int64_t>, 4> Matmul::sizes() const {
  int64_t m = step.m - (rows - 1) * height, n = step.n - (columns - 1) * width;
  return {{{height, width}, {m, width}, {height, n}, {m, n}}};
}

Matmul::Epilogue::Epilogue(const Matmul &matmul, const Task &task)
    : matmul(matmul),
      buffers(task.buffersOf(task.device), task.buffersOf(task.device + 1)) {}

/// The kernel finds the product's elements as if it were whole, so it takes
/// several rows at once only if they lie so.
void Matmul::Epilogue::run(Sums sums, int64_t position, int64_t rows,
                           int64_t columns) {
  const MatmulStep &step = matmul.step;
  int64_t allRows = matmul.batches * step.m, row = position / step.n,
          first = position - row * step.n,
          together = step.result.row == step.n && sums.row == step.n ? rows : 1;
  for (int64_t j = first; j < first + columns; j += MatmulStep::EpilogueColumns)
    for (int64_t i = 0; i < rows; i += together) {
      int64_t unit = j / MatmulStep::EpilogueColumns * allRows + row +
                     (i == 0 ? 0 : i * step.result.row / step.n);
      buffers[matmul.productSlot] =
          sums.data + i * (sums.row - step.result.row) - position;
      matmul.kernel(buffers.data(), unit, unit + together);
    }
}

} // namespace weft::cpu
