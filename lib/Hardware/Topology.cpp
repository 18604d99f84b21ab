#include "weft/Hardware/Topology.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "weft/Sharding/Mesh.h"
#include "weft/Support/Status.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace weft {
namespace {

constexpr int64_t MiB = int64_t(1) << 20, GiB = int64_t(1) << 30;

/// From the vendors' figures. TPUs take six passes for a full f32 product.
struct Family {
  Chip chip;
  double link;
  /// Between GPUs of different nodes, or TPUs of different pods.
  double network = 0;
  int torusRank = 0;
  /// The chips in the largest slice.
  int64_t podChips = 0;
  /// How many a name counts for each chip, and how many of those are devices.
  int counted = 1, devices = 1;
};

/// What single kernels reach. docs/planning.md has the sources.
struct Efficiencies {
  double matmul, attention, memory;
};
constexpr Efficiencies Ampere{0.87, 0.64, 0.85}, Hopper{0.8, 0.45, 0.9};

/// `memory` is what nvidia-smi shows.
Family gpu(const char *name, double flops, double f32Flops, int64_t memory,
           double bandwidth, int64_t multiprocessors, double link,
           double network, Efficiencies reach) {
  Chip chip{name, flops, f32Flops, memory, 2 * GiB, bandwidth};
  chip.multiprocessors = multiprocessors;
  chip.matmulEfficiency = reach.matmul;
  chip.attentionEfficiency = reach.attention;
  chip.memoryEfficiency = reach.memory;
  return {chip, link, network};
}

Chip tpu(const char *name, double flops, int64_t memory, int64_t reserved,
         double bandwidth) {
  return {name, flops, flops / 6, memory, reserved, bandwidth};
}

std::map<std::string, Family> families() {
  return {{"a100", gpu("A100", 312e12, 19.5e12, 81920 * MiB, 2000e9, 108, 300e9,
                       25e9, Ampere)},
          {"h100", gpu("H100", 989e12, 67e12, 81559 * MiB, 3350e9, 132, 450e9,
                       50e9, Hopper)},
          {"h200", gpu("H200", 989e12, 67e12, 143771 * MiB, 4800e9, 132, 450e9,
                       50e9, Hopper)},
          {"tpu-v3",
           {tpu("TPU v3 core", 61.5e12, 16 * GiB, GiB / 2, 450e9), 70e9,
            3.125e9, 2, 1024, 2, 2}},
          {"tpu-v4",
           {tpu("TPU v4", 275e12, 32 * GiB, GiB, 1200e9), 50e9, 6.25e9, 3, 4096,
            2}},
          {"tpu-v5e",
           {tpu("TPU v5e", 197e12, 16 * GiB, GiB / 2, 819e9), 50e9, 3.125e9, 2,
            256}},
          {"tpu-v5p",
           {tpu("TPU v5p", 459e12, 95 * GiB, GiB, 2765e9), 100e9, 6.25e9, 3,
            6144, 2}}};
}

/// The sides that are nearest to equal, rising. A 3D torus is built of cubes
/// of 4.
std::vector<int64_t> sidesOf(int64_t chips, int rank) {
  int64_t unit = rank == 3 && chips % 64 == 0 ? 4 : 1;
  int64_t left = chips / (unit * unit * unit);
  std::vector<int64_t> sides;
  for (; rank > 0; --rank) {
    auto side = int64_t(std::pow(double(left), 1.0 / rank) + 1e-6);
    while (left % side != 0)
      --side;
    sides.push_back(side * unit);
    left /= side;
  }
  std::ranges::sort(sides);
  return sides;
}

/// The chips lie in the fewest equal slices that each fit a pod. A 3D slice
/// wraps around if it is made of whole cubes, and a 2D one where it spans the
/// pod.
std::vector<Topology::Level> levelsOfTpus(const Family &family, int64_t chips) {
  bool isFlat = family.torusRank == 2;
  auto podSide = std::llround(std::sqrt(double(family.podChips)));
  int64_t slices = 1;
  while (chips % slices != 0 || chips / slices > family.podChips ||
         (isFlat && sidesOf(chips / slices, 2).back() > podSide))
    ++slices;
  chips /= slices;

  std::vector<Topology::Level> levels;
  if (slices > 1)
    levels.push_back({"slices", slices, family.network / family.devices});
  for (char axis = 'x'; int64_t side : sidesOf(chips, family.torusRank))
    levels.push_back({std::string(1, axis++), side,
                      family.link / family.devices, true,
                      isFlat ? side == podSide : chips % 64 == 0});
  if (family.devices > 1)
    levels.push_back({"cores", family.devices, family.chip.memoryBandwidth});
  return levels;
}

} // namespace

absl::StatusOr<Topology> Topology::named(const std::string &name) {
  constexpr int64_t Node = 8;
  std::map all = families();
  size_t dash = name.rfind('-');
  auto found = all.find(name.substr(0, dash));
  int64_t count = 0;
  if (found == all.end() || !absl::SimpleAtoi(name.substr(dash + 1), &count) ||
      count < 1 || count > Mesh::MaxDevices)
    return invalidArgument("there is no topology '", absl::CEscape(name),
                           "'; expected a100-N, h100-N, h200-N, tpu-v3-N, "
                           "tpu-v4-N, tpu-v5e-N or tpu-v5p-N, "
                           "with N from 1 to ",
                           Mesh::MaxDevices, ", or a .json file");
  const Family &family = found->second;
  Topology topology{name, family.chip};
  if (family.torusRank == 0) {
    if (count > Node && count % Node != 0)
      return invalidArgument("there is no topology '", name,
                             "': its GPUs come in nodes of ", Node);
    if (count > Node) {
      topology.levels.push_back({"nodes", count / Node, family.network});
      // NCCL then has more communicators, and buffers for the network.
      topology.chip.reservedBytes *= 2;
    }
    topology.levels.push_back({"switch", std::min(count, Node), family.link});
    return topology;
  }
  if (count % family.counted != 0)
    return invalidArgument("there is no topology '", name,
                           "': its name counts cores, two to a chip");
  topology.levels = levelsOfTpus(family, count / family.counted);
  return topology;
}

Topology Topology::nominal(bool hasGpus, int64_t devices) {
  if (hasGpus)
    return {"GPUs", families().at("a100").chip, {{"device", devices, 100e9}}};
  Chip core{"CPU core", 200e9, 100e9, 1024 * GiB, 0, 20e9};
  core.kernelSeconds = core.collectiveSeconds = 5e-7;
  return {"CPUs", core, {{"device", devices, 10e9}}};
}

absl::Status Topology::validate() const {
  constexpr size_t MaxLevels = 6;
  auto refuse = [&](const auto &...what) {
    return invalidArgument("expected the topology '", absl::CEscape(name),
                           "' to have ", what...);
  };
  auto isRate = [](double rate) { return rate >= 1 && std::isfinite(rate); };
  if (!isRate(chip.flops) || !isRate(chip.f32Flops) ||
      !isRate(chip.memoryBandwidth))
    return refuse("flops, f32_flops and memory_bandwidth of at least 1");
  if (chip.instructionRate != 0 && !isRate(chip.instructionRate))
    return refuse("an instruction_rate of 0, or of at least 1");
  if (chip.reservedBytes < 0 || chip.memoryBytes <= chip.reservedBytes)
    return refuse(
        "more memory_bytes than reserved_bytes, and at least 0 of those");
  for (double part : {chip.matmulEfficiency, chip.attentionEfficiency,
                      chip.memoryEfficiency, chip.linkEfficiency})
    if (std::isnan(part) || part < 1e-3 || part > 1)
      return refuse("efficiencies from 0.001 to 1");
  for (double seconds : {chip.kernelSeconds, chip.collectiveSeconds})
    if (std::isnan(seconds) || seconds < 0 || seconds > 1)
      return refuse("kernel_seconds and collective_seconds from 0 to 1");
  if (chip.multiprocessors < 0 ||
      chip.multiprocessors > Chip::MaxMultiprocessors)
    return refuse("0 to ", Chip::MaxMultiprocessors, " multiprocessors");
  if (levels.empty() || levels.size() > MaxLevels)
    return refuse("1 to ", MaxLevels, " levels");
  int64_t devices = 1;
  for (const Level &level : levels) {
    if (level.size < 1 || level.size > Mesh::MaxDevices / devices ||
        !isRate(level.bandwidth))
      return refuse(
          "a size and a bandwidth of at least 1 in each level, and at most ",
          Mesh::MaxDevices, " devices");
    devices *= level.size;
  }
  return absl::OkStatus();
}

bool Topology::hasTorus() const {
  return chip.multiprocessors == 0 &&
         std::ranges::any_of(levels, &Level::isRing);
}

int64_t Topology::deviceCount() const {
  int64_t devices = 1;
  for (const Level &level : levels)
    devices *= level.size;
  return devices;
}

} // namespace weft
