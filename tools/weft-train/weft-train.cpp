// Trains a model from weft/Models, through the public API alone.

#include "CommandLine.h"
#include "Keeper.h"
#include "Progress.h"
#include "weft/Executable/Report.h"
#include "weft/Support/File.h"

#include "absl/strings/str_format.h"

#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <thread>
#include <unistd.h>

using namespace weft;
using models::Trainer;
using tools::TrainSettings;

static absl::StatusOr<Corpus> loadCorpus(const Trainer &trainer,
                                         const TrainSettings &settings) {
  const models::Recipe &recipe = settings.recipe;
  WEFT_ASSIGN_OR_RETURN(
      Corpus corpus,
      settings.data == "synthetic"
          ? Corpus::synthetic(
                std::clamp<int64_t>(2 * recipe.batch * recipe.length, 1 << 16,
                                    1 << 28),
                int32_t(recipe.model.vocabulary))
          : Corpus::open(settings.data));
  if (corpus.isText() && !settings.model.folder.empty() &&
      recipe.model.vocabulary > 256)
    return invalidArgument("'", settings.data,
                           "' would be read as bytes, but the pretrained model "
                           "has its own tokens\n  help: tokenize it into a "
                           ".npy file, as docs/fine-tuning.md shows");
  WEFT_RETURN_IF_ERROR(trainer.check(corpus));
  return corpus;
}

/// The step's state, with no data: every refusal comes before any memory is
/// taken.
static absl::StatusOr<Trainer::State>
abstractState(const Trainer &trainer, const TrainSettings &settings) {
  WEFT_ASSIGN_OR_RETURN(Trainer::State state, trainer.init.evalShape());
  if (!settings.emitIR.empty() && settings.isFirst) {
    WEFT_ASSIGN_OR_RETURN(
        std::string text,
        trainer.step.emitIR(abstractOf(state), trainer.abstractBatch()));
    WEFT_RETURN_IF_ERROR(writeFile(settings.emitIR, text));
  }
  return state;
}

static absl::Status report(const Plan &plan, const TrainSettings &settings) {
  return settings.report.empty() || !settings.isFirst
             ? absl::OkStatus()
             : writeReport(settings.report, plan);
}

static absl::Status dryRun(const Trainer &trainer, Trainer::State state,
                           const TrainSettings &settings) {
  Plan plan;
  if (settings.topology) {
    WEFT_ASSIGN_OR_RETURN(plan, trainer.step.plan(*settings.topology,
                                                  std::move(state),
                                                  trainer.abstractBatch()));
  } else {
    WEFT_ASSIGN_OR_RETURN(
        Compiled step,
        trainer.step.compile(std::move(state), trainer.abstractBatch()));
    plan = step.plan();
  }
  std::cout << briefReport(plan) << std::flush;
  WEFT_RETURN_IF_ERROR(report(plan, settings));
  return plan.checkFits();
}

static absl::StatusOr<Compiled> compileStep(const Trainer &trainer,
                                            Trainer::State state,
                                            const TrainSettings &settings) {
  const Context &context = settings.options.context;
  int64_t count = settings.options.mesh.deviceCount(),
          processes = context.processes().count();
  if (count < processes)
    return invalidArgument(
        processes, " processes need as many devices, but the mesh has ", count,
        "\n  help: give a mesh, such as --mesh=data=", processes);
  WEFT_ASSIGN_OR_RETURN(Devices devices, context.runtime().open(count));
  WEFT_ASSIGN_OR_RETURN(
      Compiled step,
      trainer.step.compile(std::move(state), trainer.abstractBatch()));
  Plan plan = step.plan();
  std::cout
      << absl::StrFormat(
             "%d parameters on %d %s device%s%s, %s each; compiled in %.2f s\n",
             plan.parameters, count, devices.name, count == 1 ? "" : "s",
             processes == 1 ? ""
                            : absl::StrCat(" in ", processes, " processes"),
             formatBytes(plan.summary.peakBytes), plan.compileSeconds)
      << std::flush;
  for (const std::string &line : plainKernels(step.executable()))
    std::cout << "slow: " << line << "\n";
  WEFT_RETURN_IF_ERROR(report(plan, settings));
  WEFT_RETURN_IF_ERROR(
      plan.checkFits(devices.memory / (devices.shareMemory ? devices.count : 1),
                     "this machine"));
  return step;
}

/// From the newest checkpoint, or else pretrained weights, or else the seed.
static absl::StatusOr<Restored<Trainer::State>>
firstState(const Trainer &trainer, const Trainer::State &like,
           tools::Keeper &keeper, const TrainSettings &settings) {
  WEFT_ASSIGN_OR_RETURN(std::optional resumed, keeper.resume(like));
  if (resumed) {
    std::cout << "resuming after step " << resumed->step << "\n" << std::flush;
    return *std::move(resumed);
  }
  Restored<Trainer::State> first;
  if (settings.model.folder.empty()) {
    WEFT_ASSIGN_OR_RETURN(first.tree, trainer.init());
  } else {
    WEFT_ASSIGN_OR_RETURN(models::Weights weights,
                          settings.model.load(like.params));
    WEFT_ASSIGN_OR_RETURN(first.tree, trainer.initFrom(std::move(weights)));
  }
  return first;
}

static absl::Status takeStep(const Trainer &trainer, const Corpus &corpus,
                             int64_t step, Trainer::State &state,
                             tools::Progress &progress,
                             const TrainSettings &settings) {
  auto start = std::chrono::steady_clock::now();
  WEFT_ASSIGN_OR_RETURN(TokenBatch batch, trainer.batchAt(corpus, step - 1));
  WEFT_ASSIGN_OR_RETURN(auto result,
                        trainer.step(std::move(state), std::move(batch)));
  state = std::move(result.state);
  WEFT_ASSIGN_OR_RETURN(double loss, result.loss.item<double>());
  WEFT_ASSIGN_OR_RETURN(double norm, result.gradientNorm.item<double>());
  std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  WEFT_RETURN_IF_ERROR(progress.trained(step, loss, norm, elapsed.count()));
  if (!std::isfinite(loss))
    return invalidArgument("the loss is ", loss,
                           "\n  help: --check-finite names the op; a lower "
                           "--lr or a wider --dtype may avoid it");
  if (settings.evalEvery == 0 ||
      (step % settings.evalEvery != 0 && step != settings.recipe.steps))
    return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(double heldOut, trainer.evaluate(state, corpus));
  return progress.evaluated(step, heldOut);
}

static absl::StatusOr<Trainer::State> train(const Trainer &trainer,
                                            const Corpus &corpus,
                                            const Trainer::State &like,
                                            const TrainSettings &settings) {
  const models::Recipe &recipe = settings.recipe;
  tools::Keeper keeper(trainer, settings, corpus);
  WEFT_ASSIGN_OR_RETURN(Restored first,
                        firstState(trainer, like, keeper, settings));
  tools::Progress progress(recipe.steps, recipe.batch * recipe.length);
  if (!settings.metrics.empty() && settings.isFirst)
    WEFT_RETURN_IF_ERROR(progress.openMetrics(settings.metrics, first.step));
  keeper.catchSignals();
  for (int64_t step = first.step + 1; step <= recipe.steps; ++step) {
    absl::Status status =
        takeStep(trainer, corpus, step, first.tree, progress, settings);
    if (status.ok())
      status = keeper.afterStep(step, first.tree);
    if (!status.ok())
      return absl::Status(status.code(),
                          absl::StrCat(status.message(), "\n  at step ", step));
  }
  WEFT_RETURN_IF_ERROR(keeper.wait());
  if (!settings.exportDir.empty())
    WEFT_RETURN_IF_ERROR(keeper.checkWorthKeeping(first.tree));
  return std::move(first.tree);
}

static absl::Status printSample(const Trainer &trainer,
                                const Trainer::State &state,
                                const TrainSettings &settings) {
  auto limit =
      int32_t(std::min<int64_t>(settings.recipe.model.vocabulary, 256));
  WEFT_ASSIGN_OR_RETURN(std::vector bytes,
                        trainer.sample(state, {'\n'}, settings.sample, limit));
  std::string text;
  // A control character could be a command to the terminal.
  for (int32_t byte : bytes)
    text += byte == '\n' || (byte >= ' ' && byte <= '~') ? char(byte) : '?';
  std::cout << "\nA sample:\n" << text << "\n";
  return absl::OkStatus();
}

static absl::Status writeProfile(const Compiled &step,
                                 const TrainSettings &settings) {
  std::string text = "ms in all  count  work\n";
  for (const Compiled::ProfileEntry &entry : step.profile())
    absl::StrAppendFormat(&text, "%9.3f  %5d  %s  %s\n", 1e3 * entry.seconds,
                          entry.steps, entry.description,
                          toString(entry.location));
  if (!settings.profile.ends_with(".txt")) {
    WEFT_ASSIGN_OR_RETURN(text, step.trace());
  }
  return settings.isFirst ? writeFile(settings.profile, text)
                          : absl::OkStatus();
}

/// The search is deterministic, so every process chooses the same.
static absl::Status chooseLayout(TrainSettings &settings) {
  WEFT_ASSIGN_OR_RETURN(Ranking ranking,
                        models::searchLayouts(settings.recipe, settings.options,
                                              *settings.search));
  std::cout << briefReport(ranking, tools::flagsFor) << "\n" << std::flush;
  return models::applyLayout(ranking.best[0].layout, settings.recipe,
                             settings.options);
}

static absl::Status run(TrainSettings &settings) {
  if (settings.search)
    WEFT_RETURN_IF_ERROR(chooseLayout(settings));
  WEFT_ASSIGN_OR_RETURN(Trainer trainer,
                        Trainer::create(settings.recipe, settings.options));
  WEFT_ASSIGN_OR_RETURN(Trainer::State like, abstractState(trainer, settings));
  if (settings.dryRun)
    return dryRun(trainer, like, settings);
  WEFT_ASSIGN_OR_RETURN(Corpus corpus, loadCorpus(trainer, settings));
  if (std::error_code error; !settings.exportDir.empty() && settings.isFirst)
    if (std::filesystem::create_directories(settings.exportDir, error);
        error || access(settings.exportDir.c_str(), W_OK) != 0)
      return invalidArgument("cannot export to '", settings.exportDir,
                             "': expected a folder that can be written");
  WEFT_ASSIGN_OR_RETURN(Compiled step, compileStep(trainer, like, settings));
  WEFT_ASSIGN_OR_RETURN(Trainer::State state,
                        train(trainer, corpus, like, settings));
  if (settings.options.verify)
    std::cout << "verified: every step matched the one-device program\n";
  if (!settings.profile.empty())
    WEFT_RETURN_IF_ERROR(writeProfile(step, settings));
  if (!settings.exportDir.empty())
    WEFT_RETURN_IF_ERROR(
        settings.model.save(settings.exportDir, state.params,
                            {.context = settings.options.context}));
  bool samples = corpus.isText() && settings.sample > 0 &&
                 settings.recipe.design != models::Design::T5 &&
                 settings.recipe.length > 1;
  return samples ? printSample(trainer, state, settings) : absl::OkStatus();
}

static absl::Status start(const std::vector<std::string> &) {
  WEFT_ASSIGN_OR_RETURN(TrainSettings settings, tools::readFlags());
  if (settings.isFirst)
    return run(settings);
  std::cout.setstate(std::ios::badbit);
  absl::Status status = run(settings);
  if (status.ok())
    return status;
  // If the first process has the error too, it ends the run before this one
  // prints.
  std::this_thread::sleep_for(std::chrono::seconds(3));
  return {status.code(),
          absl::StrCat(status.message(), "\n  in process ",
                       settings.options.context.processes().rank())};
}

int main(int argc, char **argv) {
  return tools::runTool(
      argc, argv,
      "weft-train --model=gpt-mini --data=FILE --mesh=data=2,tensor=2", 0,
      start);
}
