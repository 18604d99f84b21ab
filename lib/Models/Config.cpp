#include "weft/Models/Config.h"

#include "weft/Trace/Random.h"
#include "weft/Trace/Transforms.h"

#include <cmath>

namespace weft::models {

absl::Status ModelConfig::validate() const {
  constexpr int64_t MaxLayers = 1024, MaxSize = 1 << 24;
  if (layers < 1 || layers > MaxLayers)
    return invalidArgument("expected 1 to ", MaxLayers, " layers, but found ",
                           layers);
  for (auto [name, size] : {std::pair("width", width),
                            {"number of heads", heads},
                            {"number of key heads", keyHeads},
                            {"head size", headSize},
                            {"MLP size", mlp},
                            {"vocabulary", vocabulary},
                            {"sequence length", context}})
    if (size < 1 || size > MaxSize)
      return invalidArgument("expected a ", name, " from 1 to ", MaxSize,
                             ", but found ", size);
  if (heads % keyHeads != 0)
    return invalidArgument(keyHeads, " key heads do not divide the ", heads,
                           " heads");
  if (std::isnan(dropout) || dropout < 0 || dropout >= 1)
    return invalidArgument("expected a dropout rate in [0, 1), but found ",
                           dropout);
  for (DType dtype : {precision.compute, precision.weights})
    if (!isFloat(dtype))
      return invalidArgument("expected a float dtype, but found ",
                             toString(dtype));
  return absl::OkStatus();
}

constexpr double Deviation = 0.02;

Tensor Factory::nextKey() { return foldIn(key, count++); }

nn::Initializer Factory::residual() const {
  return nn::normal(Deviation / std::sqrt(2.0 * double(config.layers)));
}

nn::Embedding Factory::embedding(int64_t count, const std::string &name) {
  return nn::Embedding::create(
      nextKey(), count, config.width,
      {{name, "embed"}, nn::normal(Deviation), config.precision.weights});
}

nn::Linear Factory::head(bool bias) {
  return nn::Linear::create(nextKey(), config.width, config.vocabulary,
                            {{"embed", "vocab"},
                             bias,
                             nn::normal(Deviation),
                             config.precision.weights});
}

nn::LayerNorm Factory::layerNorm(bool bias) const {
  return nn::LayerNorm::create(
      config.width, {.bias = bias, .dtype = config.precision.weights});
}

nn::RmsNorm Factory::rmsNorm(double epsilon) const {
  return nn::RmsNorm::create(
      config.width, {.epsilon = epsilon, .dtype = config.precision.weights});
}

nn::MultiHeadAttention Factory::attention(bool bias, bool outputBias) {
  return nn::MultiHeadAttention::create(
      nextKey(), config.width,
      {config.heads, config.keyHeads, config.headSize, bias, outputBias,
       nn::normal(Deviation), residual(), config.precision.weights});
}

nn::FeedForward Factory::mlp(bool gated, bool bias) {
  return nn::FeedForward::create(nextKey(), config.width, config.mlp,
                                 {gated, bias, nn::normal(Deviation),
                                  residual(), config.precision.weights});
}

Tensor Forward::nextKey() {
  return key.empty() || config.dropout == 0 ? Tensor() : foldIn(key, count++);
}

Tensor Forward::drop(const Tensor &x) {
  Tensor own = nextKey();
  return own.empty() ? x : nn::dropout(own, x, config.dropout);
}

AttentionOptions Forward::withDropout(AttentionOptions options) {
  options.key = nextKey();
  options.dropout = options.key.empty() ? 0 : config.dropout;
  return options;
}

Tensor Forward::layer(const std::string &name,
                      const std::function<Tensor()> &body) const {
  NameScope scope(name);
  return config.remat ? remat(body)() : body();
}

Forward Forward::round(const Tensor &index) {
  Tensor own = nextKey();
  return Forward(config, own.empty() ? own : foldIn(own, index));
}

Tensor addInParallel(Forward &forward, const Tensor &x,
                     const nn::Linear &output, const Tensor &attended,
                     const nn::Linear &down, const Tensor &hidden) {
  Tensor added = output.product(attended) + down.product(hidden);
  for (const Tensor &bias : {output.bias, down.bias})
    added = bias.empty() ? added : added + bias;
  return x + forward.drop(added.astype(x.dtype()));
}

} // namespace weft::models
