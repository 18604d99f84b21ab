// What the ready-made models share. Each model is a tree with
//
//   static Model create(const Tensor &key, const ModelConfig &config);
//   Tensor logits(Forward forward, const TokenBatch &batch) const;

#ifndef WEFT_MODELS_CONFIG_H
#define WEFT_MODELS_CONFIG_H

#include "weft/Data/Corpus.h"
#include "weft/NN/Experts.h"
#include "weft/NN/Functions.h"
#include "weft/Trace/Precision.h"

namespace weft::models {

struct ModelConfig {
  static constexpr int64_t MaxLayers = 1024;
  int64_t layers = 4, width = 128, heads = 4, keyHeads = 4, headSize = 32,
          mlp = 512;
  int64_t vocabulary = 256;
  /// How many learned positions there are, in the models that have them.
  int64_t context = 64;
  /// GPT-2 only: whether linear layers and norms have biases.
  bool biases = false;
  /// The rate for the embeddings, the attention weights, and what each block
  /// adds.
  double dropout = 0;
  Precision precision;
  /// Whether each layer is computed again for its gradient.
  bool remat = false;

  /// These three are by default the design's own. The base is Llama's, and the
  /// size GPT-J's.
  std::optional<double> normEpsilon, rotaryBase;
  std::optional<int64_t> rotarySize;
  /// Llama only.
  nn::RotaryScaling rotaryScaling;
  bool tiedHead = false;
  /// The window of GPT-Neo's local layers.
  int64_t window = 256;
  /// In Llama, lookups of this token give its row no gradient. T5's decoder
  /// reads it in place of a masked target.
  std::optional<int64_t> padToken;
  /// Mixtral only. Each expert has `mlp` hidden values.
  struct Experts {
    int64_t count = 0, perToken = 2, shared = 0;
    /// As in nn::RoutingOptions. Generation drops no token.
    double capacityFactor = 0;
    /// What the means over the layers of these two count for in the loss.
    double balanceLoss = 0.01, zLoss = 0;
  };
  Experts experts;

  absl::Status validate() const;
};

/// Creates layers from a config, each with a key of its own. Weights are
/// normal(0.02); those that write to the residual stream are smaller, so that
/// all layers together add as much as one.
class Factory {
public:
  Factory(Tensor key, const ModelConfig &config)
      : key(std::move(key)), config(config) {}

  Tensor nextKey();
  nn::Embedding embedding(int64_t count, const std::string &name);
  nn::Linear head(bool bias);
  nn::LayerNorm layerNorm(bool bias = true) const;
  nn::RmsNorm rmsNorm(double usualEpsilon = 1e-6) const;
  nn::MultiHeadAttention attention(bool bias = false, bool outputBias = false);
  nn::FeedForward mlp(bool gated, bool bias);
  nn::MixtureOfExperts experts();

private:
  nn::Initializer residual() const;

  Tensor key;
  ModelConfig config;
  int count = 0;
};

/// What a pass that generates text reads and leaves.
struct Decoding {
  /// i32 [batch, 1]. A first pass, over whole prompts, has the position to
  /// predict from. A later one, over one token a row, has that token's
  /// position.
  Tensor last, positions;
  /// Each layer's keys and values. A first pass appends them.
  std::vector<Tensor> cache;
  /// How many of those this pass has reached.
  size_t used = 0;
};

/// What a pass leaves of its routers, over all layers. Both are empty if it has
/// none.
struct RouterTotals {
  /// What they add to the loss.
  Tensor loss;
  /// How many choices of an expert were over capacity.
  Tensor dropped;
};

/// One pass through a model. Dropout applies only if there is a key.
class Forward {
public:
  explicit Forward(const ModelConfig &config, Tensor key = {})
      : config(config), key(std::move(key)) {}

  Forward(const ModelConfig &config, Decoding &decoding)
      : config(config), decoding(&decoding) {}

  bool isDecoding() const { return decoding != nullptr; }
  /// The positions of the tokens of `x`, [batch, length, ...]: [length] or
  /// [batch, length].
  Tensor positionsOf(const Tensor &x) const;
  /// Their rows of a learned table.
  Tensor lookUpPositions(const nn::Embedding &table, const Tensor &x) const;
  /// How many keys they may see.
  int64_t keyCount(const Tensor &x) const;
  /// Causal self-attention, with dropout or the cache.
  Tensor attend(const Tensor &q, const Tensor &k, const Tensor &v,
                AttentionOptions options = {});
  /// The last activations of the tokens whose logits are wanted.
  Tensor finish(const Tensor &x) const;

  /// The first activations, in the compute dtype.
  Tensor start(const Tensor &embeddings) {
    return drop(embeddings.astype(config.precision.compute));
  }
  Tensor drop(const Tensor &x);
  AttentionOptions withDropout(AttentionOptions options);
  /// Runs one layer, under a name and perhaps remat.
  Tensor layer(const std::string &name,
               const std::function<Tensor()> &body) const;
  /// A pass with masks of its own, for iteration `index` of a scan.
  Forward round(const Tensor &index);

  const ModelConfig config;
  /// Is filled in, if it is set.
  RouterTotals *routers = nullptr;

private:
  Tensor nextKey();
  bool readsCache() const { return decoding && !decoding->positions.empty(); }

  Tensor key;
  int count = 0;
  Decoding *decoding = nullptr;
};

/// x + attention's output + the MLP's, which under tensor parallelism share one
/// all-reduce.
Tensor addInParallel(Forward &forward, const Tensor &x,
                     const nn::Linear &output, const Tensor &attended,
                     const nn::Linear &down, const Tensor &hidden);

} // namespace weft::models

#endif // WEFT_MODELS_CONFIG_H
