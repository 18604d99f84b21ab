// Copies between whole host tensors and the shards of device tensors.

#include "Transfer.h"

#include "weft/Runtime/Backend.h"
#include "weft/Runtime/Runtime.h"
#include "weft/Support/Status.h"

#include <cstring>

namespace weft {

/// Copies a block of size `block` between two tensors of one dtype.
static void copyBlock(const Shape &block, const HostTensor &from,
                      const std::vector<int64_t> &fromStart, HostTensor &to,
                      const std::vector<int64_t> &toStart) {
  if (block.elements() == 0)
    return;
  int64_t width = byteWidth(from.dtype()), run = block[-1];
  std::vector<int64_t> fromStrides = from.shape().strides();
  std::vector<int64_t> toStrides = to.shape().strides();
  for (int64_t first = 0, count = block.elements(); first < count;
       first += run) {
    int64_t source = 0, target = 0, rest = first;
    for (int d = block.rank() - 1; d >= 0; rest /= block[d--]) {
      source += (fromStart[d] + rest % block[d]) * fromStrides[d];
      target += (toStart[d] + rest % block[d]) * toStrides[d];
    }
    std::memcpy(&to.bytes()[target * width], &from.bytes()[source * width],
                run * width);
  }
}

static std::vector<int64_t> originOf(const Shape &shape) {
  return std::vector<int64_t>(shape.rank());
}

absl::Status upload(const HostTensor &whole, DeviceTensor &tensor) {
  Shape local = tensor.sharding.localShape(whole.shape());
  for (DeviceShard &shard : tensor.shards) {
    if (shard.box.shape == whole.shape()) {
      WEFT_RETURN_IF_ERROR(shard.buffer->write(whole.bytes()));
      continue;
    }
    HostTensor staged({whole.dtype(), local});
    copyBlock(shard.box.shape, whole, shard.box.start, staged, originOf(local));
    WEFT_RETURN_IF_ERROR(shard.buffer->write(staged.bytes()));
  }
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> Runtime::fetch(const DeviceTensor &tensor,
                                          int64_t shard) {
  const auto &[device, box, buffer] = tensor.shards[shard];
  Shape local = tensor.sharding.localShape(tensor.type.shape);
  HostTensor padded({tensor.type.dtype, local});
  WEFT_RETURN_IF_ERROR(buffer->read(padded.bytes()));
  if (local == box.shape)
    return padded;
  HostTensor result({tensor.type.dtype, box.shape});
  copyBlock(box.shape, padded, originOf(local), result, originOf(local));
  return result;
}

absl::StatusOr<HostTensor> Runtime::fetch(const DeviceTensor &tensor) {
  if (tensor.sharding.isReplicated())
    return fetch(tensor, 0);
  HostTensor whole(tensor.type);
  Axes axes = tensor.sharding.usedAxes();
  for (int64_t position = 0; position < sizeOf(axes); ++position) {
    int64_t device = deviceAt(position, axes, 0);
    const Box &box = tensor.shards[device].box;
    WEFT_ASSIGN_OR_RETURN(HostTensor part, fetch(tensor, device));
    copyBlock(box.shape, part, originOf(box.shape), whole, box.start);
  }
  return whole;
}

} // namespace weft
