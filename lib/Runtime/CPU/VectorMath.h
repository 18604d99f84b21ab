// Vector routines for tiles that are already in cache.

#ifndef WEFT_RUNTIME_CPU_VECTORMATH_H
#define WEFT_RUNTIME_CPU_VECTORMATH_H

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

// Code between these is compiled for the instruction set of a caller marked
// gnu::flatten. Clang's flatten alone reaches only one call deep.
#ifdef __clang__
#define WEFT_PRAGMA(...) _Pragma(#__VA_ARGS__)
#define WEFT_BEGIN_INLINED                                                     \
  WEFT_PRAGMA(clang attribute push(__attribute__((always_inline)),             \
                                   apply_to = function))
#define WEFT_END_INLINED _Pragma("clang attribute pop")
#else
#define WEFT_BEGIN_INLINED
#define WEFT_END_INLINED
#endif

namespace weft::cpu {

WEFT_BEGIN_INLINED

/// Vectors pass by reference, since how they pass by value depends on the
/// instruction set of the caller.
template <class T, int Bytes>
struct VectorMath {
  using Vector [[gnu::vector_size(Bytes), gnu::may_alias]] = T;
  static constexpr int Lanes = Bytes / sizeof(T);

  struct Strided {
    const T *data;
    int64_t row, column;
  };

  /// c[m, n] = a[m, k] b[k, n], added to c if `accumulate`. `m` is a multiple
  /// of 4; rows of b and c are aligned, whole vectors.
  static void multiply(Strided a, const T *b, int64_t bRow, T *c, int64_t cRow,
                       int64_t m, int64_t n, int64_t k, bool accumulate) {
    int64_t j = 0;
    auto sweep = [&]<int Width>(std::integral_constant<int, Width>) {
      for (; j + int64_t(Width) * Lanes <= n; j += int64_t(Width) * Lanes)
        for (int64_t i = 0; i < m; i += 4)
          tile<Width>({a.data + i * a.row, a.row, a.column}, b + j, bRow,
                      c + i * cRow + j, cRow, k, accumulate);
    };
    // Only AVX-512 has the registers for sixteen sums.
    if constexpr (Bytes == 64)
      sweep(std::integral_constant<int, 4>());
    sweep(std::integral_constant<int, 2>());
    sweep(std::integral_constant<int, 1>());
  }

  static T sum(const Vector &vector) {
    T total = 0;
    for (int lane = 0; lane < Lanes; ++lane)
      total += vector[lane];
    return total;
  }

  static T max(const Vector *vectors, int64_t count) {
    Vector largest = vectors[0];
    for (int64_t i = 1; i < count; ++i)
      largest = vectors[i] > largest ? vectors[i] : largest;
    T result = largest[0];
    for (int lane = 1; lane < Lanes; ++lane)
      result = largest[lane] > result ? largest[lane] : result;
    return result;
  }

  /// In place, for arguments below 88. As e^x = 2^n e^r with |r| <= ln(2) / 2,
  /// where the series to r^7 is exact to a float's precision.
  static void exp(Vector &x) {
    if constexpr (std::is_same_v<T, double>) {
      for (int lane = 0; lane < Lanes; ++lane)
        x[lane] = std::exp(x[lane]);
    } else {
      using Bits [[gnu::vector_size(Bytes)]] = std::make_unsigned_t<
          std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>;
      // Adding this rounds to an integer, and leaves it in the low bits.
      constexpr float Rounder = 0x1.8p23f;
      constexpr float Ln2High = 0x1.62e4p-1f, Ln2Low = 0x1.7f7d1cp-20f;
      Vector shifted = x * 0x1.715476p0f + Rounder;
      Vector n = shifted - Rounder;
      Vector r = x - n * Ln2High - n * Ln2Low;
      Vector series = r * (1.f / 5040) + 1.f / 720;
      for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f})
        series = series * r + term;
      auto power = (Vector)(((Bits)shifted + 127) << 23);
      x = x < -87.f ? Vector{} : series * power;
    }
  }

private:
  template <int Width>
  static void tile(Strided a, const T *b, int64_t bRow, T *c, int64_t cRow,
                   int64_t k, bool accumulate) {
    Vector sums[4][Width] = {};
    for (int64_t p = 0; p < k; ++p) {
      const auto *row = reinterpret_cast<const Vector *>(b + p * bRow);
      for (int i = 0; i < 4; ++i)
        for (int j = 0; j < Width; ++j)
          sums[i][j] += a.data[i * a.row + p * a.column] * row[j];
    }
    for (int i = 0; i < 4; ++i) {
      auto *row = reinterpret_cast<Vector *>(c + i * cRow);
      for (int j = 0; j < Width; ++j)
        row[j] = accumulate ? row[j] + sums[i][j] : sums[i][j];
    }
  }
};

WEFT_END_INLINED

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_VECTORMATH_H
