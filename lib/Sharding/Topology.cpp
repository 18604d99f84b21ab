#include "weft/Sharding/Topology.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "weft/Sharding/Mesh.h"
#include "weft/Support/Status.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace weft {
namespace {

constexpr int64_t GB = 1'000'000'000, GiB = int64_t(1) << 30;

/// From the vendors' figures. TPUs take six passes for a full f32 product.
struct Family {
  Chip chip;
  double link;
  /// Between GPUs of different nodes; 0 for a TPU.
  double network = 0;
  int torusRank = 0;
  /// How many a name counts for each chip, and how many of those are devices.
  int counted = 1, devices = 1;
};

Chip gpu(Chip chip, int64_t multiprocessors) {
  chip.multiprocessors = multiprocessors;
  return chip;
}

std::map<std::string, Family> families() {
  return {
      {"a100",
       {gpu({"A100", 312e12, 19.5e12, 80 * GB, 2 * GiB, 2000e9}, 108), 300e9,
        25e9}},
      {"h100",
       {gpu({"H100", 989e12, 67e12, 80 * GB, 2 * GiB, 3350e9}, 132), 450e9,
        50e9}},
      {"h200",
       {gpu({"H200", 989e12, 67e12, 141 * GB, 2 * GiB, 4800e9}, 132), 450e9,
        50e9}},
      {"tpu-v3",
       {{"TPU v3 core", 61.5e12, 61.5e12 / 6, 16 * GiB, GiB / 2, 450e9},
        70e9,
        0,
        2,
        2,
        2}},
      {"tpu-v4",
       {{"TPU v4", 275e12, 275e12 / 6, 32 * GiB, GiB, 1200e9}, 50e9, 0, 3, 2}},
      {"tpu-v5e",
       {{"TPU v5e", 197e12, 197e12 / 6, 16 * GB, GiB / 2, 819e9}, 50e9, 0, 2}},
      {"tpu-v5p",
       {{"TPU v5p", 459e12, 459e12 / 6, 95 * GiB, GiB, 2765e9},
        100e9,
        0,
        3,
        2}}};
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
    if (count > Node)
      topology.levels.push_back({"nodes", count / Node, family.network});
    topology.levels.push_back({"switch", std::min(count, Node), family.link});
    return topology;
  }
  if (count % family.counted != 0)
    return invalidArgument("there is no topology '", name,
                           "': its name counts cores, two to a chip");
  for (char axis = 'x';
       int64_t side : sidesOf(count / family.counted, family.torusRank))
    topology.levels.push_back(
        {std::string(1, axis++), side, family.link / family.devices, true});
  if (family.devices > 1)
    topology.levels.push_back(
        {"cores", family.devices, family.chip.memoryBandwidth});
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

int64_t Topology::deviceCount() const {
  int64_t devices = 1;
  for (const Level &level : levels)
    devices *= level.size;
  return devices;
}

} // namespace weft
