// weft.prefix_sum: each element plus all those before it along the last
// dimension, or after it if `reverse` is 1.

#include "LibraryEntries.h"
#include "weft/Dialect/HaloExchange.h"

namespace weft::ir {
namespace {

class PrefixSum final : public LibraryOp {
  std::string rule(const Options &) const override { return "... n -> ... n"; }

  absl::StatusOr<std::vector<TensorType>>
  infer(ArrayRef<TensorType> operands, const Options &) const override {
    if (byteWidth(operands[0].dtype) < 4)
      return invalidArgument("expected numbers of at least 32 bits, but found ",
                             toString(operands[0]));
    return operands.vec();
  }

  /// The Hillis-Steele scan, in which each pass doubles the reach of the sums.
  Values define(Builder &b, ValueRange operands,
                const Options &options) const override {
    Expr sums = b(operands[0]);
    int64_t rank = sums.shape().rank(), length = sums.shape()[-1];
    bool reverse = options["reverse"] == 1;
    for (int64_t reach = 1; reach < length; reach *= 2) {
      Dims start(rank, 0);
      start.back() = reverse ? 0 : reach;
      Expr kept = sums.slice(rank - 1, reverse ? reach : 0, length - reach);
      sums = sums + b.make<PadOp>(sums.getType(), kept,
                                  b.constant({sums.dtype()}, 0), start,
                                  Dims(rank, 1));
    }
    return {sums};
  }

  Work work(CompositeOp op) const override {
    return {.bytes = bytesUsedBy(op)};
  }
  SumOrder sumOrder() const override { return SumOrder::Fixed; }

  /// The definition of a very short one fuses with its neighbours.
  bool hasKernel(CompositeOp op, bool) const override {
    return shapeOf(op.getOperand(0))[-1] > 2;
  }

  static bool isReversed(CompositeOp op) {
    return Options(op.getOptionsAttr())["reverse"] == 1;
  }

  static Expr build(Builder &b, Value terms, bool reverse) {
    return *buildLibraryOp(b, "weft.prefix_sum", terms, {{"reverse", reverse}});
  }

  bool backward(CompositeOp op, Backward &b) const override {
    b.add(op.getOperand(0), [&] {
      return build(b, b.cotangent(op.getResult(0)), !isReversed(op));
    });
    return true;
  }

  bool isLinear() const override { return true; }

  StringRef shiftedWord() const override { return "n"; }

  /// Each device sums its own shard, and adds the totals of those before it.
  Values localize(CompositeOp op, const Locality &where) const override {
    int factor = where.rule.operands[0].back()[0];
    Builder b(op);
    HaloExchange devices(b, where.mesh, where.axes[factor]);
    Expr terms = b(op.getOperand(0));
    Shape shape = terms.shape();
    int64_t last = shape.rank() - 1, length = where.rule.factors[factor].size;
    bool reverse = isReversed(op);
    if (length % devices.count() != 0)
      terms =
          devices.isReal(shape, last, length).select(terms, terms.filled(0));

    Expr sums = build(b, terms, reverse);
    Expr totals = devices.gather(
        sums.slice(last, reverse ? 0 : shape[last] - 1, 1), last);
    Expr isEarlier = b.iota(DType::I32, totals.shape(), last)
                         .compare(reverse ? Predicate::GT : Predicate::LT,
                                  devices.position().broadcast(totals.shape()));
    return {sums + isEarlier.select(totals, totals.filled(0))
                       .reduce(Combiner::Sum, last)
                       .broadcast(shape, otherDims(shape.rank(), last))};
  }
};

} // namespace

const LibraryOp &getPrefixSum() {
  static const PrefixSum Op;
  return Op;
}

} // namespace weft::ir
