// The processes that run one program together.
//
// Each holds an equal run of a mesh's devices: with 8 devices and 2 processes,
// the first has devices 0 to 3. A mesh of one device is each process's own.

#ifndef WEFT_RUNTIME_PROCESSES_H
#define WEFT_RUNTIME_PROCESSES_H

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include <optional>
#include <string>
#include <vector>

namespace weft {

struct ProcessOptions {
  /// False runs every mesh in this process alone, even under a launcher.
  bool join = true;
  /// A process that waits longer for another fails, and ends the others.
  double timeoutSeconds = 600;
  /// MPI_Comm_c2f of a communicator of your own, in place of the world's.
  std::optional<int> communicator;
};

/// The devices of a mesh that this process holds.
struct DeviceRange {
  int64_t first = 0, count = 1;

  bool holds(int64_t device) const {
    return device >= first && device < first + count;
  }
  int processOf(int64_t device) const { return int(device / count); }
};

/// This class itself is a process that is alone. Every process must make the
/// calls that communicate, in the same order.
class Processes {
public:
  virtual ~Processes() = default;

  virtual int rank() { return 0; }
  virtual int count() { return 1; }
  /// A process's place among those on its machine.
  struct LocalRank {
    int index = 0, count = 1;
  };
  /// Its name in version 0.1.
  using Seat = LocalRank;
  virtual LocalRank seat() const { return {}; }

  /// Refuses a number of devices that the processes cannot share equally.
  absl::StatusOr<DeviceRange> shareOf(int64_t devices);

  /// Each process's `own`, by rank. `purpose` completes "while".
  absl::StatusOr<std::vector<std::string>> allGather(const std::string &purpose,
                                                     const std::string &own);
  /// Gives every process the first error that any has.
  absl::Status agree(const std::string &purpose, const absl::Status &own);

  struct Message {
    int peer;
    void *data;
    int64_t bytes;
  };
  /// Messages between two processes pair up in order, and only under the same
  /// `topic`. After a failure, every call fails.
  virtual absl::Status exchange(uint64_t /*topic*/,
                                absl::Span<const Message> /*sends*/,
                                absl::Span<const Message> /*receives*/) {
    return absl::OkStatus();
  }
  /// For a wait on others by other means. Fails, naming who is missing, if this
  /// or another process has waited too long.
  virtual absl::Status watch(bool /*isOverdue*/) { return absl::OkStatus(); }
  /// Tells the processes that wait why this one cannot go on. They fail with
  /// Aborted, and the cause. It fails if any is missing, and names those.
  virtual absl::Status giveUp(const std::string & /*cause*/) {
    return absl::OkStatus();
  }
};

} // namespace weft

#endif // WEFT_RUNTIME_PROCESSES_H
