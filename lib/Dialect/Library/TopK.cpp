// weft.top_k: the indices of the `count` largest elements along the last
// dimension, largest first. Ties keep their order.

#include "LibraryEntries.h"

namespace weft::ir {
namespace {

class TopK final : public LibraryOp {
  std::string rule(const Options &) const override { return "... n -> ... _"; }

  absl::StatusOr<std::vector<TensorType>>
  infer(ArrayRef<TensorType> operands, const Options &options) const override {
    const Shape &shape = operands[0].shape;
    int64_t count = options["count"];
    if (shape[-1] > INT32_MAX)
      return invalidArgument("cannot sort 2^31 elements or more");
    if (count < 0 || count > shape[-1])
      return invalidArgument("cannot take ", count, " of ", shape[-1],
                             " elements");
    return std::vector{
        TensorType{DType::I32, shape.with(shape.rank() - 1, count)}};
  }

  Values define(Builder &b, ValueRange operands,
                const Options &options) const override {
    Shape shape = shapeOf(operands[0]);
    if (options["count"] == 0)
      return {b.constant({DType::I32, shape.with(shape.rank() - 1, 0)}, 0)};
    return {b.make<ArgsortOp>(b.typeFor(DType::I32, shape), operands[0],
                              /*descending=*/true)
                .slice(shape.rank() - 1, 0, options["count"])};
  }

  Work work(CompositeOp op) const override {
    return {.bytes = bytesUsedBy(op)};
  }
  SumOrder sumOrder() const override { return SumOrder::None; }

  /// A GPU picks the elements one by one, so for many it sorts.
  bool hasKernel(CompositeOp op, bool isGpu) const override {
    constexpr int64_t MaxPicks = 64;
    return !isGpu || shapeOf(op.getResult(0))[-1] <= MaxPicks;
  }
};

} // namespace

const LibraryOp &getTopK() {
  static const TopK Op;
  return Op;
}

} // namespace weft::ir
