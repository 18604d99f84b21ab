#include "GraphCache.h"

namespace weft::cuda {

/// A loop that holds a call's results during the next few calls takes turns
/// among that many sets of addresses.
constexpr size_t MaxGraphsPerStretch = 4;
/// The steps in all graphs together. Stretches past this get none: evicting
/// would make a long program capture everything in every call.
constexpr size_t MaxSteps = 1 << 15;

bool GraphCache::reserve(const Stretch &stretch) {
  if (reservedSteps + stretch.steps.size() > MaxSteps)
    return false;
  reservedSteps += stretch.steps.size();
  return true;
}

absl::Status GraphCache::capture(Graph &graph, Launch launch) const {
  // The global mode would forbid calls in the program's other threads.
  WEFT_CU(
      cuStreamBeginCapture(gpu.compute, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  absl::Status status = launch();
  CUgraph nodes = nullptr;
  status.Update(check(driver().cuStreamEndCapture(gpu.compute, &nodes),
                      "cuStreamEndCapture"));
  std::unique_ptr<CUgraph_st, Destroy> owner(nodes);
  WEFT_RETURN_IF_ERROR(status);

  // An update leaves the launches that are already queued as they were.
  if (CUgraphExecUpdateResultInfo why{};
      graph.executable &&
      driver().cuGraphExecUpdate(graph.executable.get(), nodes, &why) ==
          CUDA_SUCCESS)
    return absl::OkStatus();
  CUgraphExec made = nullptr;
  WEFT_CU(cuGraphInstantiateWithFlags(&made, nodes, 0));
  graph.executable.reset(made);
  return absl::OkStatus();
}

absl::Status GraphCache::run(const Stretch &stretch,
                             const std::vector<void *> &addresses,
                             Launch launch) {
  if (!deviceSet.usesGraphs || stretch.steps.size() == 1)
    return launch();
  // A graph may refer to memory that is gone, though its address is back.
  if (std::exchange(releases, gpu.releases) != gpu.releases)
    for (auto &[old, graphs] : known)
      for (Graph &graph : graphs)
        graph = {};
  auto entry = known.find(stretch);
  if (entry == known.end()) {
    if (reserve(stretch))
      known[stretch].resize(1);
    return launch();
  }

  Graphs &graphs = entry->second;
  auto graph = std::ranges::find(graphs, addresses, &Graph::addresses);
  if (graph == graphs.end()) {
    if (graphs.back().executable && graphs.size() < MaxGraphsPerStretch &&
        reserve(stretch))
      graphs.emplace_back();
    graph = graphs.end() - 1;
    if (absl::Status captured = capture(*graph, launch); !captured.ok()) {
      deviceSet.usesGraphs = false;
      known.clear();
      // If the steps themselves are at fault, their error is all to report.
      WEFT_RETURN_IF_ERROR(launch());
      deviceSet.warn({}, absl::StrCat("cannot make a CUDA graph, so the steps "
                                      "run one by one: ",
                                      captured.message()));
      return absl::OkStatus();
    }
    graph->addresses = addresses;
  }
  std::rotate(graphs.begin(), graph, graph + 1);
  WEFT_CU(cuGraphLaunch(graphs[0].executable.get(), gpu.compute));
  return absl::OkStatus();
}

} // namespace weft::cuda
