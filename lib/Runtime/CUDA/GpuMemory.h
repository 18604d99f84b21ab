// Memory on a GPU, and copies to and from it.

#ifndef WEFT_RUNTIME_CUDA_GPUMEMORY_H
#define WEFT_RUNTIME_CUDA_GPUMEMORY_H

#include "DeviceSet.h"

namespace weft::cuda {

/// Everything done with it goes through its GPU's compute stream.
class GpuBuffer final : public Buffer {
public:
  static absl::StatusOr<std::unique_ptr<GpuBuffer>>
  allocate(const std::shared_ptr<DeviceSet> &deviceSet, int64_t device,
           int64_t bytes);
  ~GpuBuffer() override;

  void *address() const override;
  absl::Status write(absl::Span<const std::byte> bytes) override;
  absl::Status read(absl::Span<std::byte> bytes) const override;
  absl::Status copyFrom(const Buffer &other) override;

  const std::shared_ptr<DeviceSet> deviceSet;

private:
  GpuBuffer(std::shared_ptr<DeviceSet> deviceSet, Gpu &gpu, int64_t device,
            int64_t size, CUdeviceptr start)
      : deviceSet(std::move(deviceSet)), gpu(gpu), device(device), size(size),
        start(start) {}

  Gpu &gpu;
  int64_t device, size;
  CUdeviceptr start;
};

/// Waits for the copy, and for all that is ahead of it.
absl::Status download(DeviceSet &deviceSet, int64_t device, CUdeviceptr from,
                      absl::Span<std::byte> to);

/// Gives the spare blocks back to the driver. That waits for every GPU.
absl::Status releaseSpare(DeviceSet &deviceSet, int64_t device);

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_GPUMEMORY_H
