// Builds weft ops as expressions: `d * (1 - y * y)`.

#ifndef WEFT_DIALECT_BUILDER_H
#define WEFT_DIALECT_BUILDER_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

class Expr;

class Builder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, with its location.
  explicit Builder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Expr operator()(Value value);
  template <class Op, class... Args>
  Expr make(Args &&...args);

  mlir::RankedTensorType typeFor(DType dtype, const Shape &shape) {
    return toMLIR(getContext(), {dtype, shape});
  }
  Expr constant(const TensorType &type, double value);
  Expr identity(const TensorType &type, Combiner combiner);
  Expr iota(DType dtype, const Shape &shape, int64_t dim);
  /// A constant vector of i32s.
  Expr indices(ArrayRef<int64_t> values);
  /// The labels must fit the operands.
  Expr dot(const DotLabels &labels, Value lhs, Value rhs);
  /// Each element's row-major position, as an i64.
  Expr linearIndex(const Shape &shape);
  /// The global index, as an i32 scalar, at which this device's shard starts
  /// when shards of `size` elements lie along `axes`.
  Expr shardStart(const Mesh &mesh, const Axes &axes, int64_t size);
};

/// A value, and the builder that ops on it go to. An op that would change
/// nothing is left out.
class Expr : public Value {
public:
  Expr() = default;
  Expr(Builder &builder, Value value) : Value(value), builder(&builder) {}

  Shape shape() const { return shapeOf(*this); }
  DType dtype() const { return dtypeOf(*this); }

  /// A constant of the same type.
  Expr filled(double value) const;
  template <class Op, class... Args>
  Expr apply(const Args &...more) const {
    return builder->make<Op>(Value(*this), more...);
  }
  Expr compare(Predicate predicate, Value other) const;
  Expr equals(Value other) const { return compare(Predicate::EQ, other); }
  /// One step of a reduction.
  Expr combine(Combiner combiner, Value other) const;
  /// For bools.
  Expr select(Value onTrue, Value onFalse) const;

  Expr to(DType dtype) const;
  /// In the dtype in which it would be summed.
  Expr wide() const { return to(accumulatorOf(dtype())); }
  Expr reshape(const Shape &shape) const;
  Expr broadcast(const Shape &shape, ArrayRef<int64_t> dims = {}) const;
  Expr transpose(ArrayRef<int64_t> dims) const;
  /// Moves the dimension `from` to `to`.
  Expr move(int64_t from, int64_t to) const;
  Expr reduce(Combiner combiner, ArrayRef<int64_t> dims) const;
  Expr slice(const Shape &shape, ArrayRef<int64_t> start,
             ArrayRef<int64_t> stride) const;
  Expr slice(int64_t dim, int64_t start, int64_t size) const;
  /// From an i32 scalar on, with zeros where that is out of range.
  Expr sliceAt(int64_t dim, Value start, int64_t size) const;
  /// Lengthens `dim` to `size` at its high end, with the combiner's identity.
  Expr padTo(int64_t dim, int64_t size,
             Combiner combiner = Combiner::Sum) const;

private:
  Builder *builder = nullptr;
};

inline Expr Builder::operator()(Value value) { return {*this, value}; }

template <class Op, class... Args>
Expr Builder::make(Args &&...args) {
  return {*this, Op::create(*this, std::forward<Args>(args)...)->getResult(0)};
}

#define WEFT_DEFINE_OPERATOR(symbol, Op)                                       \
  inline Expr operator symbol(Expr a, Expr b) {                                \
    return a.apply<Op>(Value(b));                                              \
  }                                                                            \
  inline Expr operator symbol(Expr a, double b) {                              \
    return a symbol a.filled(b);                                               \
  }                                                                            \
  inline Expr operator symbol(double a, Expr b) { return b.filled(a) symbol b; }
WEFT_DEFINE_OPERATOR(+, AddOp)
WEFT_DEFINE_OPERATOR(-, SubOp)
WEFT_DEFINE_OPERATOR(*, MulOp)
WEFT_DEFINE_OPERATOR(/, DivOp)
#undef WEFT_DEFINE_OPERATOR

inline Expr operator-(Expr a) { return a.apply<NegOp>(); }

/// Whether `value` is a constant with `number` in every element.
bool isSplatOf(Value value, double number);

} // namespace weft::ir

#endif // WEFT_DIALECT_BUILDER_H
