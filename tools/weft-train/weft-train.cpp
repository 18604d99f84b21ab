// Trains a model from weft/Models, through the public API alone.

#include "CommandLine.h"
#include "Flags.h"
#include "Progress.h"
#include "weft/Executable/Report.h"
#include "weft/Support/File.h"

#include <chrono>
#include <cmath>
#include <iostream>

using namespace weft;
using models::Trainer;
using tools::TrainSettings;

static absl::StatusOr<Corpus> loadCorpus(const Trainer &trainer,
                                         const TrainSettings &settings) {
  const models::Recipe &recipe = settings.recipe;
  WEFT_ASSIGN_OR_RETURN(
      Corpus corpus,
      settings.data == "synthetic"
          ? Corpus::synthetic(std::max<int64_t>(1 << 16, 2 * recipe.length),
                              int32_t(recipe.model.vocabulary))
          : Corpus::open(settings.data));
  WEFT_RETURN_IF_ERROR(trainer.check(corpus));
  return corpus;
}

/// The step's arguments, with no data: every refusal comes before any memory is
/// taken.
static absl::StatusOr<Trainer::State>
abstractState(const Trainer &trainer, const TrainSettings &settings) {
  WEFT_ASSIGN_OR_RETURN(Trainer::State state, trainer.init.evalShape());
  if (!settings.emitIR.empty()) {
    WEFT_ASSIGN_OR_RETURN(
        std::string text,
        trainer.step.emitIR(abstractOf(state), trainer.abstractBatch()));
    WEFT_RETURN_IF_ERROR(writeFile(settings.emitIR, text));
  }
  return state;
}

static absl::Status dryRun(const Trainer &trainer,
                           const TrainSettings &settings) {
  WEFT_ASSIGN_OR_RETURN(Trainer::State state, abstractState(trainer, settings));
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
  if (!settings.report.empty())
    WEFT_RETURN_IF_ERROR(writeReport(settings.report, plan));
  return plan.checkFits();
}

static absl::StatusOr<Compiled> compileStep(const Trainer &trainer,
                                            const TrainSettings &settings) {
  int64_t count = settings.options.mesh.deviceCount();
  WEFT_ASSIGN_OR_RETURN(Devices devices,
                        settings.options.context.runtime().open(count));
  WEFT_ASSIGN_OR_RETURN(Trainer::State state, abstractState(trainer, settings));
  WEFT_ASSIGN_OR_RETURN(
      Compiled step,
      trainer.step.compile(std::move(state), trainer.abstractBatch()));
  Plan plan = step.plan();
  std::cout
      << absl::StrFormat(
             "%d parameters on %d %s device%s, %s each; compiled in %.2f s\n",
             plan.parameters, count, devices.name, count == 1 ? "" : "s",
             formatBytes(plan.summary.peakBytes), plan.compileSeconds)
      << std::flush;
  for (const std::string &line : plainKernels(step.executable()))
    std::cout << "slow: " << line << "\n";
  if (!settings.report.empty())
    WEFT_RETURN_IF_ERROR(writeReport(settings.report, plan));
  WEFT_RETURN_IF_ERROR(plan.checkFits(
      devices.memory / (devices.shareMemory ? count : 1), "this machine"));
  return step;
}

static absl::StatusOr<Trainer::State> train(const Trainer &trainer,
                                            const Corpus &corpus,
                                            const TrainSettings &settings) {
  const models::Recipe &recipe = settings.recipe;
  tools::Progress progress(recipe.steps, recipe.batch * recipe.length);
  if (!settings.metrics.empty())
    WEFT_RETURN_IF_ERROR(progress.openMetrics(settings.metrics));

  WEFT_ASSIGN_OR_RETURN(Trainer::State state, trainer.init());
  for (int64_t step = 1; step <= recipe.steps; ++step) {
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
      return invalidArgument("the loss is ", loss, " at step ", step,
                             "\n  help: --check-finite names the op; a lower "
                             "--lr or a wider --dtype may avoid it");

    if (settings.evalEvery > 0 &&
        (step % settings.evalEvery == 0 || step == recipe.steps)) {
      WEFT_ASSIGN_OR_RETURN(double heldOut, trainer.evaluate(state, corpus));
      WEFT_RETURN_IF_ERROR(progress.evaluated(step, heldOut));
    }
  }
  return state;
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
  std::string text = "ms a step  count  work\n";
  for (const Compiled::ProfileEntry &entry : step.profile())
    absl::StrAppendFormat(&text, "%9.3f  %5d  %s  %s\n",
                          1e3 * entry.seconds / double(settings.recipe.steps),
                          entry.steps, entry.description,
                          toString(entry.location));
  return writeFile(settings.profile, text);
}

static absl::Status run(const std::vector<std::string> &) {
  WEFT_ASSIGN_OR_RETURN(TrainSettings settings, tools::readFlags());
  WEFT_ASSIGN_OR_RETURN(Trainer trainer,
                        Trainer::create(settings.recipe, settings.options));
  if (settings.dryRun)
    return dryRun(trainer, settings);
  WEFT_ASSIGN_OR_RETURN(Corpus corpus, loadCorpus(trainer, settings));
  WEFT_ASSIGN_OR_RETURN(Compiled step, compileStep(trainer, settings));
  WEFT_ASSIGN_OR_RETURN(Trainer::State state, train(trainer, corpus, settings));
  if (settings.options.verify)
    std::cout << "verified: every step matched the one-device program\n";
  if (!settings.profile.empty())
    WEFT_RETURN_IF_ERROR(writeProfile(step, settings));
  return corpus.isText() && settings.sample > 0 &&
                 settings.recipe.design != models::Design::T5
             ? printSample(trainer, state, settings)
             : absl::OkStatus();
}

int main(int argc, char **argv) {
  return tools::runTool(
      argc, argv,
      "weft-train --model=gpt-mini --data=FILE --mesh=data=2,tensor=2", 0, run);
}
