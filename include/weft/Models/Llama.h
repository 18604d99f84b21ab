// Llama 3: RMS norms, rotary positions, grouped queries, and a gated MLP.

#ifndef WEFT_MODELS_LLAMA_H
#define WEFT_MODELS_LLAMA_H

#include "weft/Models/Config.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Layout.h"

namespace weft::models {

/// Causal self-attention with rotary positions.
inline Tensor attendWithRotary(Forward &forward,
                               const nn::MultiHeadAttention &attention,
                               const Tensor &x) {
  nn::RotaryOptions turn{.base = forward.config.rotaryBase.value_or(500000),
                         .positions = forward.positionsOf(x),
                         .scaling = forward.config.rotaryScaling};
  return attention.output(forward.attend(nn::rotary(attention.query(x), turn),
                                         nn::rotary(attention.key(x), turn),
                                         attention.value(x)));
}

struct Llama {
  struct Block {
    nn::RmsNorm attentionNorm, mlpNorm;
    nn::MultiHeadAttention attention;
    nn::FeedForward mlp;
    WEFT_FIELDS(attentionNorm, mlpNorm, attention, mlp)

    Tensor operator()(Forward &forward, Tensor x) const {
      x += forward.drop(attendWithRotary(forward, attention, attentionNorm(x)));
      return x + forward.drop(mlp(mlpNorm(x), nn::silu));
    }
  };

  nn::Embedding tokens;
  std::vector<Block> blocks;
  nn::RmsNorm finalNorm;
  /// None if it is tied to the embedding.
  std::optional<nn::Linear> head;
  WEFT_FIELDS(tokens, blocks, finalNorm, head)

  static Llama create(const Tensor &key, const ModelConfig &config) {
    Factory make(key, config);
    Llama model{make.embedding(config.vocabulary, "vocab"),
                {},
                make.rmsNorm(1e-5),
                config.tiedHead ? std::nullopt
                                : std::optional(make.head(false))};
    for (int64_t i = 0; i < config.layers; ++i)
      model.blocks.push_back({make.rmsNorm(1e-5), make.rmsNorm(1e-5),
                              make.attention(), make.mlp(true, false)});
    return model;
  }

  Tensor logits(Forward forward, const TokenBatch &batch) const {
    Tensor x = tokens(batch.inputs);
    if (std::optional pad = forward.config.padToken)
      x = where(expandDims(batch.inputs == *pad, -1), stopGradient(x), x);
    x = forward.start(x);
    for (size_t i = 0; i < blocks.size(); ++i)
      x = forward.layer(absl::StrCat("blocks.", i),
                        [&] { return blocks[i](forward, x); });
    x = finalNorm(forward.finish(x));
    return head ? head->product(x) : tokens.attend(x);
  }
};

} // namespace weft::models

#endif // WEFT_MODELS_LLAMA_H
