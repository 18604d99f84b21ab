// Checks and times the cases in the current folder. It links no compiler and no
// CPU back end.

#include "CommandLine.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "weft/Executable/Format.h"
#include "weft/Runtime/CUDA/CudaBackend.h"
#include "weft/Runtime/Runtime.h"
#include "weft/Support/File.h"
#include "weft/Support/Safetensors.h"
#include "weft/Support/Status.h"

#include <chrono>
#include <iostream>
#include <random>
#include <sstream>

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
/// the third replays them.
static absl::StatusOr<std::string> check(Runtime &runtime,
                                         const Executable &executable,
                                         const std::string &name,
                                         double tolerance) {
  WEFT_ASSIGN_OR_RETURN(NamedTensors inputs, readSafetensors(name + ".inputs"));
  WEFT_ASSIGN_OR_RETURN(NamedTensors expected,
                        readSafetensors(name + ".expected"));
  WEFT_ASSIGN_OR_RETURN(auto loaded,
                        runtime.load(std::make_shared<Executable>(executable)));
  double error = 0;
  for (int round = 0; round < 3; ++round) {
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

static bool offers(const Executable &executable, LaunchSequence::Kind kind) {
  return std::ranges::any_of(
      executable.gpu.plans, [&](const KernelChoices &plan) {
        return std::ranges::count(plan.routines, kind, &LaunchSequence::kind) >
               0;
      });
}

static absl::Status runCases(const std::vector<std::string> &arguments) {
  WEFT_ASSIGN_OR_RETURN(std::string list, readFile(arguments[0]));
  int failures = 0;
  // A kernel that fails its check at load, or a capture that fails, is replaced
  // with a warning.
  DiagnosticSink sink = [&](const Diagnostic &diagnostic) {
    tools::printWarning(diagnostic);
    failures += diagnostic.severity == Diagnostic::Severity::Warning;
  };
  std::map<std::string, Runtime> runtimes;
  for (const auto &[choice, options] : std::map<std::string, CudaOptions>{
           {"weft",
            {.matmul = MatmulChoice::Weft,
             .attention = AttentionChoice::Weft,
             .convolution = ConvolutionChoice::Weft}},
           {"cublaslt",
            {.matmul = MatmulChoice::CublasLt,
             .attention = AttentionChoice::Weft}},
           {"cudnn",
            {.matmul = MatmulChoice::Weft,
             .attention = AttentionChoice::Cudnn,
             .convolution = ConvolutionChoice::Cudnn}},
           {"auto", {}}})
    runtimes.try_emplace(choice, createCudaBackend(options, sink));
  WEFT_ASSIGN_OR_RETURN(Devices devices, runtimes.at("weft").open(1));
  std::cout << "On: " << devices.name << "\n";

  std::istringstream lines(list);
  std::string action, name;
  for (double figure = 0; lines >> action >> name >> figure;) {
    WEFT_ASSIGN_OR_RETURN(std::string bytes, readFile(name + ".weft"));
    WEFT_ASSIGN_OR_RETURN(Executable executable, deserialize(bytes));
    for (auto &[choice, runtime] : runtimes) {
      if ((choice == "cublaslt" &&
           !offers(executable, LaunchSequence::Kind::CublasLt)) ||
          (choice == "cudnn" &&
           !offers(executable, LaunchSequence::Kind::Cudnn) &&
           !offers(executable, LaunchSequence::Kind::CudnnConvolution)) ||
          (choice == "auto" && action == "check"))
        continue;
      absl::StatusOr<std::string> outcome = "skipped: too few GPUs";
      if (absl::Status opened =
              runtime.open(executable.mesh.deviceCount()).status();
          opened.message().find("but the driver shows") == std::string::npos)
        outcome = action == "check" ? check(runtime, executable, name, figure)
                                    : measure(runtime, executable, figure);
      if (absl::StrContains(outcome.status().message(), "cannot load cuDNN"))
        outcome = "skipped: no cuDNN";
      failures += !outcome.ok();
      std::cout << absl::StrFormat("%-40s %-8s %s\n", name, choice,
                                   outcome.value_or(
                                       "FAILED: " +
                                       std::string(outcome.status().message())))
                << std::flush;
    }
  }
  if (failures > 0)
    return absl::InternalError(absl::StrCat(failures, " failed"));
  std::cout << "All passed.\n";
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  return tools::runTool(argc, argv, {"gpu-check-run cases.txt"}, 1, runCases);
}
