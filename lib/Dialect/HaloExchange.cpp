#include "weft/Dialect/HaloExchange.h"

namespace weft::ir {

Expr HaloExchange::receive(Expr value,
                           const std::vector<int64_t> &sources) const {
  if (fanOut(sources) == 0)
    return value;
  AxisNames names = describe(axes, mesh);
  return b.make<PermuteOp>(value.getType(), value, names, names,
                           b.getDenseI64ArrayAttr(sources));
}

Expr HaloExchange::gather(Expr shard, int64_t dim) const {
  if (axes.empty())
    return shard;
  Shape joined = shard.shape().with(dim, shard.shape()[dim] * count());
  return b.make<AllGatherOp>(b.typeFor(shard.dtype(), joined), shard,
                             describe(axes, mesh), dim);
}

Expr HaloExchange::isInside(const Shape &shape, int64_t dim, int64_t size,
                            const Window &window) const {
  Expr start =
      position().to(DType::I64) * double(window.step) + double(window.offset);
  Expr index = b.iota(DType::I64, shape, dim) + start.broadcast(shape);
  Expr isBelow = index.compare(Predicate::LT, index.filled(double(size)));
  if (window.offset >= 0 && window.step >= 0)
    return isBelow;
  return isBelow.apply<AndOp>(index.compare(Predicate::GE, index.filled(0)));
}

Expr HaloExchange::isReal(const Shape &shape, int64_t dim, int64_t size) const {
  return isInside(shape, dim, size, {0, shape[dim], shape[dim]});
}

Expr HaloExchange::fetch(Expr shard, int64_t dim, int64_t size,
                         const Window &window, Expr otherwise) const {
  Shape shape = shard.shape().with(dim, window.width);
  int64_t length = shard.shape()[dim];
  Expr result;
  // Adds a `part` that starts at the global index `firstAt(position)`.
  auto add = [&](Expr part, llvm::function_ref<int64_t(int64_t)> firstAt) {
    std::vector<int64_t> starts(count());
    for (auto [p, start] : llvm::enumerate(starts))
      start = std::clamp(window.startAt(int64_t(p)) - firstAt(int64_t(p)),
                         -window.width, part.shape()[dim]);
    Expr start = llvm::all_equal(starts)
                     ? b.constant({DType::I32}, double(starts[0]))
                     : b.indices(starts).sliceAt(0, position(), 1).reshape({});
    Expr placed = part.sliceAt(dim, start, window.width);
    result = result ? b.constant({DType::Bool, part.shape()}, 1)
                          .sliceAt(dim, start, window.width)
                          .select(placed, result)
                    : placed;
  };
  // A window that spans most of many shards takes one collective for them all.
  if (count() > 4 && size > 0 && length * count() <= 2 * window.width)
    add(gather(shard, dim), [](int64_t) { return 0; });
  else
    for (const Transfer &transfer :
         planWindows({size, length, count()}, window))
      add(receive(shard.slice(dim, transfer.start, transfer.length),
                  transfer.sources),
          [&](int64_t p) {
            return transfer.sources[p] * length + transfer.start;
          });
  if (!result)
    return otherwise ? otherwise : b.constant({shard.dtype(), shape}, 0);
  return otherwise
             ? isInside(shape, dim, size, window).select(result, otherwise)
             : result;
}

Expr HaloExchange::realign(Expr shard, int64_t dim, int64_t size,
                           int64_t length) const {
  int64_t before = shard.shape()[dim];
  if (before != length && !axes.empty())
    return fetch(shard, dim, size, {0, length, length});
  return before < length ? shard.padTo(dim, length)
                         : shard.slice(dim, 0, length);
}

} // namespace weft::ir
