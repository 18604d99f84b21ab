// Stream capture and graphs, for the stand-in driver.
//
// A node is the work that its stream would have run, so it keeps the parameters
// that it was given. A capture stays within one stream: events, which could
// fork it or cross its boundary, and NCCL are refused.

#include "DriverCall.h"

#include <algorithm>
#include <set>

using namespace gpusim;

// NOLINTBEGIN(readability-identifier-naming): cuda.h names them.
struct CUgraph_st {
  int device;
  std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};
// NOLINTEND(readability-identifier-naming)

static std::set<CUstream> &captured = *new std::set<CUstream>();

void gpusim::expectNoCapture(CUstream stream, CUresult otherwise) {
  require(!stream->refusesUnderCapture(), otherwise);
}

void gpusim::expectNoCapture() {
  for (CUstream stream : captured)
    if (const Capture &capture = *stream->capture;
        capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        (capture.mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL &&
         capture.thread == std::this_thread::get_id()))
      expectNoCapture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return inContext([&](System &s) {
    require(stream && stream != CU_STREAM_LEGACY,
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!own(stream)->capture, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = {mode, std::this_thread::get_id(),
                       /*isValid=*/s.fault != "failed-capture"};
    captured.insert(stream);
    ++s.graphs.captures;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return inContext([&](System &) {
    *graph = nullptr;
    require(own(stream)->capture.has_value(), CUDA_ERROR_ILLEGAL_STATE);
    Capture capture = *std::exchange(stream->capture, std::nullopt);
    captured.erase(stream);
    require(capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture.thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    require(capture.isValid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = new CUgraph_st{stream->device, std::move(capture.nodes)};
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  return inContext([&](System &s) {
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
    *executable = new CUgraphExec_st{*own(graph)};
    ++s.graphs.alive;
  });
}

/// Its queued launches still run.
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  std::lock_guard lock(simulation().mutex);
  delete executable;
  --simulation().graphs.alive;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo *outcome) {
  return inContext([&](System &s) {
    // Each call of a stand-in queues work of its own type.
    auto isSameKind = [](const auto &a, const auto &b) {
      return a.target_type() == b.target_type();
    };
    bool fits = s.fault != "failed-update" &&
                std::ranges::equal(own(executable)->nodes, own(graph)->nodes,
                                   isSameKind);
    *outcome = {fits ? CU_GRAPH_EXEC_UPDATE_SUCCESS
                     : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    require(fits, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    executable->nodes = graph->nodes;
    ++s.graphs.updates;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return inContext([&](System &s) {
    expectNoCapture(own(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    stream->add([&s, nodes = own(executable)->nodes] {
      ++s.graphs.launches;
      int64_t before = s.launches + s.libraryMatmuls;
      for (const std::function<void()> &node : nodes)
        node();
      s.graphs.kernels += s.launches + s.libraryMatmuls - before;
    });
  });
}
