#include "weft/Search/Calibration.h"

#include "weft/Hardware/CostModel.h"
#include "weft/Support/Status.h"
#include "weft/Trace/Contractions.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Jit.h"
#include "weft/Trace/Layout.h"
#include "weft/Trace/Random.h"
#include "weft/Trace/Reductions.h"
#include "weft/Trace/Transforms.h"

#include <chrono>
#include <cmath>

namespace weft {
namespace {

/// A kernel on one tensor, whose first dimension runs over the devices.
struct Probe {
  /// Without that dimension.
  TensorType type;
  std::function<Tensor(const Tensor &)> kernel;
  /// The operations or bytes of one device.
  double amount = 1;
};

class Calibrator {
public:
  Calibrator(const Context &context, int64_t devices)
      : options{.mesh = {{"device", devices}},
                .shardings = {{"result", {"device"}}},
                .name = "calibration",
                .context = context},
        devices(devices) {}

  /// The mean time of runs that fill `duration`, after one that warms up.
  absl::StatusOr<double> secondsOf(const Probe &probe, double duration) const {
    // Tensor cores draw less power on zeros, and then run faster.
    std::vector<int64_t> sizes = {devices};
    sizes.insert(sizes.end(), probe.type.shape.begin(), probe.type.shape.end());
    auto fill = [&] {
      return randomUniform(randomKey(0), Shape(sizes)).astype(probe.type.dtype);
    };
    WEFT_ASSIGN_OR_RETURN(Tensor x, jit(fill, options)());
    auto run = jit([&](const Tensor &y) { return probe.kernel(y); }, options);
    auto meanOf = [&](int runs) -> absl::StatusOr<double> {
      auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < runs; ++i) {
        WEFT_ASSIGN_OR_RETURN(Tensor y, run(x));
        WEFT_RETURN_IF_ERROR(y.wait());
      }
      std::chrono::duration<double> time =
          std::chrono::steady_clock::now() - start;
      // Every process must go on to the same sizes and counts.
      WEFT_ASSIGN_OR_RETURN(
          std::vector all,
          options.context.processes().allGather(
              "calibrating", absl::StrCat(time.count() / runs)));
      return std::stod(all[0]);
    };
    WEFT_RETURN_IF_ERROR(meanOf(1).status());
    WEFT_ASSIGN_OR_RETURN(double seconds, meanOf(2));
    return seconds >= duration ? seconds
                               : meanOf(int(std::ceil(duration / seconds)));
  }

  /// Doubles the size until the time is long enough to tell, or the size is as
  /// large as in a real step.
  absl::StatusOr<double> rateOf(
      int64_t size, int64_t most,
      const std::function<absl::StatusOr<Probe>(int64_t size)> &probeOf) const {
    // A chip holds its best rate only for moments.
    constexpr double LongEnough = 0.02, Sustained = 0.5;
    for (;; size *= 2) {
      WEFT_ASSIGN_OR_RETURN(Probe probe, probeOf(size));
      WEFT_ASSIGN_OR_RETURN(double seconds, secondsOf(probe, 0));
      if (seconds < LongEnough && size < most)
        continue;
      WEFT_ASSIGN_OR_RETURN(seconds, secondsOf(probe, Sustained));
      return probe.amount / seconds;
    }
  }

  /// What one more of these steps adds to a chain of them.
  absl::StatusOr<double>
  latencyOf(const std::function<Tensor(const Tensor &)> &step) const {
    constexpr int Count = 32;
    auto chain = [&](Tensor x) {
      for (int i = 0; i < Count; ++i)
        x = optimizationBarrier(step(x));
      return x;
    };
    WEFT_ASSIGN_OR_RETURN(double seconds, secondsOf({{DType::F32, {8}}, chain},
                                                    /*duration=*/0.02));
    return seconds / Count;
  }

private:
  JitOptions options;
  int64_t devices;
};

Probe matmulOf(DType dtype, int64_t side) {
  return {{dtype, {side, side}},
          [](const Tensor &x) { return matmul(x, x); },
          2 * std::pow(double(side), 3)};
}

Probe attentionOf(int64_t length) {
  constexpr int64_t Heads = 16, HeadSize = 64;
  AttentionSizes sizes{Heads, length, length, HeadSize, 0, true};
  double flops = flopsOf(sizes);
  sizes.isGradient = true;
  return {{DType::BF16, {length, Heads, HeadSize}},
          [](const Tensor &x) {
            auto [y, pullback] = vjp(
                [](const Tensor &q) {
                  return attention(q, q, q, {.causal = true});
                },
                x);
            return pullback(y);
          },
          flops + flopsOf(sizes)};
}

/// Activations in a row, so that their arithmetic outlasts their traffic.
absl::StatusOr<Probe> arithmeticOf(int64_t size) {
  auto kernel = [](Tensor x) {
    for (int i = 0; i < 4; ++i)
      x = x * (1 + tanh(x + x * x * x)) / 4;
    return x;
  };
  Probe probe{{DType::BF16, {size}}, kernel, 0};
  WEFT_ASSIGN_OR_RETURN(Plan plan,
                        jit(kernel).plan(Topology::nominal(false, 1),
                                         Tensor::abstract(probe.type)));
  for (const Step &step : plan.executable->steps)
    probe.amount += step.instructions;
  return probe;
}

Tensor allReduce(const Tensor &x) { return x + sum(x, 0, KeepDims::Yes); }

} // namespace

absl::StatusOr<Topology> calibrate(const Context &context, int64_t devices) {
  constexpr int64_t Longest = 1 << 26;
  if (devices < 1)
    return invalidArgument("expected at least one device to calibrate");
  WEFT_ASSIGN_OR_RETURN(Devices found, context.runtime().open(devices));
  Calibrator calibrator(context, devices);
  Chip chip{.name = found.name,
            .memoryBytes = found.memory / (found.shareMemory ? found.count : 1),
            .reservedBytes =
                Topology::nominal(context.options().target == Target::Cuda, 1)
                    .chip.reservedBytes,
            .matmulEfficiency = 1,
            .memoryEfficiency = 1,
            .linkEfficiency = 1,
            .multiprocessors = found.multiprocessors};
  WEFT_ASSIGN_OR_RETURN(
      chip.flops,
      calibrator.rateOf(64, 8192, std::bind_front(matmulOf, DType::BF16)));
  WEFT_ASSIGN_OR_RETURN(
      chip.f32Flops,
      calibrator.rateOf(64, 8192, std::bind_front(matmulOf, DType::F32)));
  WEFT_ASSIGN_OR_RETURN(double attention,
                        calibrator.rateOf(16, 8192, attentionOf));
  chip.attentionEfficiency = std::min(attention / chip.flops, 1.0);
  WEFT_ASSIGN_OR_RETURN(chip.memoryBandwidth,
                        calibrator.rateOf(1 << 14, Longest, [](int64_t size) {
                          return Probe{{DType::F32, {size}},
                                       [](const Tensor &x) { return x + 1; },
                                       8 * double(size)};
                        }));
  WEFT_ASSIGN_OR_RETURN(chip.instructionRate,
                        calibrator.rateOf(1 << 16, Longest, arithmeticOf));
  WEFT_ASSIGN_OR_RETURN(
      chip.kernelSeconds,
      calibrator.latencyOf([](const Tensor &x) { return x + 1; }));

  double link = chip.memoryBandwidth;
  if (devices > 1) {
    WEFT_ASSIGN_OR_RETURN(chip.collectiveSeconds,
                          calibrator.latencyOf(allReduce));
    WEFT_ASSIGN_OR_RETURN(
        link, calibrator.rateOf(1 << 14, Longest, [&](int64_t size) {
          return Probe{{DType::F32, {size}},
                       allReduce,
                       double(bytesSent(CollectiveKind::AllReduce, devices,
                                        4 * size, {}))};
        }));
  }
  return Topology{"this machine", chip, {{"switch", devices, link}}};
}

} // namespace weft
