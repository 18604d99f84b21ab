#include "Allocator.h"

#include "weft/Support/Status.h"

#include <mutex>

namespace weft {

struct Allocator::Ledger {
  std::mutex mutex;
  MemoryStats stats;
  std::vector<int64_t> liveByDevice = {0};

  void add(int64_t device, int64_t bytes) {
    std::lock_guard lock(mutex);
    if (device >= std::ssize(liveByDevice))
      liveByDevice.resize(device + 1);
    liveByDevice[device] += bytes;
    stats.liveBytes += bytes;
    stats.peakBytes = std::max(stats.peakBytes, stats.liveBytes);
    stats.allocations += bytes > 0;
  }
};

Allocator::Allocator(std::shared_ptr<Backend> backend, int64_t limit)
    : backend(std::move(backend)), limit(limit),
      ledger(std::make_shared<Ledger>()) {}

absl::Status Allocator::checkRoom(const std::string &what,
                                  const std::vector<int64_t> &bytes) const {
  int64_t devices = std::ssize(bytes), most = std::ranges::max(bytes);
  WEFT_ASSIGN_OR_RETURN(Devices found, backend->open(devices));
  std::lock_guard lock(ledger->mutex);
  auto refuse = [&](int64_t free, const char *where) {
    return absl::ResourceExhaustedError(absl::StrCat(
        what, " needs ", formatBytes(most), " more on ",
        devices == 1
            ? "its device"
            : absl::StrCat(most == std::ranges::min(bytes) ? "each"
                                                           : "the fullest",
                           " of ", devices, " devices"),
        ", but only ", formatBytes(free), " is free ", where,
        "\n  help: use a smaller batch or model, shard more of it, or donate "
        "the arguments that the step replaces"));
  };
  const std::vector<int64_t> &live = ledger->liveByDevice;
  int64_t shared = found.memory - ledger->stats.liveBytes, left = shared;
  for (size_t device = 0; device < bytes.size(); ++device) {
    int64_t held = device < live.size() ? live[device] : 0;
    if (limit > 0 && bytes[device] > limit - held)
      return refuse(limit - held, "under the memory limit");
    if (!found.shareMemory && bytes[device] > found.memory - held)
      return refuse(found.memory - held, "there");
    left -= bytes[device];
    if (found.shareMemory && left < 0)
      return refuse(shared, "on this machine");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Buffer>> Allocator::allocate(int64_t device,
                                                            int64_t bytes) {
  WEFT_ASSIGN_OR_RETURN(auto buffer, backend->allocate(device, bytes));
  ledger->add(device, bytes);
  return std::shared_ptr<Buffer>(
      buffer.release(), [ledger = ledger, device, bytes](Buffer *released) {
        delete released;
        ledger->add(device, -bytes);
      });
}

MemoryStats Allocator::stats() const {
  std::lock_guard lock(ledger->mutex);
  return ledger->stats;
}

} // namespace weft
