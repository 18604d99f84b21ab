// Folders of Hugging Face's Transformers, for GPT-2, GPT-Neo, GPT-J, Llama and
// T5.

#ifndef WEFT_MODELS_PRETRAINED_H
#define WEFT_MODELS_PRETRAINED_H

#include "weft/Checkpoint/WeightTable.h"
#include "weft/Models/Network.h"

namespace weft::models {

struct Pretrained {
  /// Reads only config.json. A setting that Weft cannot honour is refused.
  static absl::StatusOr<Pretrained> open(const std::string &folder);

  /// `like` is the abstract model, as its own struct or as Weights. The
  /// result's tensors are deferred: a jitted function reads them straight into
  /// shards.
  template <class Model>
  absl::StatusOr<Model> load(Model like) const {
    return loadWeights(folder, table(), std::move(like));
  }

  /// Writes a folder that Transformers loads. It also gets the tokenizer's
  /// files and the other settings of `folder`, if that is not empty.
  template <class Model>
  absl::Status save(const std::string &to, const Model &model,
                    const ExportOptions &options = {}) const {
    return saveAll(to, weightsOf(model), options);
  }
  /// Says why `save` would refuse this design and config.
  absl::Status checkSavable() const;

  WeightTable table() const;

  Design design = Design::Gpt2;
  ModelConfig config;
  std::string folder;

private:
  absl::Status saveAll(const std::string &to, Weights weights,
                       const ExportOptions &options) const;
};

} // namespace weft::models

#endif // WEFT_MODELS_PRETRAINED_H
