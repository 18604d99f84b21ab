// Tiles of bf16 or f16 in shared memory, and the warp-wide instructions that
// load and multiply them.

#ifndef WEFT_CODEGEN_GPU_KERNELS_HALFTILES_CUH
#define WEFT_CODEGEN_GPU_KERNELS_HALFTILES_CUH

#include "TensorCore.cuh"

/// 16x16 operands, as four 8x8 matrices.
using Fragment = u32[4];

#define WEFT_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"        \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

inline void multiplyAdd(f32 (&sums)[4], const Fragment &a, u32 b0, u32 b1) {
  if constexpr (Operand::IsIeee)
    WEFT_MMA("f16");
  else
    WEFT_MMA("bf16");
}

/// Adds a 16x16 product to the pieces `2 * n` and `2 * n + 1` of a row of them.
template <int Pieces>
void multiplyAdd(f32 (&sums)[Pieces][4], int n, const Fragment &a,
                 const Fragment &b) {
  multiplyAdd(sums[2 * n], a, b[0], b[1]);
  multiplyAdd(sums[2 * n + 1], a, b[2], b[3]);
}

/// Rows of 16-byte chunks. A chunk's place in its row is XORed with the row's
/// number, so that one chunk of eight rows lies in eight different banks.
template <int Rows, int Columns>
struct Tile {
  static constexpr u32 Chunks = Columns / 8, Bytes = Rows * Columns * 2;
  u32 start;

  u32 offsetOf(u32 row, u32 chunk) const {
    u32 twist = Chunks >= 8 ? row % 8 : row / (8 / Chunks) % Chunks;
    return start + (row * Chunks + (chunk ^ twist)) * 16;
  }

  /// The whole block calls it. What lies past `rows` and `columns` becomes
  /// zero.
  void fill(const Operand *from, i64 pitch, i64 rows, i64 columns) const {
    gather<true>([=](u32 row, u32 column) {
      return Source<Operand>{from + row * pitch + column,
                             row < rows && column < columns};
    });
  }

  /// The same, where `sourceOf(row, column)` gives each element. If they are
  /// aligned, the first of a run of 8 stands for all.
  template <bool IsAligned, class SourceOf>
  void gather(SourceOf sourceOf) const {
    UNROLL for (u32 first = 0; first < Rows * Chunks; first += Threads) {
      u32 row = first / Chunks + threadIdx.x / Chunks,
          chunk = threadIdx.x % Chunks;
      if (first + Threads > Rows * Chunks && row >= Rows)
        return;
      auto source = sourceOf(row, chunk * 8);
      if constexpr (IsAligned && sizeof *source.at == 2) {
        copyAsync(offsetOf(row, chunk), source.at, source.isReal);
      } else {
        u32 words[4] = {};
        if constexpr (IsAligned) {
          if (source.isReal) {
            auto run = load<8>(source.at);
            UNROLL for (int i = 0; i < 8; ++i) words[i / 2] |= bitsOf(run.at[i])
                                                               << i % 2 * 16;
          }
        } else {
          UNROLL for (int i = 0; i < 8;
                      ++i) if (auto one = sourceOf(row, chunk * 8 + i);
                               one.isReal) words[i / 2] |= bitsOf(*one.at)
                                                           << i % 2 * 16;
        }
        *sharedAt<uint4>(offsetOf(row, chunk)) = {words[0], words[1], words[2],
                                                  words[3]};
      }
    }
  }

  /// The left operand at row `m` and depth `k` of its product. The tile's rows
  /// run along m, unless it `IsTransposed`.
  template <bool IsTransposed = false>
  void loadLeft(Fragment &to, u32 m, u32 k) const {
    if constexpr (IsTransposed)
      loadMatrices<true>(to, across(k, m));
    else
      loadMatrices<false>(to, down(m, k));
  }

  /// The right operand. The tile's rows run along n, unless it `IsTransposed`.
  template <bool IsTransposed = false>
  void loadRight(Fragment &to, u32 n, u32 k) const {
    if constexpr (IsTransposed)
      loadMatrices<true>(to, down(k, n));
    else
      loadMatrices<false>(to, across(n, k));
  }

private:
  /// An 8-bit float becomes a bf16.
  template <class T>
  static u32 bitsOf(T element) {
    if constexpr (sizeof(T) == 2)
      return element.bits;
    else
      return bitCast<u32>(f32(element)) >> 16;
  }

  /// This lane's row of the four matrices at a corner, if the second of them
  /// lies below the first, or beside it.
  u32 down(u32 row, u32 column) const {
    return offsetOf(lane() % 16, column / 8 + lane() / 16) + row * Chunks * 16;
  }
  u32 across(u32 row, u32 column) const {
    return offsetOf(lane() / 16 * 8 + lane() % 8, column / 8 + lane() / 8 % 2) +
           row * Chunks * 16;
  }

#define WEFT_LDMATRIX(how)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how                             \
               ".shared.b16 {%0, %1, %2, %3}, [%4];"                           \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])            \
               : "r"(sharedAddress(offset))                                    \
               : "memory")

  template <bool IsTransposed>
  static void loadMatrices(Fragment &to, u32 offset) {
    if constexpr (IsTransposed)
      WEFT_LDMATRIX(".trans");
    else
      WEFT_LDMATRIX("");
  }
};

#endif // WEFT_CODEGEN_GPU_KERNELS_HALFTILES_CUH
