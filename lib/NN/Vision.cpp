#include "weft/NN/Vision.h"

#include "weft/Trace/Creation.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Reductions.h"

#include <numeric>

namespace weft::nn {

Conv Conv::create(const Tensor &key, int64_t in, int64_t out,
                  const Shape &window, const ConvLayerOptions &o, Site site) {
  AttributeTo caller(site);
  Conv layer{.options = o.window,
             .isTransposed = o.isTransposed,
             .spatialRank = window.rank()};
  int64_t groups = o.window.groups;
  if (window.rank() < 1 || window.rank() > 2 || groups < 1 ||
      in % groups != 0 || out % groups != 0 || !o.initializer) {
    layer.weight = Tensor::invalid(
        absl::StrCat("Conv: expected an initializer, a window of one or two "
                     "sizes, and groups that divide the ",
                     in, " and ", out, " channels, but found ",
                     toString(window), " and ", groups));
    return layer;
  }
  Shape shape = window;
  std::vector<std::string> names(window.rank());
  shape.push_back((o.isTransposed ? out : in) / groups);
  shape.push_back(o.isTransposed ? in : out);
  names.push_back(o.isTransposed ? o.outputName : o.inputName);
  names.push_back(o.isTransposed ? o.inputName : o.outputName);
  layer.weight = Tensor::abstract({o.dtype, shape});
  if (!layer.weight.ok())
    return layer;
  Fan fan{window.elements() * (in / groups),
          window.elements() * (out / groups)};
  layer.weight = o.initializer(key, shape, fan).astype(o.dtype).named(names);
  if (o.bias)
    layer.bias = zeros({out}, o.dtype).named({o.outputName});
  return layer;
}

Tensor Conv::operator()(const Tensor &x, Site site) const {
  AttributeTo caller(site);
  if (x.ok() && !isFloat(x.dtype()))
    return Tensor::invalid("Conv: expected floats, but found " +
                           toString(x.type()));
  ConvOptions wide = options;
  wide.dtype = accumulatorOf(x.dtype());
  Tensor y = (isTransposed ? convTranspose : conv)(x, weight.astype(x.dtype()),
                                                   wide, site);
  return (bias.empty() ? y : y + bias.astype(y.dtype()))
      .astype(options.dtype.value_or(x.dtype()));
}

/// `x` in at least f32, if it is a batch of floats with these channels.
static Tensor widened(const char *layer, const Tensor &x, int64_t channels) {
  if (x.ok() &&
      (!isFloat(x.dtype()) || x.rank() < 2 || x.shape()[-1] != channels))
    return Tensor::invalid(
        absl::StrCat(layer, ": expected floats of [batch, ..., ", channels,
                     "], but found ", toString(x.type())));
  return x.astype(accumulatorOf(x.dtype()));
}

static std::vector<int64_t> dimsFrom(int64_t first, int64_t end) {
  std::vector<int64_t> dims(std::max<int64_t>(end - first, 0));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

static Tensor scaled(const Tensor &x, const Tensor &scale, const Tensor &bias,
                     DType dtype) {
  return (bias.empty() ? x * scale : x * scale + bias).astype(dtype);
}

GroupNorm GroupNorm::create(int64_t channels, int64_t groups,
                            const NormOptions &options, Site site) {
  LayerNorm plain = LayerNorm::create(channels, options, site);
  return {plain.scale, plain.bias, groups, plain.epsilon};
}

Tensor GroupNorm::operator()(const Tensor &x, Site site) const {
  AttributeTo caller(site);
  int64_t channels = scale.shape()[0];
  if (!scale.ok())
    return scale;
  if (groups < 1 || channels % groups != 0)
    return Tensor::invalid(absl::StrCat("GroupNorm: ", groups,
                                        " groups do not divide ", channels,
                                        " channels"));
  Tensor wide = widened("GroupNorm", x, channels);
  if (!wide.ok())
    return wide;
  // Each channel's mean comes first, since that sum runs along memory.
  auto groupMean = [&](const Tensor &values) {
    Tensor each = mean(values, dimsFrom(1, x.rank() - 1), KeepDims::Yes),
           grouped = reshape(each, {x.shape()[0], groups, channels / groups});
    return reshape(
        broadcastTo(mean(grouped, -1, KeepDims::Yes), grouped.shape()),
        each.shape());
  };
  wide -= groupMean(wide);
  return scaled(wide, rsqrt(groupMean(square(wide)) + epsilon) * scale, bias,
                x.dtype());
}

using Statistics = BatchNorm::Statistics;

Statistics Statistics::create(int64_t channels, Site site) {
  AttributeTo caller(site);
  return {zeros({channels}), ones({channels})};
}

Statistics Statistics::of(const Tensor &x, Site site) {
  AttributeTo caller(site);
  Tensor wide = widened("BatchNorm", x, x.shape()[-1]);
  std::vector dims = dimsFrom(0, x.rank() - 1);
  return {weft::mean(wide, dims), weft::variance(wide, dims)};
}

Statistics Statistics::updated(const Statistics &batch, double momentum,
                               Site site) const {
  AttributeTo caller(site);
  return treeMap(
      [&](const Tensor &old, const Tensor &next) {
        return (momentum * old + (1 - momentum) * stopGradient(next))
            .astype(old.dtype());
      },
      *this, batch);
}

BatchNorm BatchNorm::create(int64_t channels, const NormOptions &options,
                            Site site) {
  LayerNorm plain = LayerNorm::create(channels, options, site);
  return {plain.scale, plain.bias, plain.epsilon};
}

Tensor BatchNorm::operator()(const Tensor &x, const Statistics &statistics,
                             Site site) const {
  AttributeTo caller(site);
  if (!scale.ok())
    return scale;
  return scaled(widened("BatchNorm", x, scale.shape()[0]) - statistics.mean,
                rsqrt(statistics.variance + epsilon) * scale, bias, x.dtype());
}

} // namespace weft::nn
