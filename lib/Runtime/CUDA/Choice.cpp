#include "Choice.h"

#include "Trial.h"
#include "absl/strings/str_format.h"
#include "weft/Support/Checksum.h"
#include "weft/Support/File.h"

#include <filesystem>

namespace weft::cuda {

constexpr int Default = 0, Other = 1;

static bool hasRival(const GpuPlan &plan) {
  return plan.routines[Other].kind == GpuRoutine::Kind::CublasLt;
}

/// Of all that a trial's outcome depends on.
static uint64_t checksumOf(const Launcher &launcher, const GpuPlan &plan) {
  std::string text =
      absl::StrCat(launcher.gpu.name, " ", driver().version, " ",
                   hasRival(plan) ? blas().cublasLtGetVersion() : 0);
  for (const GpuRoutine &routine : plan.routines)
    for (const GpuLaunch &launch : routine.launches)
      text += launcher.code.kernels[launch.kernel].ptx;
  return weft::checksumOf(text);
}

static absl::StatusOr<int> holdTrial(const std::shared_ptr<Machine> &machine,
                                     Launcher &launcher, const Step &step) {
  for (int routine : {Default, Other})
    WEFT_RETURN_IF_ERROR(launcher.prepare(step, routine).status());
  Trial trial(machine, launcher, step);
  WEFT_ASSIGN_OR_RETURN(bool agree, trial.routinesAgree());
  if (!hasRival(launcher.code.plans[step.plan]))
    return agree ? Default : Other;
  if (!agree)
    return absl::InternalError(absl::StrCat(
        toString(step.location),
        ": error: Weft's matmul and cuBLASLt's "
        "disagree on this ",
        launcher.gpu.name,
        "\n  help: please report it; "
        "tools/gpu-check shows which is wrong, and --matmul forces the other"));
  WEFT_ASSIGN_OR_RETURN(float own, trial.milliseconds(Default));
  WEFT_ASSIGN_OR_RETURN(float library, trial.milliseconds(Other));
  return library < own ? Other : Default;
}

static absl::StatusOr<int> recallTrial(const std::shared_ptr<Machine> &machine,
                                       Launcher &launcher, const Step &step) {
  uint64_t key = checksumOf(launcher, launcher.code.plans[step.plan]);
  if (machine->choices.contains(key))
    return machine->choices[key];
  const std::string &folder = machine->options.cacheDirectory;
  std::string path = absl::StrFormat("%s/%016x.choice", folder, key),
              stored = folder.empty() ? "" : readFile(path).value_or("");
  if (stored == "0" || stored == "1")
    return machine->choices[key] = stored == "1";

  WEFT_ASSIGN_OR_RETURN(int choice, holdTrial(machine, launcher, step));
  if (!folder.empty()) {
    std::error_code reportedBelow;
    std::filesystem::create_directories(folder, reportedBelow);
    if (absl::Status saved = writeFile(path, absl::StrCat(choice)); !saved.ok())
      machine->warn({}, std::string(saved.message()));
  }
  return machine->choices[key] = choice;
}

absl::StatusOr<int> chooseRoutine(const std::shared_ptr<Machine> &machine,
                                  Launcher &launcher, const Step &step) {
  const GpuPlan &plan = launcher.code.plans[step.plan];
  if (plan.routines.size() == 1)
    return Default;
  if (hasRival(plan)) {
    bool isForced = machine->options.matmul == MatmulChoice::CublasLt;
    if (!isForced && (machine->options.matmul == MatmulChoice::Weft ||
                      launcher.code.deterministic || !blas().status.ok()))
      return Default;
    WEFT_RETURN_IF_ERROR(blas().status);
    WEFT_ASSIGN_OR_RETURN(bool isPossible, launcher.prepare(step, Other));
    if (isForced && !isPossible)
      machine->warn(step.location, "cuBLASLt has no algorithm for this "
                                   "matmul, so Weft's kernel runs");
    if (isForced || !isPossible)
      return isPossible ? Other : Default;
  }

  absl::StatusOr<int> choice = recallTrial(machine, launcher, step);
  if (absl::IsResourceExhausted(choice.status())) {
    machine->warn(step.location, "the GPU has no room to try this kernel "
                                 "against another, so it runs unchecked");
    return Default;
  }
  if (choice.ok() && *choice == Other && !hasRival(plan))
    machine->warn(step.location,
                  "the fast kernel disagrees with the plain one on this GPU, "
                  "so the plain one runs; please report it");
  return choice;
}

} // namespace weft::cuda
