// Tiles in shared memory, and the warp-wide instructions that work on them.
//
// A warp's 16x8 piece of a product is four sums in each lane:
//
//   sums[i] is row lane / 4 + 8 * (i / 2), column 2 * (lane % 4) + i % 2

#ifndef WEFT_CODEGEN_GPU_KERNELS_TENSORCORE_CUH
#define WEFT_CODEGEN_GPU_KERNELS_TENSORCORE_CUH

#include "Config.h"

inline u32 rowOfSum(int i) { return lane() / 4 + 8 * (i / 2); }
inline u32 columnOfSum(int i) { return 2 * (lane() % 4) + i % 2; }

inline u32 sharedAddress(u32 offset) {
  return u32(__cvta_generic_to_shared(sharedMemory)) + offset;
}

/// Starts to copy 16 bytes, or to write zeros without touching `from`.
inline void copyAsync(u32 offset, const void *from, bool isReal) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   sharedAddress(offset)),
               "l"(__cvta_generic_to_global(from)), "r"(isReal ? 16 : 0)
               : "memory");
}

inline void copyWordAsync(u32 offset, const void *from, bool isReal) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(
                   sharedAddress(offset)),
               "l"(__cvta_generic_to_global(from)), "r"(isReal ? 4 : 0)
               : "memory");
}

inline void commitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Until the whole block sees all but the last `Pending` commits.
template <int Pending>
void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  __syncthreads();
}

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
  template <bool IsAligned = true>
  void fill(const Operand *from, i64 pitch, i64 rows, i64 columns) const {
    UNROLL for (u32 first = 0; first < Rows * Chunks; first += Threads) {
      u32 row = first / Chunks + threadIdx.x / Chunks,
          chunk = threadIdx.x % Chunks;
      if (first + Threads > Rows * Chunks && row >= Rows)
        return;
      const Operand *source = from + row * pitch + chunk * 8;
      if constexpr (IsAligned) {
        copyAsync(offsetOf(row, chunk), source,
                  row < rows && chunk * 8 < columns);
      } else {
        u32 words[4] = {};
        UNROLL for (int i = 0; i < 8;
                    ++i) if (row < rows && chunk * 8 + i < columns)
            words[i / 2] |= u32(source[i].bits) << i % 2 * 16;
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

#endif // WEFT_CODEGEN_GPU_KERNELS_TENSORCORE_CUH
