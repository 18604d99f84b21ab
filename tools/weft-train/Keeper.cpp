#include "Keeper.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"

#include <unistd.h>

#include <csignal>

namespace weft::tools {

/// When the first signal came, in milliseconds.
static std::atomic<int64_t> toldToStopAt = 0;

static void onSignal(int signal) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000 + 1, first = 0;
  // Wrappers such as timeout pass one signal on twice.
  if (!toldToStopAt.compare_exchange_strong(first, now) && now - first > 1000)
    _exit(128 + signal);
}

static std::string describeDesign(const models::Recipe &recipe) {
  const models::ModelConfig &model = recipe.model;
  const nn::RotaryScaling &scaling = model.rotaryScaling;
  return absl::StrCat(
      "design ", int(recipe.design), ", epsilon ",
      model.normEpsilon.value_or(0), ", window ", model.window, ", rotary ",
      absl::StrJoin({model.rotaryBase.value_or(0),
                     double(model.rotarySize.value_or(0)), scaling.factor,
                     double(scaling.originalContext), scaling.lowTurns,
                     scaling.highTurns},
                    " "),
      "\n");
}

Keeper::Keeper(const models::Trainer &trainer, const TrainSettings &settings,
               const Corpus &corpus)
    : trainer(trainer), settings(settings),
      design(describeDesign(settings.recipe)),
      order(absl::StrCat("seed ", settings.recipe.seed, ", batches of ",
                         settings.recipe.batch, " x ", settings.recipe.length,
                         " and ", corpus.size(), " tokens")) {
  if (!settings.checkpointDir.empty())
    checkpoints.emplace(
        settings.checkpointDir,
        CheckpointOptions{settings.checkpointKeep, settings.options.context});
}

absl::StatusOr<std::optional<Restored<Keeper::State>>>
Keeper::resume(const State &like) {
  if (!checkpoints)
    return std::nullopt;
  WEFT_RETURN_IF_ERROR(checkpoints->claim());
  absl::StatusOr restored = checkpoints->restore(like);
  if (absl::IsNotFound(restored.status()))
    return std::nullopt;
  WEFT_RETURN_IF_ERROR(restored.status());
  if (!restored->userBytes.starts_with(design))
    return invalidArgument("the checkpoint in '", settings.checkpointDir,
                           "' is of a model with other settings\n  it had ",
                           absl::CEscape(restored->userBytes.substr(
                               0, restored->userBytes.find('\n'))),
                           "\n  this has ", design,
                           "  help: give the same --model or --init-from");
  if (restored->userBytes.erase(0, design.size()) != order)
    settings.options.context.report(
        {Diagnostic::Severity::Warning,
         {},
         absl::StrCat(
             "the data will come in another order: the checkpoint had ",
             absl::CEscape(restored->userBytes), ", but this run has ",
             order)});
  return *std::move(restored);
}

void Keeper::catchSignals() const {
  struct sigaction action{};
  action.sa_handler = onSignal;
  action.sa_flags = SA_RESTART;
  for (int signal : {SIGTERM, SIGINT})
    if (checkpoints)
      sigaction(signal, &action, nullptr);
}

absl::Status Keeper::afterStep(int64_t step, const State &state) {
  if (!checkpoints)
    return absl::OkStatus();
  // All stop at the same step, whichever was told.
  absl::Status stop = settings.options.context.processes().agree(
      "finishing a step", checkpoints->hasFailed() ? absl::AbortedError("")
                          : toldToStopAt           ? absl::CancelledError("")
                                                   : absl::OkStatus());
  if (absl::IsAborted(stop))
    return wait();
  if (!stop.ok() && !absl::IsCancelled(stop))
    return stop;
  bool isLast = step == settings.recipe.steps;
  if (!stop.ok() || isLast ||
      (settings.checkpointEvery > 0 && step % settings.checkpointEvery == 0)) {
    WEFT_RETURN_IF_ERROR(checkWorthKeeping(state));
    WEFT_RETURN_IF_ERROR(checkpoints->save(step, state, design + order));
  }
  if (stop.ok() || isLast)
    return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(wait());
  return absl::CancelledError(
      absl::StrCat("stopped by a signal, and saved in '",
                   settings.checkpointDir, "'; run the same command to go on"));
}

absl::Status Keeper::checkWorthKeeping(const State &state) const {
  WEFT_ASSIGN_OR_RETURN(Tensor verdict, trainer.isFinite(state));
  WEFT_ASSIGN_OR_RETURN(bool isFinite, verdict.item<bool>());
  return isFinite ? absl::OkStatus()
                  : invalidArgument("the state has a NaN or an infinity, so it "
                                    "is not saved\n  help: --check-finite "
                                    "names the op; a lower --lr may avoid it");
}

absl::Status Keeper::wait() {
  return checkpoints ? checkpoints->wait() : absl::OkStatus();
}

} // namespace weft::tools
