#include "WarmUp.h"

#include "Collectives.h"
#include "GpuMemory.h"
#include "weft/Executable/Summary.h"

#include <bit>

namespace weft::cuda {
namespace {

/// NCCL's choice of algorithm changes little past this.
constexpr int64_t LargestBytes = 64 << 20;

class WarmUp {
public:
  WarmUp(const std::shared_ptr<DeviceSet> &deviceSet,
         const Executable &executable, DeviceRange local)
      : deviceSet(deviceSet), executable(executable), local(local),
        devices(executable.mesh.deviceCount()) {}

  absl::Status collective(CollectiveStep work) {
    int64_t ranks = sizeOf(work.axes), width = byteWidth(work.operand.dtype),
            growth = work.kind == CollectiveStep::Kind::AllGather ? ranks : 1,
            bytes = std::min(work.operand.bytes() * growth, LargestBytes);
    work.operand.shape = {std::max<int64_t>(bytes / growth / width / ranks, 1) *
                          ranks};
    std::string pattern =
        absl::StrCat(toString(work.kind), " ", toString(work.operand.dtype),
                     " ", toString(work.combiner));
    for (const Axis &axis : work.axes)
      absl::StrAppend(&pattern, " ", axis.stride, "x", axis.size);
    if (work.kind == CollectiveStep::Kind::Permute)
      for (int64_t device = 0; device < devices; ++device)
        absl::StrAppend(&pattern, " ", work.sourceFor(device));
    return run(pattern, groupsOf(work, devices), work.operand.bytes() * growth,
               [&](int64_t device, void *from, void *to, ncclComm_t member,
                   CUstream stream) {
                 return callNccl(work, device, devices, from, to, member,
                                 stream);
               });
  }

  absl::Status send(int stage, int receiver, int64_t size) {
    int64_t bytes = std::clamp<int64_t>(size, 1, LargestBytes);
    const Axes &axis = executable.pipeline.axis;
    return run(absl::StrCat("send ", axis[0].stride, "x", axis[0].size, " ",
                            stage, " ", receiver),
               groupOfAll(devices), bytes,
               [&](int64_t device, void *from, void *to, ncclComm_t member,
                   CUstream stream) {
                 if (executable.stageOf(device) == stage)
                   WEFT_NCCL(ncclSend(from, bytes, ncclUint8,
                                      int(deviceAt(receiver, axis, device)),
                                      member, stream));
                 if (executable.stageOf(device) == receiver)
                   WEFT_NCCL(ncclRecv(to, bytes, ncclUint8,
                                      int(deviceAt(stage, axis, device)),
                                      member, stream));
                 return absl::OkStatus();
               });
  }

private:
  using Call = absl::FunctionRef<absl::Status(int64_t device, void *from,
                                              void *to, ncclComm_t, CUstream)>;

  absl::Status run(const std::string &pattern, const DeviceSet::Groups &groups,
                   int64_t bytes, Call call) {
    if (!deviceSet->warmedUp
             .insert(absl::StrCat(pattern, " ", devices, " ",
                                  std::bit_width(uint64_t(bytes))))
             .second)
      return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const std::vector<ncclComm_t> *members,
                          deviceSet->connect(groups, local));
    std::vector<std::unique_ptr<GpuBuffer>> sources, targets;
    WEFT_RETURN_IF_ERROR(
        deviceSet->forEach(local.count, [&](int64_t d, Gpu &gpu) {
          for (auto *buffers : {&sources, &targets}) {
            WEFT_ASSIGN_OR_RETURN(buffers->emplace_back(),
                                  GpuBuffer::allocate(deviceSet, d, bytes));
          }
          WEFT_CU(cuMemsetD8Async(onDevice(sources[d]->address()), 0, bytes,
                                  gpu.compute));
          return gpu.order(gpu.compute, gpu.exchange);
        }));
    WEFT_RETURN_IF_ERROR(deviceSet->group(*members, [&] {
      return deviceSet->forEach(local.count, [&](int64_t d, Gpu &gpu) {
        return call(local.first + d, sources[d]->address(),
                    targets[d]->address(), (*members)[d], gpu.exchange);
      });
    }));
    sources.clear();
    targets.clear();
    return deviceSet->forEach(local.count, [&](int64_t d, Gpu &) {
      return releaseSpare(*deviceSet, d);
    });
  }

  const std::shared_ptr<DeviceSet> &deviceSet;
  const Executable &executable;
  DeviceRange local;
  int64_t devices;
};

} // namespace

absl::Status warmUp(const std::shared_ptr<DeviceSet> &deviceSet,
                    const Executable &executable, DeviceRange local) {
  WarmUp warm(deviceSet, executable, local);
  for (int stage = 0; stage < std::ssize(executable.stages); ++stage)
    for (int64_t i = executable.stages[stage].firstStep;
         i < executable.stages[stage].endStep; ++i) {
      const Step &step = executable.steps[i];
      if (const auto *work = std::get_if<CollectiveStep>(&step.work))
        WEFT_RETURN_IF_ERROR(warm.collective(*work));
      else if (const auto *send = std::get_if<SendStep>(&step.work))
        WEFT_RETURN_IF_ERROR(warm.send(stage, send->stage, bytesSent(step)));
    }
  return absl::OkStatus();
}

} // namespace weft::cuda
