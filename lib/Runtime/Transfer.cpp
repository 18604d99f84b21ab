#include "Transfer.h"

#include "weft/Runtime/Backend.h"
#include "weft/Support/Checksum.h"
#include "weft/Support/Status.h"

#include <deque>
#include <map>

namespace weft {

/// The indices that a shard's buffer stands for, padding included.
static Box paddedBox(const DeviceShard &shard) {
  return {shard.box.start, shard.shape};
}

static HostTensor cut(const HostTensor &from, const Box &fromBox,
                      const Box &toBox) {
  HostTensor part({from.dtype(), toBox.shape});
  copyOverlap(from.bytes().data(), fromBox, part, toBox);
  return part;
}

absl::Status upload(const BoxReader &read, DeviceTensor &tensor) {
  std::map<std::vector<int64_t>, std::vector<const DeviceShard *>> replicas;
  for (const DeviceShard &shard : tensor.shards)
    replicas[shard.box.start].push_back(&shard);
  for (const auto &[start, shards] : replicas) {
    const Box &box = shards[0]->box;
    HostTensor data(
        {tensor.type.dtype, box.shape.elements() == 0 ? box.shape : Shape()});
    if (box.shape.elements() > 0) {
      WEFT_ASSIGN_OR_RETURN(data, read(box));
    }
    if (Box padded = paddedBox(*shards[0]); padded != box)
      data = cut(data, box, padded);
    for (const DeviceShard *shard : shards)
      WEFT_RETURN_IF_ERROR(shard->buffer->write(data.bytes()));
  }
  return absl::OkStatus();
}

absl::Status upload(const HostTensor &whole, DeviceTensor &tensor) {
  if (!tensor.sharding.isReplicated() || tensor.stages.isCut())
    return upload(
        [&](const Box &box) {
          return cut(whole, Box::all(whole.shape()), box);
        },
        tensor);
  for (const DeviceShard &shard : tensor.shards)
    WEFT_RETURN_IF_ERROR(shard.buffer->write(whole.bytes()));
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> Runtime::fetch(const DeviceTensor &tensor,
                                          const DeviceShard &shard) {
  Box padded = paddedBox(shard);
  HostTensor data({tensor.type.dtype, padded.shape});
  WEFT_RETURN_IF_ERROR(shard.buffer->read(data.bytes()));
  return padded == shard.box ? std::move(data) : cut(data, padded, shard.box);
}

absl::StatusOr<HostTensor> Runtime::fetch(const DeviceTensor &tensor,
                                          const Box &box) {
  if (auto same = std::ranges::find(tensor.shards, box, &DeviceShard::box);
      same != tensor.shards.end())
    return fetch(tensor, *same);
  std::map<std::vector<int64_t>, const DeviceShard *> distinct;
  int64_t missing = box.shape.elements();
  for (const DeviceShard &shard : tensor.shards)
    if (int64_t shared = intersect(shard.box, box).shape.elements();
        shared > 0 && distinct.emplace(shard.box.start, &shard).second)
      missing -= shared;
  if (missing > 0)
    return absl::FailedPreconditionError(
        "other processes hold part of that box\n  help: call toHost in every "
        "process");
  HostTensor result({tensor.type.dtype, box.shape});
  for (const auto &[start, shard] : distinct) {
    WEFT_ASSIGN_OR_RETURN(HostTensor part, fetch(tensor, *shard));
    copyOverlap(part.bytes().data(), shard->box, result, box);
  }
  return result;
}

absl::StatusOr<HostTensor> Runtime::fetch(const DeviceTensor &tensor) {
  Box whole = Box::all(tensor.type.shape);
  if (!tensor.processes ||
      (tensor.sharding.isReplicated() && tensor.stages.parts.empty()))
    return fetch(tensor, whole);
  WEFT_ASSIGN_OR_RETURN(std::vector boxes, fetchBoxes(tensor, [&](int) {
                          return std::vector{whole};
                        }));
  return std::move(boxes[0]);
}

/// The distinct blocks of the tensor, each with its holder that is nearest to
/// the device.
static std::vector<std::pair<Box, int64_t>>
blocksNear(const DeviceTensor &tensor, int64_t device) {
  const StageMap &stages = tensor.stages;
  Axes axes = tensor.sharding.usedAxes();
  std::vector<std::pair<Box, int64_t>> blocks;
  for (int64_t position = 0; position < sizeOf(axes); ++position) {
    int64_t near = deviceAt(position, axes, device);
    Box box = tensor.sharding.boxOf(tensor.type.shape, near);
    if (!stages.isCut()) {
      blocks.emplace_back(box, stages.holderOf(0, near));
      continue;
    }
    for (auto [stage, begin, end] : stages.parts) {
      box.start[0] = begin;
      box.shape = box.shape.with(0, end - begin);
      blocks.emplace_back(box, deviceAt(stage, stages.axis, near));
    }
  }
  return blocks;
}

absl::StatusOr<std::vector<HostTensor>>
fetchBoxes(const DeviceTensor &tensor,
           const std::function<std::vector<Box>(int)> &wantedBy) {
  Processes &processes = *tensor.processes;
  WEFT_ASSIGN_OR_RETURN(DeviceRange local,
                        processes.shareOf(tensor.mesh.deviceCount()));
  std::vector<HostTensor> results;
  std::vector<Box> own = wantedBy(processes.rank());
  results.reserve(own.size());
  for (const Box &box : own)
    results.emplace_back(TensorType{tensor.type.dtype, box.shape});

  struct Piece {
    HostTensor data;
    Box box;
    /// The result that it is for, if it is received.
    std::optional<size_t> result;
  };
  std::deque<Piece> pieces;
  std::vector<Processes::Message> sends, receives;
  std::map<std::vector<int64_t>, HostTensor> fetched;
  for (int process = 0; process < processes.count(); ++process) {
    bool isOwn = process == processes.rank();
    std::vector<Box> wanted = wantedBy(process);
    for (const auto &[held, holder] :
         blocksNear(tensor, process * local.count)) {
      for (size_t i = 0; i < wanted.size() && (isOwn || local.holds(holder));
           ++i) {
        Box both = intersect(held, wanted[i]);
        if (both.shape.elements() == 0)
          continue;
        if (local.holds(holder) && !fetched.contains(held.start)) {
          WEFT_ASSIGN_OR_RETURN(fetched[held.start],
                                Runtime::fetch(tensor, held));
        }
        HostTensor &data =
            pieces
                .emplace_back(
                    Piece{local.holds(holder)
                              ? cut(fetched[held.start], held, both)
                              : HostTensor({tensor.type.dtype, both.shape}),
                          both, isOwn ? std::optional(i) : std::nullopt})
                .data;
        if (!isOwn || !local.holds(holder))
          (isOwn ? receives : sends)
              .push_back({isOwn ? local.processOf(holder) : process,
                          data.bytes().data(), data.type().bytes()});
      }
    }
  }
  std::string purpose = "gathering " + toString(tensor.type);
  if (absl::Status status = processes.exchange(
          checksumOf(purpose +
                     toString(describe(tensor.sharding, tensor.mesh))),
          sends, receives);
      !status.ok())
    return absl::Status(
        status.code(),
        absl::StrCat("while ", purpose,
                     ", which every process must do: ", status.message()));
  for (const auto &[data, box, result] : pieces)
    if (result)
      copyOverlap(data.bytes().data(), box, results[*result], own[*result]);
  return results;
}

} // namespace weft
