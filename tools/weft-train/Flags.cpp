#include "Flags.h"

#include "CommandLine.h"
#include "absl/flags/flag.h"

using Size = absl::optional<int64_t>;

ABSL_FLAG(std::string, model, "gpt-mini",
          "gpt-mini or gpt2, which sets the sizes that are not given");
ABSL_FLAG(Size, layers, {}, "the number of blocks");
ABSL_FLAG(Size, width, {}, "the size of the embeddings");
ABSL_FLAG(Size, heads, {}, "attention heads, which share the width");
ABSL_FLAG(Size, kv_heads, {},
          "key and value heads; by default as many as --heads");
ABSL_FLAG(Size, mlp, {}, "the MLP's hidden size; by default 4 times --width");
ABSL_FLAG(Size, vocab, {}, "the number of different tokens");
ABSL_FLAG(Size, seq, {}, "tokens in each example");
ABSL_FLAG(Size, batch, {}, "examples in each step, over all devices");
ABSL_FLAG(int64_t, steps, 2000, "how many updates to make");
ABSL_FLAG(uint64_t, seed, 0, "decides the weights, the batches and dropout");
ABSL_FLAG(double, dropout, 0, "the fraction of activations dropped");
ABSL_FLAG(std::string, dtype, "f32", "of activations: f32, bf16, f16 or f64");
ABSL_FLAG(std::string, param_dtype, "f32", "of parameters");
ABSL_FLAG(std::string, optimizer, "adamw", "adamw, or sgd with momentum 0.9");
ABSL_FLAG(absl::optional<double>, lr, {}, "the peak learning rate");
ABSL_FLAG(int64_t, warmup, 100, "steps until the peak learning rate");
ABSL_FLAG(double, weight_decay, 0.1, "AdamW's, of the matrices");
ABSL_FLAG(double, clip, 1, "the largest gradient norm");

ABSL_FLAG(std::string, mesh, "",
          "sizes of data, fsdp and tensor, as in data=2,tensor=2");
ABSL_FLAG(std::string, target, "cpu", "the kind of device");
ABSL_FLAG(std::string, uneven, "reject",
          "reject or pad a size that the mesh does not divide");
ABSL_FLAG(int, threads, 0, "0 for one on each core");

ABSL_FLAG(std::string, data, "synthetic",
          "a text file, a .bin file of 16-bit tokens, or synthetic");
ABSL_FLAG(std::string, metrics, "", "a JSON Lines file for each step's loss");
ABSL_FLAG(int64_t, eval_every, 0,
          "evaluate this often, and after the last step; 0 for never");
ABSL_FLAG(int64_t, sample, 200,
          "bytes of text to generate at the end, if the data is text");
ABSL_FLAG(bool, dry_run, false, "compile the step, and stop");
ABSL_FLAG(std::string, report, "",
          "a .json or .txt file for the step's costs and shardings");
ABSL_FLAG(std::string, emit_ir, "", "a file for the traced step");
ABSL_FLAG(std::string, profile, "",
          "a file for the time that each kernel took");

namespace weft::tools {

using absl::GetFlag;
using models::GptRecipe;

static absl::StatusOr<DType> readDType(const std::string &name) {
  std::optional<DType> dtype = parseDType(name);
  if (!dtype || !isFloat(*dtype))
    return invalidArgument(
        "expected the dtype f32, bf16, f16 or f64, but found '", name, "'");
  return *dtype;
}

static absl::StatusOr<GptRecipe> readRecipe() {
  std::string name = GetFlag(FLAGS_model), method = GetFlag(FLAGS_optimizer);
  if (name != "gpt-mini" && name != "gpt2")
    return invalidArgument(
        "expected --model=gpt-mini or --model=gpt2, but found '", name, "'");
  if (method != "adamw" && method != "sgd")
    return invalidArgument(
        "expected --optimizer=adamw or --optimizer=sgd, but found '", method,
        "'");

  GptRecipe recipe = name == "gpt2" ? GptRecipe::gpt2() : GptRecipe::mini();
  models::GptConfig &model = recipe.model;

  model.layers = GetFlag(FLAGS_layers).value_or(model.layers);
  model.width = GetFlag(FLAGS_width).value_or(model.width);
  model.heads = GetFlag(FLAGS_heads).value_or(model.heads);
  model.keyHeads = GetFlag(FLAGS_kv_heads).value_or(model.heads);
  model.mlp = GetFlag(FLAGS_mlp).value_or(
      4 * std::clamp<int64_t>(model.width, 0, Shape::MaxElements));
  model.vocabulary = GetFlag(FLAGS_vocab).value_or(model.vocabulary);
  model.dropout = GetFlag(FLAGS_dropout);
  WEFT_ASSIGN_OR_RETURN(model.dtype, readDType(GetFlag(FLAGS_dtype)));
  WEFT_ASSIGN_OR_RETURN(model.paramDType,
                        readDType(GetFlag(FLAGS_param_dtype)));

  recipe.length = GetFlag(FLAGS_seq).value_or(recipe.length);
  model.context = std::max(model.context, recipe.length);
  recipe.batch = GetFlag(FLAGS_batch).value_or(recipe.batch);
  recipe.learningRate = GetFlag(FLAGS_lr).value_or(recipe.learningRate);
  recipe.warmup = GetFlag(FLAGS_warmup);
  recipe.steps = GetFlag(FLAGS_steps);
  recipe.method =
      method == "sgd" ? GptRecipe::Method::Sgd : GptRecipe::Method::AdamW;
  recipe.weightDecay = GetFlag(FLAGS_weight_decay);
  recipe.clip = GetFlag(FLAGS_clip);
  recipe.seed = GetFlag(FLAGS_seed);
  return recipe;
}

static absl::StatusOr<JitOptions> readOptions() {
  JitOptions options{.profile = !GetFlag(FLAGS_profile).empty()};
  WEFT_RETURN_IF_ERROR(checkTarget(GetFlag(FLAGS_target)));
  WEFT_ASSIGN_OR_RETURN(options.mesh, Mesh::parse(GetFlag(FLAGS_mesh)));
  WEFT_ASSIGN_OR_RETURN(options.uneven, parseUneven(GetFlag(FLAGS_uneven)));
  options.context = Context({.threads = GetFlag(FLAGS_threads)});
  return models::withStandardAxes(std::move(options));
}

absl::StatusOr<TrainSettings> readFlags() {
  TrainSettings settings{.data = GetFlag(FLAGS_data),
                         .metrics = GetFlag(FLAGS_metrics),
                         .report = GetFlag(FLAGS_report),
                         .emitIR = GetFlag(FLAGS_emit_ir),
                         .profile = GetFlag(FLAGS_profile),
                         .evalEvery = GetFlag(FLAGS_eval_every),
                         .sample = GetFlag(FLAGS_sample),
                         .dryRun = GetFlag(FLAGS_dry_run)};
  if (settings.evalEvery < 0 || settings.sample < 0 ||
      GetFlag(FLAGS_threads) < 0)
    return invalidArgument(
        "--eval-every, --sample and --threads cannot be negative");
  WEFT_ASSIGN_OR_RETURN(settings.recipe, readRecipe());
  WEFT_ASSIGN_OR_RETURN(settings.options, readOptions());
  return settings;
}

} // namespace weft::tools
