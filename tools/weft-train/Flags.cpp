#include "Flags.h"

#include "Choose.h"
#include "MeshFlags.h"
#include "RecipeFlags.h"
#include "weft/Planning/Report.h"
#include "weft/Support/File.h"

#include <cmath>
#include <set>

ABSL_FLAG(std::string, export, "",
          "a folder for the trained model, as Transformers reads it");
ABSL_FLAG(std::string, export_dtype, "",
          "f32, bf16, f16, or source for that of --init-from; by default "
          "--param-dtype");
ABSL_FLAG(std::string, adapter, "",
          "a PEFT folder, whose adapters are trained further or evaluated");
ABSL_FLAG(std::string, export_adapter, "",
          "a folder for the adapters, as PEFT reads them");
ABSL_FLAG(std::string, checkpoint_dir, "",
          "a folder to save the run in, and resume it from");
ABSL_FLAG(int64_t, checkpoint_every, 500,
          "save this often, besides at the end and at a signal; 0 for never");
ABSL_FLAG(int, checkpoint_keep, 3, "how many checkpoints to keep");
ABSL_FLAG(absl::optional<double>, epochs, {},
          "in place of --steps: how often to go through the data");
ABSL_FLAG(bool, print_rules, false,
          "print the step's shardings as rules for a C++ program");
ABSL_FLAG(double, tokens, 0,
          "for a plan: how many the whole training takes, such as 15e12");
ABSL_FLAG(std::string, calibrate, "",
          "time this machine's devices, write them to a .json file for "
          "--topology, and stop");
ABSL_FLAG(std::string, data, "synthetic",
          "a file of text or tokens, a folder or pattern of such files, "
          "several of those with commas between, a mixture such as a:3,b:1, or "
          "synthetic");
ABSL_FLAG(std::string, val_data, "",
          "the data to evaluate on; by default the last tenth of --data");
ABSL_FLAG(bool, eval_only, false,
          "evaluate the model or its newest checkpoint, and train nothing");
ABSL_FLAG(std::string, metrics, "", "a JSON Lines file for each step's loss");
ABSL_FLAG(int64_t, eval_every, 0,
          "evaluate this often, and after the last step; 0 for never");
ABSL_FLAG(int64_t, eval_batches, 0,
          "the most batches in an evaluation; 0 for all");
ABSL_FLAG(int64_t, sample, 200,
          "bytes of text to generate at the end, if the data is text");
ABSL_FLAG(bool, dry_run, false, "compile the step, and stop");
ABSL_FLAG(std::string, report, "",
          "a .txt, .json or .html file for the step's plan");
ABSL_FLAG(std::string, emit_ir, "", "a file for the traced step");
ABSL_FLAG(std::string, profile, "",
          "a file for a Perfetto trace or, if it is .txt, a table of kernels");

namespace weft::tools {

using absl::GetFlag;

Help trainingHelp() {
  return {
      "weft-train --model=gpt-mini --data=FILE --mesh=data=2,tensor=2",
      {{"Model",
        "model init-from layers width heads kv-heads mlp vocab dropout"},
       {"Experts", "experts experts-per-token shared-experts capacity-factor "
                   "balance-loss router-z-loss"},
       {"LoRA", "lora lora-alpha lora-layers adapter export-adapter"},
       {"Data", "data val-data batch seq steps epochs seed"},
       {"Optimizer", "optimizer lr warmup lr-schedule decay-steps weight-decay "
                     "clip update-every"},
       {"Precision",
        "dtype param-dtype matmul-dtype reduction-dtype round-activations "
        "round-partial-sums fold-norms tf32"},
       {"Parallelism", "mesh shardings uneven shard-optimizer "
                       "sequence-parallel schedule chunks"},
       {"Saving memory", "microbatches remat memory-limit loss-chunk"},
       {"Outputs",
        "metrics eval-every eval-batches eval-only sample export export-dtype "
        "checkpoint-dir checkpoint-every checkpoint-keep"},
       {"Planning", "dry-run topology calibrate tokens report print-rules "
                    "layouts exhaustive"},
       {"Devices",
        "target threads gpu-arch matmul attention convolution cuda-graphs "
        "deterministic timeout cache kernel-cache"},
       {"Debugging", "verify check-finite profile emit-ir"}},
      absl::StrCat("Presets:\n  ", absl::StrJoin(models::presetNames(), " "),
                   R"(

Examples:
  Train a small GPT on four CPU devices, and resume it if it is stopped:
    weft-train --data=book.txt --mesh=data=2,tensor=2 --checkpoint-dir=run
  Fine-tune a Hugging Face model:
    weft-train --init-from=smol --data=chats.tokens --lora=16 --export-adapter=tuned
  Find a layout for 64 GPUs, without them:
    weft-train --model=llama3-8b --mesh=auto --topology=h100-64 --dry-run
)")};
}

static absl::StatusOr<std::string> readCalibration() {
  constexpr std::array Used = {
      "calibrate", "flagfile", "mesh",        "target",      "threads",
      "gpu-arch",  "matmul",   "attention",   "cuda-graphs", "deterministic",
      "timeout",   "cache",    "kernel-cache"};
  std::string file = GetFlag(FLAGS_calibrate);
  if (!wasGiven("calibrate"))
    return file;
  std::set<std::string> unused;
  for (const auto &[own, flag] : absl::GetAllFlags())
    if (std::string name = absl::StrReplaceAll(own, {{"_", "-"}});
        wasGiven(name) && std::ranges::count(Used, name) == 0)
      unused.insert("--" + name);
  if (!unused.empty())
    return invalidArgument(
        "--calibrate only times the devices, so it takes no ",
        absl::StrJoin(unused, ", "));
  if (extensionOf(file) != ".json")
    return invalidArgument("--calibrate needs a file named *.json");
  return file;
}

static absl::Status readExportDType(TrainSettings &settings) {
  WEFT_RETURN_IF_ERROR(choose(settings.exportDType, FLAGS_export_dtype,
                              {{"f32", DType::F32},
                               {"bf16", DType::BF16},
                               {"f16", DType::F16},
                               {"source", std::nullopt}}));
  if (GetFlag(FLAGS_export_dtype) != "source" || settings.dryRun)
    return absl::OkStatus();
  if (settings.model.folder.empty())
    return invalidArgument("--export-dtype=source needs --init-from");
  WEFT_ASSIGN_OR_RETURN(settings.exportDType, settings.model.storedDType());
  return absl::OkStatus();
}

static absl::Status readDuration(TrainSettings &settings) {
  if (absl::optional<double> epochs = GetFlag(FLAGS_epochs)) {
    if (wasGiven("steps"))
      return invalidArgument("give --steps or --epochs, not both");
    if (!std::isfinite(*epochs) || *epochs <= 0)
      return invalidArgument("expected --epochs above 0, but found ", *epochs);
    settings.epochs = *epochs;
  }
  for (const char *flag : {"epochs", "val-data"})
    if (wasGiven(flag) && settings.data == "synthetic" &&
        !settings.evaluatesOnly && !settings.dryRun)
      return invalidArgument("--", flag, " needs --data");
  if (settings.evaluatesOnly && !settings.adapterDir.empty() &&
      !settings.checkpointDir.empty())
    return invalidArgument(
        "--eval-only scores --adapter or --checkpoint-dir, not both");
  if (!settings.adapterDir.empty() && !wasGiven("data") &&
      !settings.evaluatesOnly && !settings.dryRun && GetFlag(FLAGS_steps) > 0)
    return invalidArgument("--adapter needs --data to train on\n  help: to "
                           "only merge it into an --export, give --steps=0");
  for (const char *flag : {"export", "export-adapter", "dry-run"})
    if (settings.evaluatesOnly && wasGiven(flag))
      return invalidArgument("--eval-only does not go with --", flag);
  return absl::OkStatus();
}

/// A search and a pipeline's cuts must keep to the limit too.
static void lowerMemory(Topology &machine, int64_t limit) {
  Chip &chip = machine.chip;
  if (limit == 0 || limit >= chip.memoryBytes - chip.reservedBytes)
    return;
  chip.memoryBytes = chip.reservedBytes + limit;
  machine.name += " under --memory-limit";
}

absl::StatusOr<TrainSettings> readFlags() {
  TrainSettings settings{.data = GetFlag(FLAGS_data),
                         .metrics = GetFlag(FLAGS_metrics),
                         .report = GetFlag(FLAGS_report),
                         .emitIR = GetFlag(FLAGS_emit_ir),
                         .profile = GetFlag(FLAGS_profile),
                         .evalEvery = GetFlag(FLAGS_eval_every),
                         .evalBatches = GetFlag(FLAGS_eval_batches),
                         .sample = GetFlag(FLAGS_sample),
                         .dryRun = GetFlag(FLAGS_dry_run),
                         .checkpointDir = GetFlag(FLAGS_checkpoint_dir),
                         .exportDir = GetFlag(FLAGS_export),
                         .checkpointEvery = GetFlag(FLAGS_checkpoint_every),
                         .checkpointKeep = GetFlag(FLAGS_checkpoint_keep),
                         .validationData = GetFlag(FLAGS_val_data),
                         .adapterDir = GetFlag(FLAGS_adapter),
                         .exportAdapterDir = GetFlag(FLAGS_export_adapter),
                         .evaluatesOnly = GetFlag(FLAGS_eval_only)};
  WEFT_RETURN_IF_ERROR(readDuration(settings));
  if (settings.checkpointEvery < 0 || settings.checkpointKeep < 1)
    return invalidArgument("--checkpoint-every cannot be negative, and "
                           "--checkpoint-keep must be at least 1");
  if (settings.evalEvery < 0 || settings.evalBatches < 0 || settings.sample < 0)
    return invalidArgument(
        "--eval-every, --eval-batches and --sample cannot be negative");
  // A validation set is evaluated on after the last step, at least.
  if (!settings.validationData.empty() && !wasGiven("eval-every"))
    settings.evalEvery = INT64_MAX;
  if (!searchesLayouts() &&
      (GetFlag(FLAGS_layouts) || GetFlag(FLAGS_exhaustive)))
    return invalidArgument("--layouts and --exhaustive need --mesh=auto");
  settings.totalTokens = GetFlag(FLAGS_tokens);
  if (wasGiven("tokens") &&
      !(settings.totalTokens >= 1 && std::isfinite(settings.totalTokens) &&
        settings.dryRun && wasGiven("topology")))
    return invalidArgument("--tokens predicts how long a training takes, so it "
                           "needs a count, --dry-run and --topology\n  help: "
                           "--steps or --epochs sets the length of a run");
  WEFT_ASSIGN_OR_RETURN(settings.calibration, readCalibration());
  settings.printsRules = GetFlag(FLAGS_print_rules);
  if (!settings.report.empty())
    WEFT_RETURN_IF_ERROR(checkReportName(settings.report));
  if (std::string name = GetFlag(FLAGS_topology); !name.empty()) {
    WEFT_ASSIGN_OR_RETURN(settings.topology, Topology::find(name));
    settings.topologyFile = extensionOf(name) == ".json" ? name : "";
    if (!settings.dryRun && !searchesLayouts() &&
        GetFlag(FLAGS_remat) != "auto" && GetFlag(FLAGS_shardings) != "auto" &&
        GetFlag(FLAGS_mesh).find("stage") == std::string::npos)
      return invalidArgument(
          "--topology is only planned for, so it needs --dry-run or "
          "--mesh=auto\n  help: Weft "
          "does not run on TPUs; to run on this machine's GPUs, give "
          "--target=cuda instead");
  } else if (searchesLayouts()) {
    return invalidArgument(
        "--mesh=auto needs a machine to predict times for\n  help: name one, "
        "as in --topology=h100-8, or describe yours in a .json file");
  }
  WEFT_ASSIGN_OR_RETURN(settings.recipe, readRecipe());
  settings.model = {settings.recipe.design, settings.recipe.model,
                    GetFlag(FLAGS_init_from)};
  WEFT_RETURN_IF_ERROR(readLora(settings));
  settings.recipe.model.lora = settings.model.config.lora;
  WEFT_RETURN_IF_ERROR(readExportDType(settings));
  if (!settings.exportDir.empty() || !settings.exportAdapterDir.empty())
    WEFT_RETURN_IF_ERROR(settings.model.checkSavable());
  WEFT_ASSIGN_OR_RETURN(settings.options, readOptions(settings.recipe));
  settings.options.onTap =
      [last = settings.droppedTokens](const std::string &,
                                      const Tensor &count) { *last = count; };
  settings.isFirst = settings.options.context.processes().rank() == 0;
  if (settings.topology)
    lowerMemory(*settings.topology,
                settings.options.context.options().memoryLimit);
  settings.options.pipeline.machine = settings.topology;
  if (searchesLayouts())
    settings.search = readSearch(settings);
  return settings;
}

} // namespace weft::tools
