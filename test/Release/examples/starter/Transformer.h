// A transformer over bytes, with rotary positions and a gated MLP. It says
// nothing about devices: it only names the dimensions of its parameters.

#ifndef STARTER_TRANSFORMER_H
#define STARTER_TRANSFORMER_H

#include "weft/weft.h"

namespace starter {

using namespace weft;

constexpr int64_t Layers = 2, Width = 96, Heads = 4, HeadSize = Width / Heads;
constexpr int64_t Hidden = 256, Vocabulary = 256;

/// Turns each pair of features of [batch, length, heads, size] by an angle that
/// grows with the position.
inline Tensor rotate(const Tensor &x) {
  Tensor speeds = pow(10000.0, arange(HeadSize / 2) * (-2.0 / HeadSize));
  Tensor angles = reshape(arange(x.shape()[1]), {-1, 1, 1}) * speeds;
  std::vector<Tensor> half = split(x, 2, -1);
  return concatenate({half[0] * cos(angles) - half[1] * sin(angles),
                      half[1] * cos(angles) + half[0] * sin(angles)},
                     -1);
}

struct Block {
  nn::RmsNorm attentionNorm, mlpNorm;
  nn::Linear query, key, value, output, gate, up, down;
  WEFT_FIELDS(attentionNorm, mlpNorm, query, key, value, output, gate, up,
              down);

  static Block create(const Tensor &seed) {
    std::vector<Tensor> keys = splitKey(seed, 7);
    auto linear = [&](int i, const Shape &in, const Shape &out,
                      std::vector<std::string> names) {
      return nn::Linear::create(keys[i], in, out,
                                {.names = std::move(names), .bias = false});
    };
    return {nn::RmsNorm::create(Width),
            nn::RmsNorm::create(Width),
            linear(0, {Width}, {Heads, HeadSize}, {"embed", "heads", ""}),
            linear(1, {Width}, {Heads, HeadSize}, {"embed", "heads", ""}),
            linear(2, {Width}, {Heads, HeadSize}, {"embed", "heads", ""}),
            linear(3, {Heads, HeadSize}, {Width}, {"heads", "", "embed"}),
            linear(4, {Width}, {Hidden}, {"embed", "mlp"}),
            linear(5, {Width}, {Hidden}, {"embed", "mlp"}),
            linear(6, {Hidden}, {Width}, {"mlp", "embed"})};
  }

  Tensor operator()(Tensor x) const {
    Tensor h = attentionNorm(x);
    x += output(attention(rotate(query(h)), rotate(key(h)), value(h),
                          {.causal = true}));
    h = mlpNorm(x);
    return x + down(nn::silu(gate(h)) * up(h));
  }
};

struct Transformer {
  nn::Embedding embedding;
  std::vector<Block> blocks;
  nn::RmsNorm norm;
  WEFT_FIELDS(embedding, blocks, norm);

  static Transformer create(const Tensor &seed) {
    Transformer model{nn::Embedding::create(foldIn(seed, 0), Vocabulary, Width),
                      {},
                      nn::RmsNorm::create(Width)};
    for (int layer = 1; layer <= Layers; ++layer)
      model.blocks.push_back(Block::create(foldIn(seed, layer)));
    return model;
  }

  /// From bytes [batch, length] to the logits of the byte after each.
  Tensor operator()(const Tensor &bytes) const {
    Tensor x = embedding(bytes);
    for (const Block &block : blocks)
      x = block(x);
    return embedding.attend(norm(x));
  }
};

} // namespace starter

#endif // STARTER_TRANSFORMER_H
