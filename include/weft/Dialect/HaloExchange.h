// Builds a device's part in moving elements along a split dimension.

#ifndef WEFT_DIALECT_HALOEXCHANGE_H
#define WEFT_DIALECT_HALOEXCHANGE_H

#include "weft/Dialect/Builder.h"
#include "weft/Sharding/HaloPlan.h"

namespace weft::ir {

/// The devices that share a dimension out.
class HaloExchange {
public:
  HaloExchange(Builder &b, const Mesh &mesh, Axes axes)
      : b(b), mesh(mesh), axes(std::move(axes)) {}

  int64_t count() const { return sizeOf(axes); }
  /// This device's place among them, as an i32 scalar.
  Expr position() const { return b.shardStart(mesh, axes, 1); }

  /// What the device at `sources[position]` has for `value`.
  Expr receive(Expr value, const std::vector<int64_t> &sources) const;
  Expr gather(Expr shard, int64_t dim) const;

  /// This device's window of a dimension of `size` elements. Where the window
  /// has none, the result is `otherwise` or, if that is null, anything.
  Expr fetch(Expr shard, int64_t dim, int64_t size, const Window &window,
             Expr otherwise = {}) const;
  /// The same elements in shards of `length`.
  Expr realign(Expr shard, int64_t dim, int64_t size, int64_t length) const;

  /// Which elements of a shard of `shape` are not padding.
  Expr isReal(const Shape &shape, int64_t dim, int64_t size) const;

private:
  /// Which elements of the window the dimension has.
  Expr isInside(const Shape &shape, int64_t dim, int64_t size,
                const Window &window) const;

  Builder &b;
  const Mesh &mesh;
  Axes axes;
};

} // namespace weft::ir

#endif // WEFT_DIALECT_HALOEXCHANGE_H
