#include "Notices.h"

#include "CommandLine.h"

#include <filesystem>

namespace weft::tools {

using absl::StrCat;
using models::Recipe;

static void reportLayoutFlags(const TrainSettings &settings) {
  const JitOptions &options = settings.options;
  const Precision &precision = settings.recipe.model.precision;
  auto splits = [&](const char *name) {
    std::optional axis = options.mesh.find(name);
    return axis && options.mesh.axes()[*axis].size > 1;
  };
  auto needs = [&](const char *flag, bool has, const char *what) {
    if (wasGiven(flag) && !has)
      settings.note(StrCat("--", flag, " does nothing without ", what));
  };
  bool isNarrow = byteWidth(precision.compute) == 2;
  bool hasExperts = settings.recipe.model.experts.count > 0;
  if (splits("expert") && !hasExperts && !options.autoShard)
    settings.note(
        "the model has no experts, so the expert axis only splits the batch");
  if (precision.fp8Matmuls && hasExperts)
    settings.note("the experts' matmuls stay in --dtype, and not in fp8");
  needs("schedule", splits("stage"), "a stage axis");
  needs("shard-optimizer", splits("data") || splits("seq"),
        "a data or seq axis");
  needs("round-partial-sums", splits("tensor") && isNarrow,
        "a tensor axis and a 16-bit --dtype");
  needs("round-activations", isNarrow, "a 16-bit --dtype");
  needs("sequence-parallel",
        splits("tensor") &&
            settings.recipe.length %
                    options.mesh.axes()[*options.mesh.find("tensor")].size ==
                0,
        "a tensor axis that divides --seq");
  if (splits("stage") && settings.recipe.model.remat &&
      options.pipeline.schedule == PipelineSchedule::ZeroBubble)
    settings.note(
        "remat saves little under --schedule=zero-bubble, which keeps "
        "what the weights' gradients read");
  needs("fold-norms", precision.compute == DType::BF16, "--dtype=bf16");
  needs("gpu-arch",
        options.context.options().target == Target::Cuda ||
            wasGiven("topology"),
        "--target=cuda");
  needs("reduction-dtype",
        options.mesh.deviceCount() > 1 || settings.recipe.microbatches > 1,
        "a mesh or microbatches");
  needs("threads",
        options.context.options().target == Target::Cpu || settings.search,
        "--target=cpu");
}

static void reportTrainingFlags(const TrainSettings &settings) {
  const Recipe &recipe = settings.recipe;
  auto needs = [&](const char *flag, bool has, const char *what) {
    if (wasGiven(flag) && !has)
      settings.warn(StrCat("--", flag, " does nothing without ", what));
  };
  for (const char *flag : {"checkpoint-every", "checkpoint-keep"})
    needs(flag, !settings.checkpointDir.empty(), "--checkpoint-dir");
  needs("eval-batches", settings.evalEvery > 0, "--eval-every");
  needs("val-data", settings.evalEvery > 0, "--eval-every");
  needs("export-dtype",
        !settings.exportDir.empty() || !settings.exportAdapterDir.empty(),
        "--export or --export-adapter");
  if (!settings.model.folder.empty() && !wasGiven("data") && recipe.steps > 0)
    settings.note(
        "without --data, the pretrained model learns a synthetic pattern");
  if (recipe.model.lora && settings.model.folder.empty())
    settings.note(
        "without --init-from, the weights beside the adapters stay random");
  if (recipe.model.lora && recipe.model.experts.count > 0)
    settings.note("the experts and their routers get no adapters");
  needs("weight-decay",
        recipe.method == Recipe::Method::AdamW ||
            recipe.method == Recipe::Method::Muon || recipe.weightDecay == 0,
        "--optimizer=adamw or muon");
  if (int64_t left = recipe.steps % recipe.updateEvery; left > 0)
    settings.warn(
        StrCat("the last ",
               left == 1 ? "step changes" : StrCat(left, " steps change"),
               " no weight, since --update-every=", recipe.updateEvery,
               " does not divide --steps=", recipe.steps),
        {StrCat("use --steps=", recipe.steps - left + recipe.updateEvery)});
  if (settings.options.checkFinite &&
      recipe.model.precision.compute == DType::F16)
    settings.note("--check-finite also stops at a gradient's overflow, which "
                  "loss scaling would skip");
  if (recipe.steps > 0 && recipe.learningRate == 0)
    settings.note("no weight changes, since --lr is 0");
  for (const auto &[flag, folder] :
       {std::pair("export", settings.exportDir),
        {"export-adapter", settings.exportAdapterDir},
        {"checkpoint-dir", settings.checkpointDir}})
    if (wasGiven(flag) && folder.empty())
      settings.note(StrCat("--", flag, " is empty, so it saves nothing"));
  if (recipe.decaySteps > std::max<int64_t>(recipe.steps - recipe.warmup, 0))
    settings.note("--decay-steps reaches into the --warmup, so the rate falls "
                  "only once that is over");
  if (recipe.steps > 0 && recipe.warmup > recipe.steps)
    settings.note(StrCat("the run ends within its --warmup of ", recipe.warmup,
                         " steps, so the rate stays below --lr"));
}

static void reportUnused(const TrainSettings &settings, const char *by,
                         std::initializer_list<const char *> flags) {
  std::vector<std::string> unused;
  for (const char *flag : flags)
    if (wasGiven(flag))
      unused.push_back(StrCat("--", flag));
  if (!unused.empty())
    settings.note(StrCat(by, " does not use ", absl::StrJoin(unused, ", ")));
}

void reportIdleFlags(const TrainSettings &settings) {
  reportLayoutFlags(settings);
  // Transformers applies an adapter that lies beside the model.
  if (std::error_code ignored;
      settings.adapterDir.empty() && !settings.model.folder.empty() &&
      std::filesystem::exists(settings.model.folder + "/adapter_config.json",
                              ignored))
    settings.warn("the adapter in '" + settings.model.folder + "' is not used",
                  {"name that folder in --adapter too"});
  if (settings.dryRun)
    reportUnused(settings, "a dry run",
                 {"data", "val-data", "metrics", "eval-every", "eval-batches",
                  "sample", "profile", "verify", "checkpoint-dir",
                  "checkpoint-every", "checkpoint-keep", "export",
                  "export-adapter", "export-dtype"});
  else if (settings.evaluatesOnly)
    reportUnused(settings, "--eval-only",
                 {"steps", "epochs", "optimizer", "lr", "warmup", "lr-schedule",
                  "decay-steps", "weight-decay", "clip", "update-every",
                  "remat", "eval-every", "sample", "profile", "report",
                  "print-rules", "checkpoint-every", "checkpoint-keep",
                  "export-dtype"});
  else
    reportTrainingFlags(settings);
}

std::string whyNoSample(const TrainSettings &settings, const Corpus &corpus) {
  if (!corpus.isText())
    return "the data is not text";
  if (settings.recipe.design == models::Design::T5)
    return "T5 does not continue a text";
  return settings.recipe.length > 1 ? "" : "--seq is 1";
}

absl::Status inTermsOfFlags(const absl::Status &status) {
  std::vector<Diagnostic> errors = diagnosticsOf(status);
  if (!absl::IsInvalidArgument(status) || errors[0].location.file.empty())
    return status;
  for (Diagnostic &error : errors) {
    error.location = {};
    for (auto [rule, flag] : {std::pair("the batch's axes", "--batch"),
                              {"the batch's sequence axes", "--seq"},
                              {"axis 'embed'", "--width"},
                              {"axis 'heads'", "--heads"},
                              {"axis 'key_heads'", "--kv-heads"},
                              {"axis 'expert'", "--experts"},
                              {"axis 'mlp'", "--mlp"},
                              {"axis 'vocab'", "--vocab"}})
      if (error.message.find(rule) != std::string::npos)
        error.help.push_back(
            StrCat("or change ", flag, ", which sets that size"));
  }
  return toStatus(errors, status.code());
}

} // namespace weft::tools
