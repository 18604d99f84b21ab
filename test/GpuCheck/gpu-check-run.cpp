// Checks and times the cases in the current folder. It links no compiler and no
// CPU back end.

#include "CommandLine.h"
#include "absl/flags/flag.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "weft/Executable/Format.h"
#include "weft/Runtime/CUDA/CudaBackend.h"
#include "weft/Runtime/Runtime.h"
#include "weft/Support/File.h"
#include "weft/Support/Safetensors.h"
#include "weft/Support/Status.h"

#include <chrono>
#include <filesystem>
#include <iostream>
#include <random>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>

ABSL_FLAG(
    std::string, record, "",
    "the kernel cache in which to record that the Hopper kernels have passed");
ABSL_FLAG(unsigned, seconds, 120, "after how long a case counts as hung");

using namespace weft;

/// The largest difference, relative to the largest element of its result. Some
/// of a step's gradients are all but zero, so they count from the largest one.
static double errorOf(const NamedTensors &found, const NamedTensors &expected) {
  std::vector<std::pair<double, double>> errorsAndSizes;
  double floor = 1e-30, worst = 0;
  for (const auto &[name, tensor] : expected) {
    std::vector<double> a = found.at(name).toVector<double>(),
                        b = tensor.toVector<double>();
    auto &[error, size] = errorsAndSizes.emplace_back();
    for (size_t i = 0; i < a.size(); ++i) {
      error =
          std::isnan(a[i]) ? INFINITY : std::max(error, std::abs(a[i] - b[i]));
      size = std::max(size, std::abs(b[i]));
    }
    if (name.find("optimizer") != std::string::npos && isFloat(tensor.dtype()))
      floor = std::max(floor, size);
  }
  for (auto [error, size] : errorsAndSizes)
    worst = std::max(worst, error / std::max(size, floor));
  return worst;
}

static absl::Status expectEqualReplicas(const DeviceTensor &tensor) {
  for (const DeviceShard &shard : tensor.shards) {
    const DeviceShard &first =
        *std::ranges::find(tensor.shards, shard.box, &DeviceShard::box);
    WEFT_ASSIGN_OR_RETURN(HostTensor own, Runtime::fetch(tensor, shard));
    WEFT_ASSIGN_OR_RETURN(HostTensor other, Runtime::fetch(tensor, first));
    if (own != other)
      return absl::InternalError(absl::StrCat("GPUs ", first.device, " and ",
                                              shard.device, " differ"));
  }
  return absl::OkStatus();
}

/// The first run launches each step alone, the second captures CUDA graphs, and
/// the others replay them.
static absl::StatusOr<std::string> check(Runtime &runtime,
                                         const Executable &executable,
                                         const std::string &name,
                                         double tolerance, int rounds) {
  WEFT_ASSIGN_OR_RETURN(NamedTensors inputs, readSafetensors(name + ".inputs"));
  WEFT_ASSIGN_OR_RETURN(NamedTensors expected,
                        readSafetensors(name + ".expected"));
  WEFT_ASSIGN_OR_RETURN(auto loaded,
                        runtime.load(std::make_shared<Executable>(executable)));
  double error = 0;
  for (int round = 0; round < rounds; ++round) {
    std::vector<DeviceTensor> placed;
    for (const Port &port : executable.inputs) {
      WEFT_ASSIGN_OR_RETURN(placed.emplace_back(),
                            runtime.place(inputs.at(port.name), executable.mesh,
                                          port.sharding, port.stages));
    }
    WEFT_ASSIGN_OR_RETURN(std::vector results, runtime.run(*loaded, placed));
    NamedTensors found;
    for (size_t i = 0; i < results.size(); ++i) {
      WEFT_RETURN_IF_ERROR(expectEqualReplicas(results[i]));
      WEFT_ASSIGN_OR_RETURN(found[executable.outputs[i].name],
                            Runtime::fetch(results[i]));
    }
    error = std::max(error, errorOf(found, expected));
  }
  std::string text =
      absl::StrFormat("error %.1e of %.0e allowed", error, tolerance);
  if (error > tolerance)
    return absl::InternalError(text);
  return "ok, " + text;
}

/// Tensor cores draw less power on zeros, and then run faster.
static HostTensor noiseFor(const TensorType &type) {
  static std::minstd_rand random;
  HostTensor tensor(type);
  dispatch(type.dtype, [&]<class T>(T) {
    for (T &value : tensor.values<T>())
      value = T(isFloat(type.dtype) ? float(random() % 1024) / 32768
                                    : float(random() % 32));
  });
  return tensor;
}

static absl::StatusOr<std::string>
measure(Runtime &runtime, const Executable &executable, double flops) {
  using Clock = std::chrono::steady_clock;
  WEFT_ASSIGN_OR_RETURN(auto loaded,
                        runtime.load(std::make_shared<Executable>(executable)));
  std::vector<DeviceTensor> kept;
  for (const Port &port : executable.inputs) {
    WEFT_ASSIGN_OR_RETURN(
        kept.emplace_back(),
        runtime.place(noiseFor(port.type), executable.mesh, port.sharding));
  }
  double seconds = 0;
  for (int rounds : {3, 20}) {
    Clock::time_point start = Clock::now();
    for (int round = 0; round < rounds; ++round) {
      std::vector<DeviceTensor> inputs = kept;
      // What a result overwrites is donated, and then comes back as that
      // result.
      for (Alias alias : executable.stages[0].aliases)
        kept[alias.input].shards.clear();
      WEFT_ASSIGN_OR_RETURN(std::vector outputs, runtime.run(*loaded, inputs));
      for (Alias alias : executable.stages[0].aliases)
        kept[alias.input].shards = outputs[alias.output].shards;
    }
    WEFT_RETURN_IF_ERROR(runtime.wait());
    seconds =
        std::chrono::duration<double>(Clock::now() - start).count() / rounds;
  }
  return absl::StrFormat("%9.3f ms %7.1f TFLOP/s", 1e3 * seconds,
                         flops / seconds / 1e12);
}

namespace {

struct Contender {
  const char *name;
  CudaOptions options;
  /// It takes part where an executable has a routine of one of these kinds.
  std::vector<LaunchSequence::Kind> kinds;

  bool suits(const Executable &executable) const {
    return kinds.empty() ||
           std::ranges::any_of(
               executable.gpu.plans, [&](const KernelChoices &plan) {
                 return std::ranges::find_first_of(plan.routines, kinds, {},
                                                   &LaunchSequence::kind) !=
                        plan.routines.end();
               });
  }
  bool isHopper() const { return options.matmul == MatmulChoice::Hopper; }
};

struct Case {
  std::string action, name;
  /// A check's tolerance, or a timing's operations.
  double figure = 0;
};

enum Outcome : uint8_t { Passed, Failed, Skipped, Crashed };

} // namespace

static std::vector<Contender> contenders() {
  using enum LaunchSequence::Kind;
  auto choose = [](MatmulChoice matmul,
                   AttentionChoice other = AttentionChoice::Weft) {
    return CudaOptions{
        .matmul = matmul, .attention = other, .convolution = other};
  };
  return {{"cublaslt", choose(MatmulChoice::CublasLt), {CublasLt}},
          {"cudnn",
           choose(MatmulChoice::Weft, AttentionChoice::Cudnn),
           {Cudnn, CudnnConvolution}},
          {"weft", choose(MatmulChoice::Weft)},
          {"hopper", choose(MatmulChoice::Hopper), {Hopper}},
          {"auto", {.cacheDirectory = absl::GetFlag(FLAGS_record)}}};
}

static void report(const Case &each, const Contender &contender,
                   const std::string &text) {
  std::cout << absl::StrFormat("%-40s %-8s %s\n", each.name, contender.name,
                               text)
            << std::flush;
}

static Outcome attempt(const Case &each, const Executable &executable,
                       const Contender &contender) {
  // A kernel that fails its check at load, or a capture that fails, is replaced
  // with a warning.
  bool hasWarned = false, lacksAlgorithm = false;
  Runtime runtime(
      createCudaBackend(contender.options, [&](const Diagnostic &diagnostic) {
        if (diagnostic.severity != Diagnostic::Severity::Warning)
          return;
        tools::printWarning(diagnostic);
        (absl::StrContains(diagnostic.message, "has no algorithm")
             ? lacksAlgorithm
             : hasWarned) = true;
      }));
  // A race may show in one run of many.
  absl::StatusOr<std::string> text =
      each.action == "check" ? check(runtime, executable, each.name,
                                     each.figure, contender.isHopper() ? 20 : 3)
                             : measure(runtime, executable, each.figure);
  for (auto [cause, reason] :
       {std::pair("but the driver shows", "too few GPUs"),
        {"cannot load cuDNN", "no cuDNN"},
        {"need sm_90", "not sm_90"}})
    if (absl::StrContains(text.status().message(), cause)) {
      report(each, contender, absl::StrCat("skipped: ", reason));
      return Skipped;
    }
  // As for fp8 on an A100. What passed is then not the library's kernel.
  if (lacksAlgorithm && text.ok() && !hasWarned) {
    report(each, contender, "skipped: no algorithm for this GPU");
    return Skipped;
  }
  report(each, contender,
         text.value_or("FAILED: " + std::string(text.status().message())));
  return text.ok() && !hasWarned ? Passed : Failed;
}

/// A fault on a GPU spoils its whole process, so this one never opens the
/// driver.
static Outcome inOwnProcess(absl::FunctionRef<Outcome()> body) {
  std::cout << std::flush;
  pid_t child = fork();
  if (child == 0) {
    alarm(absl::GetFlag(FLAGS_seconds));
    _exit(body());
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status)
             ? Outcome(WEXITSTATUS(status))
             : Crashed;
}

static Outcome nameTheGpu() {
  absl::StatusOr<Devices> devices = Runtime(createCudaBackend()).open(1);
  std::cout << (devices.ok() ? "On: " + devices->name
                             : std::string(devices.status().message()))
            << "\n"
            << std::flush;
  return devices.ok() ? Passed : Failed;
}

/// Leaves or removes the record that lets `auto` choose the Hopper kernels.
static Outcome record(bool havePassed) {
  std::string cache = absl::GetFlag(FLAGS_record);
  if (cache.empty())
    return Skipped;
  return inOwnProcess([&] {
    absl::StatusOr<Devices> devices = Runtime(createCudaBackend()).open(1);
    if (!devices.ok())
      return Failed;
    std::string path = hopperRecordIn(cache, devices->name);
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
    if (!havePassed)
      return Passed;
    std::filesystem::create_directories(cache, ignored);
    absl::Status written = writeFile(path, "");
    std::cout << (written.ok() ? "With --gpu-arch=sm_90, auto may now choose "
                                 "the Hopper kernels on this machine."
                               : written.message())
              << "\n"
              << std::flush;
    return written.ok() ? Passed : Failed;
  });
}

static absl::Status runCases(const std::vector<std::string> &arguments) {
  WEFT_ASSIGN_OR_RETURN(std::string list, readFile(arguments[0]));
  if (inOwnProcess(nameTheGpu) != Passed)
    return absl::FailedPreconditionError("there is no GPU to check");
  std::vector<Case> cases;
  std::istringstream lines(list);
  for (Case each; lines >> each.action >> each.name >> each.figure;)
    cases.push_back(each);
  int failures = 0, hopperPasses = 0, hopperFailures = 0;
  auto runAll = [&](const char *action) {
    for (const Case &each : cases) {
      if (each.action != action)
        continue;
      WEFT_ASSIGN_OR_RETURN(std::string bytes, readFile(each.name + ".weft"));
      WEFT_ASSIGN_OR_RETURN(Executable executable, deserialize(bytes));
      for (const Contender &contender : contenders()) {
        if (!contender.suits(executable) ||
            (contender.options.matmul == MatmulChoice::Auto &&
             each.action == "check"))
          continue;
        Outcome outcome =
            inOwnProcess([&] { return attempt(each, executable, contender); });
        if (outcome == Crashed)
          report(each, contender, "FAILED: it crashed or hung");
        bool hasFailed = outcome != Passed && outcome != Skipped;
        failures += hasFailed;
        hopperPasses += contender.isHopper() && outcome == Passed;
        // The run may be cut short, so a failure counts at once.
        if (contender.isHopper() && hasFailed && ++hopperFailures == 1)
          record(false);
      }
    }
    return absl::OkStatus();
  };
  WEFT_RETURN_IF_ERROR(runAll("check"));
  if (hopperPasses > 0 && hopperFailures == 0)
    failures += record(true) == Failed;
  WEFT_RETURN_IF_ERROR(runAll("time"));
  if (failures > 0)
    return absl::InternalError(absl::StrCat(failures, " failed"));
  std::cout << "All passed.\n";
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  return tools::runTool(argc, argv, {"gpu-check-run cases.txt"}, 1, runCases);
}
