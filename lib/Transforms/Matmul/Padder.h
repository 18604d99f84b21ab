// Carries the padding of a matmul's result through the ops that follow it, so
// that their kernels too work on whole vectors, and can work in place.
//
//   exp(slice(p))         becomes   slice(exp(p))
//   max(slice(p))                   max(select(inside, p, -inf))
//   pad(slice(p), 0)                select(inside, p, 0)
//
// Padding lies at the high end of a dimension, and may hold any value.

#ifndef WEFT_TRANSFORMS_MATMUL_PADDER_H
#define WEFT_TRANSFORMS_MATMUL_PADDER_H

#include "weft/Dialect/Builder.h"

namespace weft::ir {

/// It must be shown the ops in program order, and leaves dead ones behind.
class Padder {
public:
  /// The value in the larger `shape`, with zeros, for `user`.
  Value withZeros(Value value, const Shape &shape, Operation *user);
  /// Replaces the op's result by the start of `padded`.
  void replace(Builder &b, Operation *op, Value padded);
  /// Runs the op with the padding of an operand, if that takes no extra pass.
  void sink(Operation *op);

private:
  /// What an op's tensors would grow to.
  struct Growth {
    SmallVector<Shape, 3> operands;
    Shape result;
  };
  static std::optional<Growth> growthOf(Operation *op, Value known,
                                        const Shape &shape);
  bool hasFreeOperands(Operation *op, const Growth &growth);
  bool isFree(Value value, const Shape &shape);
  Value grow(Value value, const Shape &shape, Operation *user);
  Value rebuild(Builder &b, Operation *op, const Growth &growth);
  Value paddedAs(Value value, const Shape &shape) const;
  void addPaddedTermsFirst(AddOp op);

  /// A value, and a type with the shape that it grows to.
  using Key = std::pair<Value, Type>;
  static Key keyFor(Value value, const Shape &shape);

  /// What each of the slices that `replace` has made is taken from.
  DenseMap<Value, Value> wholeOf;
  DenseMap<Key, Value> zeroed, grown;
  DenseMap<Key, bool> free;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MATMUL_PADDER_H
