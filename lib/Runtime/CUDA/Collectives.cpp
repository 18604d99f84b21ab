#include "Collectives.h"

#include <numeric>

namespace weft::cuda {

using Kind = CollectiveStep::Kind;

DeviceSet::Groups groupOfAll(int64_t devices) {
  DeviceSet::Groups groups(1, std::vector<int64_t>(devices));
  std::iota(groups[0].begin(), groups[0].end(), 0);
  return groups;
}

DeviceSet::Groups groupsOf(const CollectiveStep &step, int64_t devices) {
  // A permute's pairs need not lie along one list of axes.
  if (step.kind == Kind::Permute)
    return groupOfAll(devices);
  DeviceSet::Groups groups;
  for (int64_t first = 0; first < devices; ++first) {
    if (positionOf(first, step.axes) != 0)
      continue;
    groups.emplace_back();
    for (int64_t rank = 0; rank < sizeOf(step.axes); ++rank)
      groups.back().push_back(deviceAt(rank, step.axes, first));
  }
  return groups;
}

static ncclDataType_t typeFor(DType dtype) {
  static const std::map<DType, ncclDataType_t> types = {
      {DType::I8, ncclInt8},       {DType::U8, ncclUint8},
      {DType::I32, ncclInt32},     {DType::U32, ncclUint32},
      {DType::I64, ncclInt64},     {DType::U64, ncclUint64},
      {DType::F16, ncclFloat16},   {DType::F32, ncclFloat32},
      {DType::BF16, ncclBfloat16}, {DType::F64, ncclFloat64}};
  return types.contains(dtype) ? types.at(dtype) : ncclNumTypes;
}

static ncclRedOp_t operationFor(Combiner combiner) {
  if (combiner == Combiner::Sum || combiner == Combiner::Product)
    return combiner == Combiner::Sum ? ncclSum : ncclProd;
  return combiner == Combiner::Max ? ncclMax : ncclMin;
}

absl::Status callNccl(const CollectiveStep &step, int64_t device,
                      int64_t devices, const void *operand, void *result,
                      ncclComm_t communicator, CUstream stream) {
  int64_t ranks = sizeOf(step.axes), bytes = step.operand.bytes(),
          count = step.operand.shape.elements();
  ncclDataType_t type = typeFor(step.operand.dtype);
  ncclRedOp_t operation = operationFor(step.combiner);
  auto sourceOf = [&](int64_t receiver) {
    return deviceAt(step.sourceFor(receiver), step.axes, receiver);
  };
  switch (step.kind) {
  case Kind::AllReduce:
    WEFT_NCCL(ncclAllReduce(operand, result, count, type, operation,
                            communicator, stream));
    break;
  case Kind::ReduceScatter:
    WEFT_NCCL(ncclReduceScatter(operand, result, count / ranks, type, operation,
                                communicator, stream));
    break;
  case Kind::AllGather:
    WEFT_NCCL(
        ncclAllGather(operand, result, bytes, ncclUint8, communicator, stream));
    break;
  case Kind::AllToAll:
    for (int64_t peer = 0, part = bytes / ranks; peer < ranks; ++peer) {
      WEFT_NCCL(ncclSend(static_cast<const std::byte *>(operand) + peer * part,
                         part, ncclUint8, int(peer), communicator, stream));
      WEFT_NCCL(ncclRecv(static_cast<std::byte *>(result) + peer * part, part,
                         ncclUint8, int(peer), communicator, stream));
    }
    break;
  case Kind::Permute:
    for (int64_t peer = 0; peer < devices; ++peer)
      if (sourceOf(peer) == device)
        WEFT_NCCL(ncclSend(operand, bytes, ncclUint8, int(peer), communicator,
                           stream));
    WEFT_NCCL(ncclRecv(result, bytes, ncclUint8, int(sourceOf(device)),
                       communicator, stream));
  }
  return absl::OkStatus();
}

} // namespace weft::cuda
