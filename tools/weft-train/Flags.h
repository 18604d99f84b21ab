// weft-train's flags, as values.

#ifndef WEFT_TOOLS_WEFT_TRAIN_FLAGS_H
#define WEFT_TOOLS_WEFT_TRAIN_FLAGS_H

#include "CommandLine.h"
#include "weft/Models/Adapter.h"
#include "weft/Models/Layouts.h"
#include "weft/Models/Pretrained.h"
#include "weft/Models/Trainer.h"

ABSL_DECLARE_FLAG(std::string, adapter);
ABSL_DECLARE_FLAG(bool, dry_run);
ABSL_DECLARE_FLAG(std::string, profile);

namespace weft::tools {

struct TrainSettings {
  models::Recipe recipe;
  JitOptions options;
  std::string data, metrics, report, emitIR, profile;
  int64_t evalEvery = 0, evalBatches = 0, sample = 0;
  bool dryRun = false;
  std::optional<Topology> topology;
  /// Empty if the topology is a named one.
  std::string topologyFile;
  /// The file that --calibrate writes.
  std::string calibration;
  /// For a plan, or 0.
  double totalTokens = 0;
  bool printsRules = false;
  /// For --mesh=auto. The recipe and options then still need their layout.
  std::optional<SearchOptions> search;
  std::string checkpointDir, exportDir;
  int64_t checkpointEvery = 0;
  int checkpointKeep = 0;
  /// The recipe's, with the folder of its first weights, if any.
  models::Pretrained model;
  std::string validationData, adapterDir, exportAdapterDir;
  /// The first weights of the recipe's adapters, if they are not new.
  models::Weights adapters;
  std::optional<DType> exportDType;
  /// If it is given, the recipe still needs its steps.
  std::optional<double> epochs;
  bool evaluatesOnly = false;
  /// Only the first process prints and writes files.
  bool isFirst = true;
  /// Those of the last step, if the experts have a capacity.
  std::shared_ptr<Tensor> droppedTokens = std::make_shared<Tensor>();

  void warn(const std::string &message,
            std::vector<std::string> help = {}) const {
    options.context.report({.severity = Diagnostic::Severity::Warning,
                            .message = message,
                            .help = std::move(help)});
  }
  void note(const std::string &message) const {
    options.context.report(
        {.severity = Diagnostic::Severity::Remark, .message = message});
  }
};

absl::StatusOr<TrainSettings> readFlags();

/// The flags that ask for it.
std::string flagsFor(const ParallelConfig &layout);

Help trainingHelp();

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_FLAGS_H
