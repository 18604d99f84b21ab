// Mixtral: Llama, with a mixture of experts in place of each MLP.

#ifndef WEFT_MODELS_MIXTRAL_H
#define WEFT_MODELS_MIXTRAL_H

#include "weft/Models/Llama.h"
#include "weft/Trace/Transforms.h"

namespace weft::models {

struct Mixtral {
  using Routed = nn::MixtureOfExperts::Result;

  struct Block {
    nn::RmsNorm attentionNorm, mlpNorm;
    nn::MultiHeadAttention attention;
    nn::MixtureOfExperts moe;
    WEFT_FIELDS(attentionNorm, mlpNorm, attention, moe)

    Routed operator()(Forward &forward, Tensor x) const {
      x += forward.drop(attendWithRotary(forward, attention, attentionNorm(x)));
      nn::MixtureOfExperts layer = moe;
      if (forward.isDecoding())
        layer.routing.capacityFactor = 0;
      Routed routed = layer(mlpNorm(x), nn::silu);
      routed.output = x + forward.drop(routed.output);
      return routed;
    }
  };

  nn::Embedding tokens;
  std::vector<Block> blocks;
  nn::RmsNorm finalNorm;
  nn::Linear head;
  WEFT_FIELDS(tokens, blocks, finalNorm, head)

  static Mixtral create(const Tensor &key, const ModelConfig &config) {
    Factory make(key, config);
    Mixtral model{make.embedding(config.vocabulary, "vocab"),
                  {},
                  make.rmsNorm(1e-5),
                  make.head(false)};
    for (int64_t i = 0; i < config.layers; ++i)
      model.blocks.push_back({make.rmsNorm(1e-5), make.rmsNorm(1e-5),
                              make.attention(), make.experts()});
    return model;
  }

  Tensor logits(Forward forward, const TokenBatch &batch) const {
    const ModelConfig::Experts &weights = forward.config.experts;
    Tensor x = forward.start(tokens(batch.inputs));
    RouterTotals totals;
    for (size_t i = 0; i < blocks.size(); ++i) {
      NameScope scope(absl::StrCat("blocks.", i));
      auto run = [&] { return blocks[i](forward, x); };
      Routed routed = forward.config.remat ? remat(run)() : run();
      Tensor loss =
          weights.balanceLoss / double(blocks.size()) * routed.balanceLoss;
      if (weights.zLoss > 0)
        loss += weights.zLoss / double(blocks.size()) * routed.zLoss;
      x = routed.output;
      totals = i == 0 ? RouterTotals{loss, routed.dropped}
                      : RouterTotals{totals.loss + loss,
                                     totals.dropped + routed.dropped};
    }
    if (forward.routers)
      *forward.routers = totals;
    return head.product(finalNorm(forward.finish(x)));
  }
};

} // namespace weft::models

#endif // WEFT_MODELS_MIXTRAL_H
