#include "weft/Models/Gpt.h"

#include "weft/NN/Functions.h"
#include "weft/Trace/Contractions.h"
#include "weft/Trace/Random.h"

#include <cmath>

namespace weft::models {

absl::Status GptConfig::validate() const {
  constexpr int64_t MaxLayers = 1024, MaxSize = 1 << 24;
  if (layers < 1 || layers > MaxLayers)
    return invalidArgument("expected 1 to ", MaxLayers, " layers, but found ",
                           layers);
  for (auto [name, size] : {std::pair("width", width),
                            {"number of heads", heads},
                            {"number of key heads", keyHeads},
                            {"MLP size", mlp},
                            {"vocabulary", vocabulary},
                            {"sequence length", context}})
    if (size < 1 || size > MaxSize)
      return invalidArgument("expected a ", name, " from 1 to ", MaxSize,
                             ", but found ", size);
  if (width % heads != 0)
    return invalidArgument(heads, " heads do not divide the width, ", width);
  if (heads % keyHeads != 0)
    return invalidArgument(keyHeads, " key heads do not divide the ", heads,
                           " heads");
  if (std::isnan(dropout) || dropout < 0 || dropout >= 1)
    return invalidArgument("expected a dropout rate in [0, 1), but found ",
                           dropout);
  if (!isFloat(dtype) || !isFloat(paramDType))
    return invalidArgument("expected a float dtype, but found ",
                           toString(isFloat(dtype) ? paramDType : dtype));
  return absl::OkStatus();
}

constexpr double Deviation = 0.02;

static Gpt::Block createBlock(const Tensor &key, const GptConfig &c) {
  int count = 0;
  auto linear = [&](const Shape &in, const Shape &out,
                    std::vector<std::string> names, double deviation) {
    return nn::Linear::create(
        foldIn(key, count++), in, out,
        {std::move(names), c.biases, nn::normal(deviation), c.paramDType});
  };
  nn::LayerNorm norm =
      nn::LayerNorm::create(c.width, {.bias = c.biases, .dtype = c.paramDType});
  int64_t size = c.width / c.heads;
  // The sum of all that the blocks add keeps the variance of one.
  double residual = Deviation / std::sqrt(2.0 * double(c.layers));
  return {.attentionNorm = norm,
          .query = linear({c.width}, {c.heads, size},
                          {"embed", "heads", "head"}, Deviation),
          .key = linear({c.width}, {c.keyHeads, size},
                        {"embed", "key_heads", "head"}, Deviation),
          .value = linear({c.width}, {c.keyHeads, size},
                          {"embed", "key_heads", "head"}, Deviation),
          .output = linear({c.heads, size}, {c.width},
                           {"heads", "head", "embed"}, residual),
          .mlpNorm = norm,
          .up = linear({c.width}, {c.mlp}, {"embed", "mlp"}, Deviation),
          .down = linear({c.mlp}, {c.width}, {"mlp", "embed"}, residual)};
}

Gpt Gpt::create(const Tensor &key, const GptConfig &c) {
  if (absl::Status status = c.validate(); !status.ok())
    return {.tokens = {Tensor::invalid(std::string(status.message()))}};
  auto embedding = [&](int number, int64_t count, const char *name) {
    return nn::Embedding::create(
        foldIn(key, number), count, c.width,
        {{name, "embed"}, nn::normal(Deviation), c.paramDType});
  };
  Gpt model{.tokens = embedding(0, c.vocabulary, "vocab"),
            .positions = embedding(1, c.context, "position"),
            .finalNorm = nn::LayerNorm::create(
                c.width, {.bias = c.biases, .dtype = c.paramDType})};
  for (int64_t layer = 0; layer < c.layers; ++layer)
    model.blocks.push_back(createBlock(foldIn(key, 2 + layer), c));
  return model;
}

Tensor Gpt::features(const GptConfig &config, const Tensor &ids,
                     const Tensor &dropoutKey) const {
  int drops = 0;
  auto drop = [&](const Tensor &x) {
    return dropoutKey.empty()
               ? x
               : nn::dropout(foldIn(dropoutKey, drops++), x, config.dropout);
  };
  Tensor x = drop((tokens(ids) + slice(positions.table, 0, 0, ids.shape()[-1]))
                      .astype(config.dtype));
  for (const Block &block : blocks) {
    NameScope scope(absl::StrCat("blocks.", &block - blocks.data()));
    Tensor h = block.attentionNorm(x);
    x += drop(block.output(attention(block.query(h), block.key(h),
                                     block.value(h), {.causal = true})));
    x += drop(block.down(nn::geluTanh(block.up(block.mlpNorm(x)))));
  }
  return finalNorm(x);
}

} // namespace weft::models
