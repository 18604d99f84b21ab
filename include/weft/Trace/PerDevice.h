// Code that is written for one device of the mesh, with explicit collectives.

#ifndef WEFT_TRACE_PERDEVICE_H
#define WEFT_TRACE_PERDEVICE_H

#include "weft/Trace/Transforms.h"

namespace weft {

struct ShardMapOptions {
  /// The mesh axes that the function is written for; by default all but the
  /// pipeline's. Weft still partitions its values over the others.
  std::vector<std::string> axes;
  /// As in JitOptions. A tensor that no pattern matches is the same on every
  /// device, and so is all that the function captures.
  std::vector<std::string> names;
  std::vector<PathRule> shardings;
};

namespace detail {
/// `arguments` become one device's, and the body's leaves then the whole
/// results.
void traceShardMap(const ShardMapOptions &options, size_t argumentCount,
                   const FlatTree &arguments, const Region &body, Site site);
} // namespace detail

/// `fn`, run on each device's shards of its arguments. The devices' results are
/// the shards of the whole results.
///
/// Weft knows which values differ between devices. It refuses a result that
/// does along an axis that it is not split over, and a collective under a
/// branch or loop whose condition does. A gradient by a value that devices
/// share is the sum of theirs, whether it is taken inside or outside.
template <class Fn>
auto shardMap(Fn fn, ShardMapOptions options, Site site = {}) {
  return detail::withSignatureOf<Fn>([=](const auto &...args) {
    std::tuple<std::decay_t<decltype(args)>...> shards(args...);
    detail::FlatTree arguments;
    size_t count = 0;
    std::apply(
        [&](const auto &...each) {
          (arguments.add(each, detail::argumentName(options.names, count++)),
           ...);
        },
        shards);
    std::optional<decltype(fn(args...))> result;
    detail::traceShardMap(
        options, count, arguments,
        [&] {
          return detail::FlatTree(
              result.emplace(std::apply(fn, std::as_const(shards))), "result");
        },
        site);
    return *std::move(result);
  });
}

// These are for the function of a shardMap. They work among the devices that
// differ only along the given axes, of which the first is major.

/// How many those are; 1 after an error.
int64_t axisSize(const AxisNames &axes, Site site = {});
/// This device's position among them, as an i32.
Tensor axisIndex(const AxisNames &axes, Site site = {});

/// `x`, as a value that may differ between the devices. A gradient by it is
/// each device's own, and is not summed.
Tensor ownCopy(const Tensor &x, const AxisNames &axes, Site site = {});

Tensor allReduce(const Tensor &x, const AxisNames &axes,
                 Combiner combiner = Combiner::Sum, Site site = {});
/// Joins the devices' tensors along `dim`.
Tensor allGather(const Tensor &x, const AxisNames &axes, int64_t dim,
                 Site site = {});
/// This device's part, along `dim`, of the sum.
Tensor reduceScatter(const Tensor &x, const AxisNames &axes, int64_t dim,
                     Site site = {});
/// Sends part i of `splitDim` to position i, and joins what arrives along
/// `joinDim`.
Tensor allToAll(const Tensor &x, const std::string &axis, int64_t splitDim,
                int64_t joinDim, Site site = {});
/// Position i gets the `x` of position `sources[i]`. Each is listed once.
Tensor permute(const Tensor &x, const std::string &axis,
               const std::vector<int64_t> &sources, Site site = {});
/// Sends `x` on by `distance` positions, in a ring.
Tensor passOn(const Tensor &x, const std::string &axis, int64_t distance = 1,
              Site site = {});

} // namespace weft

#endif // WEFT_TRACE_PERDEVICE_H
