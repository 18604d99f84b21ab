// Accounts for device memory, and refuses what would not fit.

#ifndef WEFT_RUNTIME_ALLOCATOR_H
#define WEFT_RUNTIME_ALLOCATOR_H

#include "weft/Runtime/Backend.h"
#include "weft/Runtime/Runtime.h"

namespace weft {

class Allocator {
public:
  /// `limit` is in bytes a device, or 0.
  Allocator(std::shared_ptr<Backend> backend, int64_t limit);

  /// Whether each of the first devices has room for its `bytes` more. The error
  /// starts with `what`.
  absl::Status checkRoom(const std::string &what,
                         const std::vector<int64_t> &bytes) const;
  absl::StatusOr<std::shared_ptr<Buffer>> allocate(int64_t device,
                                                   int64_t bytes);
  MemoryStats stats() const;

private:
  /// Shared with the buffers, which may outlive the allocator.
  struct Ledger;

  std::shared_ptr<Backend> backend;
  int64_t limit;
  std::shared_ptr<Ledger> ledger;
};

} // namespace weft

#endif // WEFT_RUNTIME_ALLOCATOR_H
