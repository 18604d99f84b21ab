// T5: an encoder and a decoder that share one embedding. Each stack computes
// its position bias once, for all its layers.
//
// A trained T5's MLPs write values past f16's range. In f16, their last matmuls
// and the residual stream are therefore f32, as in Transformers.

#ifndef WEFT_MODELS_T5_H
#define WEFT_MODELS_T5_H

#include "weft/Models/Config.h"

#include <cmath>

namespace weft::models {

struct T5 {
  struct Attend {
    nn::RmsNorm norm;
    nn::MultiHeadAttention attention;
    WEFT_FIELDS(norm, attention)

    /// With an empty `context`, `x` attends to itself.
    Tensor operator()(Forward &forward, const Tensor &x, const Tensor &context,
                      AttentionOptions options) const {
      Tensor h = norm(x).astype(forward.config.precision.compute);
      options.scale = 1;
      return x +
             forward.drop(attention(h, context.empty() ? h : context,
                                    forward.withDropout(std::move(options))));
    }
  };

  struct Block {
    Attend self;
    /// Only the decoder has it.
    std::optional<Attend> cross;
    nn::RmsNorm mlpNorm;
    nn::FeedForward mlp;
    WEFT_FIELDS(self, cross, mlpNorm, mlp)
  };

  struct Stack {
    nn::RelativePositions positions;
    std::vector<Block> blocks;
    nn::RmsNorm finalNorm;
    WEFT_FIELDS(positions, blocks, finalNorm)

    static Stack create(Factory &make, const ModelConfig &config,
                        bool decodes) {
      Stack stack{nn::RelativePositions::create(make.nextKey(), config.heads,
                                                decodes,
                                                config.precision.weights),
                  {},
                  make.rmsNorm()};
      auto attend = [&] { return Attend{make.rmsNorm(), make.attention()}; };
      for (int64_t i = 0; i < config.layers; ++i)
        stack.blocks.push_back(
            {attend(), decodes ? std::optional(attend()) : std::nullopt,
             make.rmsNorm(), make.mlp(false, false)});
      return stack;
    }

    Tensor operator()(Forward &forward, const Tensor &embeddings,
                      const Tensor &encoded) const {
      DType compute = forward.config.precision.compute,
            stream = compute == DType::F16 ? DType::F32 : compute;
      Tensor x = forward.drop(embeddings.astype(stream)),
             bias = positions(x.shape()[1], x.shape()[1]);
      for (const Block &block : blocks)
        x = forward.layer(
            absl::StrCat(positions.causal ? "decoder." : "encoder.",
                         &block - blocks.data()),
            [&] {
              Tensor y = block.self(forward, x, {},
                                    {.causal = positions.causal, .bias = bias});
              y = block.cross ? (*block.cross)(forward, y, encoded, {}) : y;
              Tensor hidden = forward.drop(
                  block.mlp.hidden(block.mlpNorm(y).astype(compute), nn::relu));
              return y + forward.drop(block.mlp.down(hidden.astype(stream)));
            });
      return forward.drop(finalNorm(x).astype(compute));
    }
  };

  nn::Embedding tokens;
  Stack encoder, decoder;
  WEFT_FIELDS(tokens, encoder, decoder)

  static T5 create(const Tensor &key, const ModelConfig &config) {
    Factory make(key, config);
    return {make.embedding(config.vocabulary, "vocab"),
            Stack::create(make, config, false),
            Stack::create(make, config, true)};
  }

  /// The decoder reads the targets, one place late.
  Tensor logits(Forward forward, const TokenBatch &batch) const {
    Tensor encoded = encoder(forward, tokens(batch.inputs), {});
    Tensor read = pad(slice(batch.targets, 1, 0, -1), 1, 1, 0);
    // A lookup clamps a masked target to 0.
    if (int64_t padToken = forward.config.padToken.value_or(0); padToken != 0)
      read = where(read < 0, padToken, read);
    Tensor decoded = decoder(forward, tokens(read), encoded);
    return tokens.attend(decoded) *
           (1 / std::sqrt(double(forward.config.width)));
  }
};

} // namespace weft::models

#endif // WEFT_MODELS_T5_H
