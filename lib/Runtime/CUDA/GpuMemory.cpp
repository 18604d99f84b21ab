#include "GpuMemory.h"

#include <bit>

namespace weft::cuda {

/// The driver refuses 0 bytes, and rounds up to this anyway.
static int64_t blockFor(int64_t bytes) {
  return std::max<int64_t>((bytes + 255) / 256, 1) * 256;
}

absl::Status releaseSpare(DeviceSet &deviceSet, int64_t device) {
  // Freeing waits for the GPU, with no deadline.
  WEFT_RETURN_IF_ERROR(deviceSet.finishAll());
  WEFT_ASSIGN_OR_RETURN(Gpu * gpu, deviceSet.use(device));
  for (; !gpu->spare.empty(); ++gpu->releases)
    WEFT_CU(cuMemFree(gpu->spare.extract(gpu->spare.begin()).value().second));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<GpuBuffer>>
GpuBuffer::allocate(const std::shared_ptr<DeviceSet> &deviceSet, int64_t device,
                    int64_t bytes) {
  DeviceSet::ScopedLock lock(*deviceSet);
  WEFT_ASSIGN_OR_RETURN(Gpu * gpu, deviceSet->use(device));
  CUdeviceptr start = 0;
  // Taking the lowest address makes a loop's calls repeat their addresses,
  // which lets graphs be replayed.
  if (auto found = gpu->spare.lower_bound({blockFor(bytes), 0});
      found != gpu->spare.end() && found->first == blockFor(bytes)) {
    start = gpu->spare.extract(found).value().second;
  } else if (driver().cuMemAlloc(&start, blockFor(bytes)) != CUDA_SUCCESS) {
    WEFT_RETURN_IF_ERROR(releaseSpare(*deviceSet, device));
    CUresult result = driver().cuMemAlloc(&start, blockFor(bytes));
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
      return absl::ResourceExhaustedError(absl::StrCat(
          "GPU ", device, " has no room for ", formatBytes(bytes),
          " more\n  help: use a smaller batch or model, shard more of it, or "
          "stop what else runs there"));
    WEFT_RETURN_IF_ERROR(check(result, "cuMemAlloc"));
  }
  return std::unique_ptr<GpuBuffer>(
      new GpuBuffer(deviceSet, *gpu, device, bytes, start));
}

GpuBuffer::~GpuBuffer() {
  DeviceSet::ScopedLock lock(*deviceSet);
  gpu.spare.emplace(blockFor(size), start);
}

void *GpuBuffer::address() const { return std::bit_cast<void *>(start); }

/// Pinned memory that no copy uses, for up to `bytes` bytes.
static absl::StatusOr<absl::Span<std::byte>> stage(DeviceSet &deviceSet,
                                                   Gpu &gpu, size_t bytes) {
  auto &[filling, draining] = gpu.staging;
  int64_t size = std::min(int64_t(bytes), Gpu::Staging::Bytes);
  if (filling.used + size > Gpu::Staging::Bytes) {
    WEFT_CU(cuEventRecord(filling.drained, gpu.compute));
    std::swap(filling, draining);
    WEFT_RETURN_IF_ERROR(deviceSet.await(filling.drained));
    filling.used = 0;
  }
  filling.used += blockFor(size);
  return absl::MakeSpan(filling.start + filling.used - blockFor(size), size);
}

absl::Status GpuBuffer::write(absl::Span<const std::byte> bytes) {
  DeviceSet::ScopedLock lock(*deviceSet);
  for (size_t done = 0; done < bytes.size();) {
    WEFT_RETURN_IF_ERROR(deviceSet->pace());
    WEFT_RETURN_IF_ERROR(deviceSet->use(device).status());
    WEFT_ASSIGN_OR_RETURN(absl::Span<std::byte> pinned,
                          stage(*deviceSet, gpu, bytes.size() - done));
    std::copy_n(&bytes[done], pinned.size(), pinned.begin());
    WEFT_CU(cuMemcpyHtoDAsync(start + done, pinned.data(), pinned.size(),
                              gpu.compute));
    done += pinned.size();
  }
  return absl::OkStatus();
}

absl::Status download(DeviceSet &deviceSet, int64_t device, CUdeviceptr from,
                      absl::Span<std::byte> to) {
  WEFT_ASSIGN_OR_RETURN(Gpu * gpu, deviceSet.use(device));
  for (size_t done = 0; done < to.size();) {
    WEFT_ASSIGN_OR_RETURN(absl::Span<std::byte> pinned,
                          stage(deviceSet, *gpu, to.size() - done));
    WEFT_CU(cuMemcpyDtoHAsync(pinned.data(), from + done, pinned.size(),
                              gpu->compute));
    WEFT_RETURN_IF_ERROR(deviceSet.finish(*gpu));
    std::ranges::copy(pinned, &to[done]);
    done += pinned.size();
  }
  return absl::OkStatus();
}

absl::Status GpuBuffer::read(absl::Span<std::byte> bytes) const {
  DeviceSet::ScopedLock lock(*deviceSet);
  return download(*deviceSet, device, start, bytes);
}

absl::Status GpuBuffer::copyFrom(const Buffer &other) {
  DeviceSet::ScopedLock lock(*deviceSet);
  WEFT_RETURN_IF_ERROR(deviceSet->pace());
  WEFT_RETURN_IF_ERROR(deviceSet->use(device).status());
  if (size > 0)
    WEFT_CU(
        cuMemcpyDtoDAsync(start, onDevice(other.address()), size, gpu.compute));
  return absl::OkStatus();
}

} // namespace weft::cuda
