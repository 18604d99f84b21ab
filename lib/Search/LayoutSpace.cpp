#include "LayoutSpace.h"

#include "weft/Support/Status.h"

#include <algorithm>
#include <numeric>

namespace weft::detail {

constexpr size_t MaxLayouts = 100'000;

static absl::Status validate(const SearchOptions &search) {
  constexpr size_t MaxAxes = 16;
  constexpr int64_t MaxBatch = int64_t(1) << 31;
  WEFT_RETURN_IF_ERROR(search.topology.validate());
  if (search.axes.empty() || search.axes.size() > MaxAxes)
    return invalidArgument(
        "expected 1 to ", MaxAxes, " mesh axes to search, but found ",
        search.axes.size(), "\n  help: name them in SearchOptions::axes");
  if (search.batch < 1 || search.batch > MaxBatch)
    return invalidArgument("expected a batch size from 1 to ", MaxBatch,
                           ", but found ", search.batch);
  if (search.microbatches.value_or(1) < 1)
    return invalidArgument("expected at least one microbatch, but found ",
                           *search.microbatches);
  if (search.keep < 1)
    return invalidArgument("expected to keep at least one layout, but found ",
                           search.keep);
  if (search.layers < 0 || search.threads < 0)
    return invalidArgument("a search's layers and threads cannot be negative");
  return absl::OkStatus();
}

/// Rising.
static std::vector<int64_t> divisorsOf(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t low = 1; low * low <= number; ++low)
    if (number % low == 0)
      divisors.insert(divisors.end(), {low, number / low});
  std::ranges::sort(divisors);
  divisors.erase(std::ranges::unique(divisors).begin(), divisors.end());
  return divisors;
}

/// Counts that are closer together differ too little to be worth a plan each.
static std::vector<int64_t> microbatchCounts(int64_t examples) {
  std::vector<int64_t> counts;
  for (int64_t count : divisorsOf(examples))
    if (counts.empty() || 2 * count >= 3 * counts.back())
      counts.push_back(count);
  return counts;
}

/// Shares `devices` among the axes from `first` on.
static void addMeshes(std::vector<Mesh::Dimension> &axes, size_t first,
                      int64_t devices, std::vector<Mesh> &meshes) {
  if (first + 1 == axes.size()) {
    axes[first].size = devices;
    meshes.emplace_back(axes);
    return;
  }
  for (int64_t rest : divisorsOf(devices)) {
    axes[first].size = devices / rest;
    if (meshes.size() <= MaxLayouts)
      addMeshes(axes, first + 1, rest, meshes);
  }
}

static int64_t ceilDivide(int64_t a, int64_t b) { return (a - 1) / b + 1; }

void addLayouts(const Mesh &mesh, const JitOptions &options,
                const SearchOptions &search, std::vector<Arrangement> &all) {
  auto sizeOf = [&](const std::string &name) {
    std::optional<int> axis = mesh.find(name);
    return axis ? mesh.axes()[*axis].size : 1;
  };
  int64_t shards = 1;
  for (const AxisName &axis : options.batch.axes.names)
    shards = std::min(shards * sizeOf(axis.name), Mesh::MaxDevices);
  Arrangement next{{mesh}, sizeOf(options.pipeline.axis)};
  if (next.stages > 1 &&
      options.pipeline.schedule == PipelineSchedule::Interleaved)
    next.chunksPerStage = options.pipeline.chunksPerStage;
  // A forward pass, a third of the work, must still reach the last stage.
  next.bubbleShare = options.pipeline.schedule == PipelineSchedule::ZeroBubble
                         ? 0.25
                         : 1 / double(next.chunksPerStage);

  next.batchAxes = options.batch.axes;
  next.padsBatch = search.batch % shards != 0;
  // The solver can split anything over the batch's axes too. So the others need
  // take only what the batch cannot, and as many again as a node has.
  constexpr int64_t MostSpareDevices = 8;
  if (options.autoShard && !search.exhaustive &&
      std::ranges::any_of(options.batch.axes.names,
                          [&](const AxisName &axis) {
                            return mesh.find(axis.name).has_value();
                          }) &&
      std::gcd(search.batch, mesh.deviceCount() / next.stages) >
          MostSpareDevices * shards)
    return;
  if (next.padsBatch && options.uneven == Uneven::Reject)
    next.refusal = invalidArgument(
        "cannot split a batch of ", search.batch, " over ", shards,
        " devices\n  help: use a batch that they divide, or pad it with "
        "Uneven::Pad or --uneven=pad");
  else if (int64_t chunks = next.stages * next.chunksPerStage;
           search.layers > 0 && chunks > search.layers)
    next.refusal = invalidArgument("the search does not cut ", search.layers,
                                   " layers into ", chunks,
                                   " parts\n  help: search other axes too");

  int64_t share = ceilDivide(search.batch, shards);
  std::vector counts = search.microbatches ? std::vector{*search.microbatches}
                                           : microbatchCounts(share);
  for (bool remat : {false, true})
    for (int64_t count : counts) {
      next.layout.remat = remat;
      next.layout.microbatches = count;
      next.microbatches = ceilDivide(share, ceilDivide(share, count));
      if (search.remat.value_or(remat) == remat)
        all.push_back(next);
    }
}

absl::StatusOr<std::vector<Arrangement>>
listLayouts(const JitOptions &options, const SearchOptions &search) {
  WEFT_RETURN_IF_ERROR(validate(search));
  if (int chunks = options.pipeline.chunksPerStage; chunks < 1)
    return invalidArgument("expected at least one chunk a stage, but found ",
                           chunks);
  std::vector<Mesh::Dimension> axes;
  for (const std::string &name : search.axes)
    axes.push_back({name});
  WEFT_RETURN_IF_ERROR(Mesh(axes).validate());
  std::vector<Mesh> meshes;
  addMeshes(axes, 0, search.topology.deviceCount(), meshes);
  std::vector<Arrangement> all;
  for (const Mesh &mesh : meshes) {
    addLayouts(mesh, options, search, all);
    if (all.size() > MaxLayouts)
      return invalidArgument(
          search.topology.name, " has more than ", MaxLayouts,
          " layouts\n  help: search fewer axes, or fix the microbatches");
  }
  return all;
}

Mesh inOrderOf(const Mesh &mesh, const Mesh &order) {
  std::vector<Mesh::Dimension> axes = mesh.axes();
  auto next = order.axes().begin();
  for (Mesh::Dimension &axis : axes)
    if (order.find(axis.name))
      axis = *next++;
  return Mesh(axes);
}

std::array<int64_t, 4> complexityOf(const Arrangement &arrangement) {
  const ParallelConfig &layout = arrangement.layout;
  return {arrangement.stages, std::ssize(withoutUnitAxes(layout.mesh).axes()),
          layout.remat, layout.microbatches};
}

} // namespace weft::detail
