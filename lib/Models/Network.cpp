#include "weft/Models/Network.h"

#include "weft/Models/GptJ.h"
#include "weft/Models/GptNeo.h"
#include "weft/Models/Llama.h"
#include "weft/Models/MaxText.h"
#include "weft/Models/T5.h"
#include "weft/Sharding/Rules.h"
#include "weft/Trace/Jit.h"
#include "weft/Trace/Random.h"

#include "absl/strings/str_replace.h"

namespace weft::models {

static bool isAdapter(const Weights::value_type &entry) {
  return matchesPattern(nn::LoraPattern, entry.first);
}

Weights adaptersOf(Weights weights) {
  std::erase_if(weights, std::not_fn(isAdapter));
  return weights;
}

Weights withoutAdapters(Weights weights) {
  std::erase_if(weights, isAdapter);
  return weights;
}

/// The layers that Transformers has as one. PEFT gives that one adapter, so
/// here they share their adapters' first matrix, which the first of them holds.
static std::vector<std::vector<std::string>> fusedLayersOf(Design design) {
  std::vector<std::vector<std::string>> groups;
  if (design == Design::Gpt2 || design == Design::Phi3)
    groups.push_back(
        {".attention.query.", ".attention.key.", ".attention.value."});
  if (design == Design::Phi3)
    groups.push_back({".mlp.gate.", ".mlp.up."});
  return groups;
}

/// For each shared matrix that is not held under its own path, where it is.
static absl::StatusOr<std::map<std::string, std::string>>
sharedAdaptersOf(Design design, const Weights &weights) {
  std::map<std::string, std::string> holders;
  for (const std::vector<std::string> &group : fusedLayersOf(design))
    for (const auto &[path, tensor] : weights)
      for (const std::string &own : group) {
        if (!path.ends_with(own + "lora.down"))
          continue;
        auto pathOf = [&, &path = path](const std::string &other) {
          return absl::StrReplaceAll(path, {{own, other}});
        };
        for (const std::string &other : group)
          if (!weights.contains(pathOf(other)))
            return invalidArgument("'", path, "' needs '", pathOf(other),
                                   "' beside it: Transformers has these layers "
                                   "as one, so they share an adapter");
        if (own != group[0])
          holders[path] = pathOf(group[0]);
      }
  return holders;
}

template <class Model>
static absl::StatusOr<Network> erase(Design design, const ModelConfig &config) {
  auto create = [=](const Tensor &key) {
    Model model = Model::create(key, config);
    return config.lora ? nn::attachLora(std::move(model),
                                        foldIn(key, INT32_MAX), *config.lora)
                       : model;
  };
  WEFT_ASSIGN_OR_RETURN(Model prototype, evalShape(create, randomKey(0)));
  WEFT_ASSIGN_OR_RETURN(std::map holders,
                        sharedAdaptersOf(design, weightsOf(prototype)));
  auto flatten = [=](const Model &model) {
    Weights weights = weightsOf(model);
    for (const auto &[path, holder] : holders)
      weights.erase(path);
    return weights;
  };
  auto restore = [=](const Weights &weights) {
    return treeMap(
        [&](const std::string &own, const Tensor &) {
          const std::string &path =
              holders.contains(own) ? holders.at(own) : own;
          return weights.contains(path)
                     ? weights.at(path)
                     : Tensor::invalid("the weights have no '" + path + "'");
        },
        prototype);
  };
  Network network{design, config, flatten(prototype)};
  network.create = [=](const Tensor &key) { return flatten(create(key)); };
  network.logits = [=, count = network.shapes.size()](const Weights &weights,
                                                      const Forward &forward,
                                                      const TokenBatch &batch) {
    return weights.size() <= count
               ? restore(weights).logits(forward, batch)
               : Tensor::invalid(
                     absl::StrCat("the model has ", count,
                                  " weights, but was given ", weights.size(),
                                  "\nhelp: merge any adapters first, with "
                                  "mergeLora, or set ModelConfig::lora"));
  };
  network.matrices = treeMatrices(prototype);
  for (const auto &[path, tensor] : adaptersOf(network.shapes))
    network.matrices[path] = {0,
                              path.ends_with("down") ? tensor.rank() - 1 : 1};
  network.merge = [=](const Weights &weights) {
    return weightsOf(nn::mergeLora(restore(weights)));
  };
  return network;
}

absl::StatusOr<Network> Network::of(Design design, const ModelConfig &config) {
  WEFT_RETURN_IF_ERROR(config.validate());
  bool needsExperts = design == Design::Mixtral || design == Design::Qwen3Moe;
  if (needsExperts != (config.experts.count > 0))
    return invalidArgument(
        needsExperts
            ? "expected at least one expert"
            : "this model has no experts; moe-mini and mixtral-8x7b do");
  switch (design) {
  case Design::Gpt2:
    return erase<Gpt2>(design, config);
  case Design::GptNeo:
    return erase<GptNeo>(design, config);
  case Design::GptJ:
    return erase<GptJ>(design, config);
  case Design::MaxText:
    return erase<MaxText>(design, config);
  case Design::T5:
    return erase<T5>(design, config);
  default:
    return erase<Llama>(design, config);
  }
}

absl::StatusOr<Weights> placeWeights(Weights weights, const ModelConfig &config,
                                     const JitOptions &options) {
  Weights loose = weights;
  std::erase_if(loose,
                [](const auto &entry) { return entry.second.isOnDevices(); });
  if (loose.empty())
    return weights;
  JitOptions own = options;
  shareKeyHeads(own, config.keyHeads);
  own.name = "place";
  own.names = {"weights"};
  own.batch = {};
  own.lossChunkTokens = 0;
  WEFT_ASSIGN_OR_RETURN(
      Weights placed,
      jit([](const Weights &given) { return given; }, own)(std::move(loose)));
  placed.merge(weights);
  return placed;
}

absl::StatusOr<JitOptions> withStandardAxes(JitOptions options) {
  size_t given = options.rules.size();
  bool placesExperts =
      std::ranges::count(options.rules, "expert", &LogicalRule::name) > 0;
  for (const Mesh::Dimension &axis : options.mesh.axes()) {
    if (axis.name == "data" || axis.name == "fsdp")
      options.batch.axes.names.emplace_back(axis.name);
    if (axis.name == "fsdp")
      options.rules.push_back({"embed", "fsdp"});
    else if (axis.name == "tensor")
      for (const char *name : {"heads", "key_heads", "mlp", "vocab"})
        options.rules.push_back({name, "tensor"});
    else if (axis.name == "seq")
      options.batch.sequenceAxes = "seq";
    else if (axis.name == "expert")
      options.rules.push_back({"expert", "expert"});
    else if (axis.name != "data" && axis.name != "stage" && !options.autoShard)
      return invalidArgument(
          "expected the mesh axes data, fsdp, expert, tensor, seq "
          "and stage, but found '",
          axis.name, "'");
  }
  // One all-to-all can take the last axis off the batch.
  if (options.mesh.find("expert") && (!options.autoShard || placesExperts))
    options.batch.axes.names.emplace_back("expert");
  // A table of positions is meant to stay whole.
  if (options.mesh.find("tensor") && !options.mesh.find("fsdp"))
    options.rules.push_back({"embed", none});
  if (options.autoShard)
    options.rules.erase(options.rules.begin() + long(given),
                        options.rules.end());
  for (LogicalRule &rule : absl::MakeSpan(options.rules).subspan(given))
    rule.isOptional = true;
  return options;
}

void shareKeyHeads(JitOptions &options, int64_t keyHeads) {
  for (LogicalRule &rule : options.rules)
    if (absl::StatusOr axes = resolve(rule.axes, options.mesh);
        rule.name == "key_heads" && axes.ok() && sizeOf(*axes) % keyHeads == 0)
      rule.axes = describe(dividingPrefix(*axes, keyHeads), options.mesh);
}

} // namespace weft::models
