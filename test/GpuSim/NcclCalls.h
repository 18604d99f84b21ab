// NCCL's calls as data, and what they do once all their ranks have made them.

#ifndef WEFT_TEST_GPUSIM_NCCLCALLS_H
#define WEFT_TEST_GPUSIM_NCCLCALLS_H

#include "System.h"

#include <cstring>
#include <nccl.h>

// NOLINTNEXTLINE(readability-identifier-naming): nccl.h names it.
struct ncclComm {
  uint64_t clique;
  int rank, size, device;
  /// It answers ncclInProgress once, and only then runs `start`.
  bool isBusy = false;
  std::function<void()> start;
  /// While this is set and gives false, it goes on answering ncclInProgress.
  std::function<bool()> isDone;
  ncclResult_t error = ncclSuccess;
  std::shared_ptr<gpusim::Work> stuck;
  bool spansProcesses = false, sharesOnSplit = false;
  int64_t groups = 0, splits = 0;
  /// The address of its buffers on the GPU, or 0 until they are needed.
  std::shared_ptr<uint64_t> buffers = std::make_shared<uint64_t>();
};

namespace gpusim {

struct Call {
  enum Kind : uint8_t {
    Connect,
    Split,
    AllReduce,
    ReduceScatter,
    AllGather,
    Send,
    Receive
  } kind;
  ncclComm_t comm;
  const void *from = nullptr;
  void *to = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t operation = ncclSum;
  int peer = 0;
  CUstream stream = nullptr;
  /// The communicator may be gone when the work runs.
  uint64_t clique = comm->clique;
  int rank = comm->rank, device = comm->device;

  int size = comm->size;
  /// Of a split, whose color is its `count` and whose key is its `peer`.
  ncclComm_t *child = nullptr;
  /// The operand of a call that another process made.
  std::shared_ptr<std::string> remote;

  int64_t width() const {
    return type == ncclInt8 || type == ncclUint8                            ? 1
           : type == ncclFloat16 || type == ncclBfloat16                    ? 2
           : type == ncclInt32 || type == ncclUint32 || type == ncclFloat32 ? 4
                                                                            : 8;
  }
  int64_t bytes() const { return int64_t(count) * width(); }
  /// The `part`-th run of `count` elements.
  Bytes at(const void *start, int64_t part = 0) const {
    return simulation().memory.find(
        device, reinterpret_cast<uint64_t>(start) + part * bytes(), bytes());
  }
  const uint8_t *operand(int64_t part = 0) const {
    return remote ? reinterpret_cast<uint8_t *>(remote->data()) + part * bytes()
                  : at(from, part).read();
  }
  void receive(const uint8_t *data, int64_t part = 0) const {
    if (!remote)
      std::memcpy(at(to, part).write(), data, bytes());
  }
};

/// Pairs up the calls of one clique, in each rank's order. Empty if one is
/// left.
std::vector<std::function<void()>> match(std::vector<Call> left);

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_NCCLCALLS_H
