#include "RecipeFlags.h"

#include "Choose.h"
#include "weft/Sharding/Rules.h"

using Size = absl::optional<int64_t>;

ABSL_FLAG(std::string, model, "",
          "a preset, which sets whatever is not given; by default gpt-mini");
ABSL_FLAG(std::string, init_from, "",
          "a Hugging Face folder, which gives the model and its weights");
ABSL_FLAG(Size, lora, {}, "train only LoRA adapters of this rank");
ABSL_FLAG(
    absl::optional<double>, lora_alpha, {},
    "adapters are scaled by this over the rank; by default twice the rank");
ABSL_FLAG(std::vector<std::string>, lora_layers, {},
          "which of query, key, value, output, gate, up and down get adapters; "
          "by default all");
ABSL_FLAG(Size, layers, {}, "the number of blocks");
ABSL_FLAG(Size, width, {}, "the size of the embeddings");
ABSL_FLAG(Size, heads, {}, "attention heads, which share the width");
ABSL_FLAG(Size, kv_heads, {},
          "key and value heads; by default in proportion to --heads");
ABSL_FLAG(Size, mlp, {},
          "the MLP's hidden size; by default in proportion to --width");
ABSL_FLAG(Size, experts, {}, "the MLPs that each block chooses among");
ABSL_FLAG(Size, experts_per_token, {},
          "how many of those a token goes through");
ABSL_FLAG(Size, shared_experts, {},
          "further MLPs, which every token goes through");
ABSL_FLAG(absl::optional<double>, capacity_factor, {},
          "the most that an expert takes of a sequence, in even shares; by "
          "default no token is dropped");
ABSL_FLAG(absl::optional<double>, balance_loss, {},
          "the weight of the experts' balance loss; by default 0.01");
ABSL_FLAG(absl::optional<double>, router_z_loss, {},
          "the weight of the routers' z-loss; by default 0");
ABSL_FLAG(Size, vocab, {}, "the number of different tokens");
ABSL_FLAG(Size, seq, {}, "tokens in each example");
ABSL_FLAG(Size, batch, {}, "examples in each step, over all devices");
ABSL_FLAG(int64_t, steps, 2000, "how many batches to train on, in all");
ABSL_FLAG(uint64_t, seed, 0, "decides the weights, the batches and dropout");
ABSL_FLAG(Size, microbatches, {},
          "parts that the batch runs in, one after another");
ABSL_FLAG(std::string, remat, "",
          "none; full to compute each layer again for its gradient; selective "
          "to keep what its matmuls and attention give; or auto for as much as "
          "the memory calls for");
ABSL_FLAG(bool, sequence_parallel, false,
          "split the sequence over the tensor axis between layers; by default "
          "with remat");
ABSL_FLAG(absl::optional<double>, dropout, {},
          "the fraction of activations dropped");
ABSL_FLAG(std::string, dtype, "", "of activations: f32, bf16, f16 or f64");
ABSL_FLAG(std::string, param_dtype, "", "of parameters");
ABSL_FLAG(std::string, reduction_dtype, "",
          "of the sums of gradients over devices and microbatches");
ABSL_FLAG(std::string, matmul_dtype, "",
          "fp8 for large matmuls in 8 bits; --dtype is then bf16 by default");
ABSL_FLAG(bool, round_partial_sums, false,
          "sum activations over the tensor axis in --dtype, not f32");
ABSL_FLAG(bool, round_activations, true,
          "with a 16-bit --dtype, round logits and the gradients of "
          "activations to it");
ABSL_FLAG(bool, fold_norms, true,
          "with --dtype=bf16, scale the product after a norm, and not its "
          "operand");
ABSL_FLAG(bool, tf32, false,
          "on GPUs, let f32 matmuls round their operands to TF32");
ABSL_FLAG(std::string, optimizer, "adamw",
          "adamw, adafactor, muon, or sgd with momentum 0.9");
ABSL_FLAG(int, update_every, 1,
          "steps whose gradients are averaged for one update");
ABSL_FLAG(absl::optional<double>, lr, {}, "the peak learning rate");
ABSL_FLAG(int64_t, warmup, 100,
          "steps until the peak learning rate; by default at most a tenth of "
          "--epochs");
ABSL_FLAG(std::string, lr_schedule, "cosine",
          "after the warm-up: cosine, constant, or wsd to stay and then fall");
ABSL_FLAG(Size, decay_steps, {},
          "the last steps, in which wsd falls; by default a fifth");
ABSL_FLAG(absl::optional<double>, weight_decay, {},
          "AdamW's or Muon's, of the matrices");
ABSL_FLAG(double, clip, 1, "the largest gradient norm; 0 for no clipping");

namespace weft::tools {

using absl::GetFlag;
using models::Recipe;

static absl::Status readExperts(models::ModelConfig::Experts &experts) {
  for (const char *flag : {"experts", "experts-per-token", "shared-experts",
                           "capacity-factor", "balance-loss", "router-z-loss"})
    if (experts.count == 0 && wasGiven(flag))
      return invalidArgument(
          "--", flag, " needs a model with experts, such as --model=moe-mini");
  experts.count = GetFlag(FLAGS_experts).value_or(experts.count);
  experts.perToken =
      GetFlag(FLAGS_experts_per_token).value_or(experts.perToken);
  experts.shared = GetFlag(FLAGS_shared_experts).value_or(experts.shared);
  experts.capacityFactor =
      GetFlag(FLAGS_capacity_factor).value_or(experts.capacityFactor);
  experts.balanceLoss =
      GetFlag(FLAGS_balance_loss).value_or(experts.balanceLoss);
  experts.balancesBatch &= !GetFlag(FLAGS_balance_loss);
  experts.zLoss = GetFlag(FLAGS_router_z_loss).value_or(experts.zLoss);
  if (experts.balancesBatch && GetFlag(FLAGS_microbatches) > 1)
    return invalidArgument(
        "the config's output_router_logits asks for a balance loss of the "
        "whole batch, which microbatches cannot give\n  help: --balance-loss "
        "takes one for each sequence");
  return absl::OkStatus();
}

static absl::Status readModel(models::ModelConfig &model) {
  auto scaled = [](int64_t size, int64_t after, int64_t before) {
    return std::max<int64_t>(
        size * std::clamp<int64_t>(after, 1, 1 << 30) / before, 1);
  };
  int64_t width = GetFlag(FLAGS_width).value_or(model.width),
          heads = GetFlag(FLAGS_heads).value_or(model.heads);
  if ((GetFlag(FLAGS_width) || GetFlag(FLAGS_heads)) && heads > 0) {
    if (width % heads != 0)
      return invalidArgument(heads, " heads do not divide the width, ", width);
    model.headSize = width / heads;
  }
  model.keyHeads = GetFlag(FLAGS_kv_heads)
                       .value_or(scaled(model.keyHeads, heads, model.heads));
  model.mlp =
      GetFlag(FLAGS_mlp).value_or(scaled(model.mlp, width, model.width));
  model.width = width;
  model.heads = heads;
  model.layers = GetFlag(FLAGS_layers).value_or(model.layers);
  model.vocabulary = GetFlag(FLAGS_vocab).value_or(model.vocabulary);
  model.dropout = GetFlag(FLAGS_dropout).value_or(model.dropout);
  WEFT_RETURN_IF_ERROR(readExperts(model.experts));

  WEFT_RETURN_IF_ERROR(
      choose(model.precision.fp8Matmuls, FLAGS_matmul_dtype, {{"fp8", true}}));
  if (model.precision.fp8Matmuls)
    model.precision.compute = DType::BF16;
  std::map<std::string, DType> floats;
  for (DType dtype : {DType::F32, DType::BF16, DType::F16, DType::F64})
    floats[toString(dtype)] = dtype;
  WEFT_RETURN_IF_ERROR(choose(model.precision.compute, FLAGS_dtype, floats));
  WEFT_RETURN_IF_ERROR(
      choose(model.precision.weights, FLAGS_param_dtype, floats));
  floats.erase(toString(DType::F64));
  WEFT_RETURN_IF_ERROR(
      choose(model.precision.reduction, FLAGS_reduction_dtype, floats));
  model.precision.roundPartialSums = GetFlag(FLAGS_round_partial_sums);
  model.precision.roundActivations = GetFlag(FLAGS_round_activations);
  model.precision.foldNorms = GetFlag(FLAGS_fold_norms);
  model.precision.allowTf32 = GetFlag(FLAGS_tf32);
  if (model.precision.allowTf32 && model.precision.compute != DType::F32)
    return invalidArgument("--tf32 needs --dtype=f32");
  if (GetFlag(FLAGS_remat) == "selective")
    model.rematPolicy = {.keepMatmuls = true, .keepAttention = true};
  return choose(
      model.remat, FLAGS_remat,
      {{"none", false}, {"full", true}, {"selective", true}, {"auto", false}});
}

/// The preset, with the model of --init-from in place of its own.
static absl::StatusOr<Recipe> readStart() {
  std::string name = GetFlag(FLAGS_model), folder = GetFlag(FLAGS_init_from);
  WEFT_ASSIGN_OR_RETURN(Recipe recipe,
                        models::preset(name.empty() ? "gpt-mini" : name));
  if (folder.empty())
    return recipe;
  for (const auto *flag :
       {&FLAGS_layers, &FLAGS_width, &FLAGS_heads, &FLAGS_kv_heads, &FLAGS_mlp,
        &FLAGS_vocab, &FLAGS_experts, &FLAGS_shared_experts})
    if (GetFlag(*flag))
      return invalidArgument(
          "--init-from gives the model's sizes, so no flag can change them");
  std::optional<double> dropout;
  if (GetFlag(FLAGS_dropout))
    dropout = *GetFlag(FLAGS_dropout);
  WEFT_ASSIGN_OR_RETURN(models::Pretrained found,
                        models::Pretrained::open(folder, dropout));
  // Adapters start at zero, and need larger steps.
  if (bool hasLora = GetFlag(FLAGS_lora) || !GetFlag(FLAGS_adapter).empty();
      name.empty())
    recipe = {.batch = 8, .length = 256, .learningRate = hasLora ? 2e-4 : 5e-5};
  else if (found.design != recipe.design)
    return invalidArgument("'", folder,
                           "' holds a model of another design than ", name);
  found.config.precision = recipe.model.precision;
  found.config.remat = recipe.model.remat;
  recipe.design = found.design;
  recipe.model = found.config;
  recipe.length = std::min(recipe.length, found.config.context);
  if (recipe.design != models::Design::T5 &&
      GetFlag(FLAGS_seq) > found.config.context)
    return invalidArgument("--seq is more than the ", found.config.context,
                           " positions of the model in '", folder, "'");
  return recipe;
}

absl::StatusOr<Recipe> readRecipe() {
  using enum Recipe::Method;
  WEFT_ASSIGN_OR_RETURN(Recipe recipe, readStart());
  WEFT_RETURN_IF_ERROR(readModel(recipe.model));
  WEFT_RETURN_IF_ERROR(choose(recipe.method, FLAGS_optimizer,
                              {{"adamw", AdamW},
                               {"adafactor", Adafactor},
                               {"sgd", Sgd},
                               {"muon", Muon}}));
  using enum Recipe::RateSchedule;
  WEFT_RETURN_IF_ERROR(choose(recipe.rateSchedule, FLAGS_lr_schedule,
                              {{"cosine", Cosine},
                               {"constant", Constant},
                               {"wsd", WarmupStableDecay}}));
  if (GetFlag(FLAGS_decay_steps) && recipe.rateSchedule != WarmupStableDecay)
    return invalidArgument("--decay-steps needs --lr-schedule=wsd");
  if (Size steps = GetFlag(FLAGS_decay_steps))
    recipe.decaySteps = *steps;
  recipe.length = GetFlag(FLAGS_seq).value_or(recipe.length);
  recipe.model.context = std::max(recipe.model.context, recipe.length);
  recipe.batch = GetFlag(FLAGS_batch).value_or(recipe.batch);
  recipe.microbatches =
      GetFlag(FLAGS_microbatches).value_or(recipe.microbatches);
  recipe.learningRate = GetFlag(FLAGS_lr).value_or(recipe.learningRate);
  recipe.warmup = GetFlag(FLAGS_warmup);
  recipe.steps = GetFlag(FLAGS_steps);
  recipe.weightDecay = GetFlag(FLAGS_weight_decay).value_or(recipe.weightDecay);
  recipe.clip = GetFlag(FLAGS_clip);
  recipe.updateEvery = GetFlag(FLAGS_update_every);
  recipe.seed = GetFlag(FLAGS_seed);
  if (wasGiven("sequence-parallel"))
    recipe.sequenceParallel = GetFlag(FLAGS_sequence_parallel);
  return recipe;
}

static absl::Status readLoraLayers(nn::LoraOptions &lora,
                                   const models::Pretrained &model) {
  WEFT_ASSIGN_OR_RETURN(models::Network network,
                        models::Network::of(model.design, model.config));
  std::map<std::string, std::string> patterns;
  for (std::string name : {"query", "key", "value", "output"})
    patterns[name] = "*.attention." + name;
  for (std::string name : {"gate", "up", "down"})
    patterns[name] = "*.mlp." + name;
  lora.patterns.clear();
  for (const std::string &name : GetFlag(FLAGS_lora_layers)) {
    if (!patterns.contains(name))
      return invalidArgument("expected --lora-layers among query, key, value, "
                             "output, gate, up and down, but found '",
                             name, "'");
    if (std::ranges::none_of(network.shapes, [&](const auto &entry) {
          return matchesPattern(patterns[name] + ".weight", entry.first);
        }))
      return invalidArgument("this model has no '", name,
                             "' layer that takes an adapter");
    lora.patterns.push_back(patterns[name]);
  }
  return absl::OkStatus();
}

absl::Status readLora(TrainSettings &settings) {
  std::optional<nn::LoraOptions> &lora = settings.model.config.lora;
  Size rank = GetFlag(FLAGS_lora);
  if (!settings.adapterDir.empty()) {
    if (settings.model.folder.empty())
      return invalidArgument("--adapter needs its base model, in --init-from");
    WEFT_ASSIGN_OR_RETURN(
        models::Adapter adapter,
        models::Adapter::open(settings.adapterDir, settings.model,
                              settings.evaluatesOnly ||
                                  GetFlag(FLAGS_steps) == 0 ||
                                  GetFlag(FLAGS_dropout) == 0.0));
    lora = adapter.options;
    settings.adapters = adapter.weights;
    if (rank.value_or(lora->rank) != lora->rank || wasGiven("lora-alpha") ||
        wasGiven("lora-layers"))
      return invalidArgument(
          "--adapter gives the rank, ", lora->rank,
          ", the alpha and the layers, so no flag can change them");
    return absl::OkStatus();
  }
  for (const char *flag : {"lora-alpha", "lora-layers", "export-adapter"})
    if (!rank && wasGiven(flag))
      return invalidArgument("--", flag, " needs --lora=RANK");
  if (!rank)
    return absl::OkStatus();
  if (GetFlag(FLAGS_lora_alpha) == 0.0)
    return invalidArgument(
        "with --lora-alpha=0, the adapters would do nothing");
  if (*rank < 1 || *rank > 1 << 16)
    return invalidArgument(
        "expected --lora to be a rank from 1 to 65536, but found ", *rank);
  lora = {models::usualLoraPatterns(settings.model.config), *rank,
          GetFlag(FLAGS_lora_alpha).value_or(2 * double(*rank))};
  return wasGiven("lora-layers") ? readLoraLayers(*lora, settings.model)
                                 : absl::OkStatus();
}

} // namespace weft::tools
