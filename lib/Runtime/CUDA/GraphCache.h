// Replays stretches of steps as CUDA graphs.
//
// A stretch runs step by step the first time, which warms the libraries up and
// spares a program that runs once. The second time it is captured. A graph
// freezes its addresses, and a call's tensors may lie elsewhere than the last
// call's, so a stretch has a few graphs. When none fits, the stretch is
// captured again, and the graph that was used longest ago is updated from that.

#ifndef WEFT_RUNTIME_CUDA_GRAPHCACHE_H
#define WEFT_RUNTIME_CUDA_GRAPHCACHE_H

#include "DeviceSet.h"

namespace weft::cuda {

/// Steps that follow each other on a compute stream, with nothing for the host
/// to do between them.
struct Stretch {
  /// Indices into `Executable::steps`.
  std::vector<int64_t> steps;
  /// How far the loops have moved each buffer that they move.
  std::vector<int64_t> offsets;

  auto operator<=>(const Stretch &) const = default;
};

/// The graphs of one program on one GPU, which must be current.
class GraphCache {
public:
  GraphCache(DeviceSet &deviceSet, Gpu &gpu) : deviceSet(deviceSet), gpu(gpu) {}

  /// Queues what `launch` would, which is the stretch on the `addresses`. If a
  /// capture fails, it warns, and turns the device set's graphs off.
  using Launch = absl::FunctionRef<absl::Status()>;
  absl::Status run(const Stretch &stretch, const std::vector<void *> &addresses,
                   Launch launch);

private:
  struct Destroy {
    void operator()(CUgraph graph) const { driver().cuGraphDestroy(graph); }
    void operator()(CUgraphExec graph) const {
      driver().cuGraphExecDestroy(graph);
    }
  };
  struct Graph {
    std::vector<void *> addresses;
    std::unique_ptr<CUgraphExec_st, Destroy> executable;
  };
  /// The one that was used last comes first.
  using Graphs = std::vector<Graph>;

  /// Returns whether there was room for one more graph of the stretch.
  bool reserve(const Stretch &stretch);
  absl::Status capture(Graph &graph, Launch launch) const;

  DeviceSet &deviceSet;
  Gpu &gpu;
  std::map<Stretch, Graphs> known;
  size_t reservedSteps = 0;
  /// `Gpu::releases` when the graphs were made.
  int64_t releases = 0;
};

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_GRAPHCACHE_H
