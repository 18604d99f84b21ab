// A decoder-only transformer with learned positions and a tied output layer, as
// GPT-2 is.

#ifndef WEFT_MODELS_GPT_H
#define WEFT_MODELS_GPT_H

#include "weft/NN/Layers.h"

namespace weft::models {

struct GptConfig {
  int64_t layers = 4, width = 128, heads = 4, keyHeads = 4, mlp = 512;
  int64_t vocabulary = 256;
  /// The longest sequence.
  int64_t context = 64;
  bool biases = false;
  /// Of the embeddings, and of what each block adds to them.
  double dropout = 0;
  DType dtype = DType::F32, paramDType = DType::F32;

  /// 0.8 million parameters, for bytes.
  static GptConfig mini() { return {}; }
  /// 124 million parameters.
  static GptConfig gpt2() { return {12, 768, 12, 12, 3072, 50257, 1024, true}; }

  absl::Status validate() const;
};

/// Its logical axes are vocab, position, embed, heads, key_heads, head and mlp.
struct Gpt {
  struct Block {
    nn::LayerNorm attentionNorm;
    nn::Linear query, key, value, output;
    nn::LayerNorm mlpNorm;
    nn::Linear up, down;
    WEFT_FIELDS(attentionNorm, query, key, value, output, mlpNorm, up, down);
  };

  nn::Embedding tokens, positions;
  std::vector<Block> blocks;
  nn::LayerNorm finalNorm;
  WEFT_FIELDS(tokens, positions, blocks, finalNorm);

  static Gpt create(const Tensor &key, const GptConfig &config);

  /// From ids [batch, length] to [batch, length, width]. Dropout applies only
  /// if there is a key.
  Tensor features(const GptConfig &config, const Tensor &ids,
                  const Tensor &dropoutKey = {}) const;
  /// [batch, length, vocabulary], in at least f32.
  Tensor logits(const GptConfig &config, const Tensor &ids,
                const Tensor &dropoutKey = {}) const {
    return tokens.attend(features(config, ids, dropoutKey));
  }
};

} // namespace weft::models

#endif // WEFT_MODELS_GPT_H
