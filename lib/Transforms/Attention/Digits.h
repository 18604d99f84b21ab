// Where each element of a value lies in attention's tensors, whatever its
// shape.
//
// An element's row-major position is a number, and each of its digits is a part
// of one of attention's indices. Scores of the shape [2 * 3, 5, 5], with 2
// examples and 3 heads, have the digits
//
//   batch 2, key head 3, query 5, key 5
//
// A reshape keeps the digits, a transpose reorders them, and a broadcast adds
// some.

#ifndef WEFT_TRANSFORMS_ATTENTION_DIGITS_H
#define WEFT_TRANSFORMS_ATTENTION_DIGITS_H

#include "weft/Dialect/Builder.h"

namespace weft::ir::spelled {

/// The heads of one group share a key head.
enum class Index : uint8_t { Batch, KeyHead, Group, Query, Key, Depth };

/// It is `index / stride % size`.
struct Digit {
  Index index;
  int64_t stride, size;

  bool operator==(const Digit &) const = default;
};

/// Major first. None has size 1, and neighbours that can merge have.
using Digits = SmallVector<Digit, 4>;

Digits join(ArrayRef<Digits> parts);
/// Nothing if a dimension ends within a digit that it does not divide.
std::optional<SmallVector<Digits>> byDimension(const Digits &digits,
                                               const Shape &shape);
/// How many values of the index the digits tell apart.
int64_t extentOf(const Digits &digits, Index index);

struct Sizes {
  int64_t &operator[](Index index) { return all[size_t(index)]; }
  int64_t operator[](Index index) const { return all[size_t(index)]; }
  /// Those of a tensor with these indices.
  Digits digitsOf(ArrayRef<Index> indices) const;

  std::array<int64_t, 6> all = {1, 1, 1, 1, 1, 1};
};

struct View {
  Value value;
  Digits digits;

  bool has(Index index) const { return extentOf(digits, index) > 1; }
  bool operator==(const View &) const = default;
};

enum class Roundings : bool { Keep, Drop };
/// What the view was reshaped, transposed, broadcast or widened from.
View sourceOf(View view, Roundings roundings = Roundings::Keep);
/// The same for an operand of the view's elementwise op.
View operandOf(const View &view, unsigned operand);

/// The view's elements in the order of `digits`, which may repeat them.
Expr arrange(Builder &b, const View &view, const Digits &digits,
             const Shape &shape);

/// The one number in all elements, if it follows from constants.
std::optional<double> scalarOf(Value value);

} // namespace weft::ir::spelled

#endif // WEFT_TRANSFORMS_ATTENTION_DIGITS_H
