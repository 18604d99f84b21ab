#include "HostMemory.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sys/mman.h>
#include <unistd.h>

namespace weft::cpu {

static constexpr int64_t SmallestKept = 64 << 10, HugePage = 2 << 20;

/// A batch job's limit is set on a cgroup between the process's and the root.
static int64_t cgroupLimit() {
  int64_t bytes = INT64_MAX;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory"))
      continue;
    const char *file =
        fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
    std::filesystem::path folder = "/sys/fs/cgroup/" + fields[1];
    for (const std::filesystem::path &part : std::filesystem::path(fields[2])) {
      folder /= part.relative_path();
      if (int64_t limit = 0; std::ifstream(folder / file) >> limit)
        bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int64_t machineMemory() {
  return std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                           cgroupLimit());
}

class HostMemory::Block final : public Buffer {
public:
  Block(std::shared_ptr<HostMemory> owner, void *start, int64_t size)
      : owner(std::move(owner)), start(static_cast<std::byte *>(start)),
        size(size) {}
  ~Block() override { owner->giveBack(start, size); }

  void *address() const override { return start; }
  bool isOnHost() const override { return true; }
  absl::Status write(absl::Span<const std::byte> bytes) override {
    std::ranges::copy(bytes, start);
    return absl::OkStatus();
  }
  absl::Status read(absl::Span<std::byte> bytes) const override {
    std::copy_n(start, bytes.size(), bytes.begin());
    return absl::OkStatus();
  }
  absl::Status copyFrom(const Buffer &other) override {
    return other.read({start, size_t(size)});
  }

private:
  std::shared_ptr<HostMemory> owner;
  std::byte *start;
  int64_t size;
};

bool HostMemory::holds(const Buffer &buffer) {
  return typeid(buffer) == typeid(Block);
}

HostMemory::~HostMemory() {
  for (auto [bytes, address] : spare)
    std::free(address);
}

void *HostMemory::take(int64_t bytes) {
  if (bytes >= SmallestKept) {
    std::lock_guard lock(mutex);
    if (auto found = spare.extract(bytes))
      return found.mapped();
    for (int64_t freed = 0; freed < bytes && !spare.empty();) {
      auto largest = spare.extract(std::prev(spare.end()));
      std::free(largest.mapped());
      freed += largest.key();
    }
  }
  void *address = nullptr;
  bool huge = bytes >= HugePage;
  if (posix_memalign(&address, huge ? HugePage : Executable::Alignment,
                     std::max<int64_t>(bytes, 1)) != 0)
    return nullptr;
  if (huge)
    madvise(address, bytes / HugePage * HugePage, MADV_HUGEPAGE);
  return address;
}

void HostMemory::giveBack(void *address, int64_t bytes) {
  if (bytes < SmallestKept)
    return std::free(address);
  std::lock_guard lock(mutex);
  spare.emplace(bytes, address);
}

absl::StatusOr<std::unique_ptr<Buffer>> HostMemory::allocate(int64_t bytes) {
  void *address = take(bytes);
  if (!address)
    return absl::ResourceExhaustedError(
        absl::StrCat("the system refused ", formatBytes(bytes), " of memory"));
  return std::make_unique<Block>(shared_from_this(), address, bytes);
}

} // namespace weft::cpu
