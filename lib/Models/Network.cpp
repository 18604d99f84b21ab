#include "weft/Models/Network.h"

#include "weft/Models/GptJ.h"
#include "weft/Models/GptNeo.h"
#include "weft/Models/MaxText.h"
#include "weft/Models/Mixtral.h"
#include "weft/Models/T5.h"
#include "weft/Trace/Jit.h"

namespace weft::models {

template <class Model>
static absl::StatusOr<Network> erase(Design design, const ModelConfig &config) {
  auto create = [=](const Tensor &key) { return Model::create(key, config); };
  WEFT_ASSIGN_OR_RETURN(Model prototype, evalShape(create, randomKey(0)));
  auto logits = [=](const Weights &weights, const Forward &forward,
                    const TokenBatch &batch) {
    size_t used = 0;
    auto find = [&](const std::string &path, const Tensor &) {
      ++used;
      return weights.contains(path)
                 ? weights.at(path)
                 : Tensor::invalid("the weights have no '" + path + "'");
    };
    Tensor result = treeMap(find, prototype).logits(forward, batch);
    return used >= weights.size()
               ? result
               : Tensor::invalid(absl::StrCat(
                     "the model has ", used, " weights, but was given ",
                     weights.size(),
                     "\nhelp: merge any adapters first, with mergeLora"));
  };
  return Network{design,
                 config,
                 weightsOf(prototype),
                 [=](const Tensor &key) { return weightsOf(create(key)); },
                 logits,
                 treeMatrices(prototype)};
}

absl::StatusOr<Network> Network::of(Design design, const ModelConfig &config) {
  WEFT_RETURN_IF_ERROR(config.validate());
  if ((design == Design::Mixtral) != (config.experts.count > 0))
    return invalidArgument(
        design == Design::Mixtral
            ? "expected at least one expert"
            : "this model has no experts; moe-mini and mixtral-8x7b do");
  // In the order of Design.
  constexpr std::array Designs = {erase<Gpt2>,   erase<GptNeo>,  erase<GptJ>,
                                  erase<Llama>,  erase<MaxText>, erase<T5>,
                                  erase<Mixtral>};
  return Designs[size_t(design)](design, config);
}

absl::StatusOr<JitOptions> withStandardAxes(JitOptions options) {
  size_t given = options.rules.size();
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
    else if (axis.name != "data" && axis.name != "stage")
      return invalidArgument(
          "expected the mesh axes data, fsdp, expert, tensor, seq "
          "and stage, but found '",
          axis.name, "'");
  }
  // One all-to-all can take the last axis off the batch.
  if (options.mesh.find("expert"))
    options.batch.axes.names.emplace_back("expert");
  // A table of positions is meant to stay whole.
  if (options.mesh.find("tensor") && !options.mesh.find("fsdp"))
    options.rules.push_back({"embed", none});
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
