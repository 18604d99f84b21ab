// Writes one checkpoint in the background.

#ifndef WEFT_CHECKPOINT_WRITER_H
#define WEFT_CHECKPOINT_WRITER_H

#include "Folder.h"
#include "Index.h"
#include "weft/Runtime/Processes.h"
#include "weft/Support/Safetensors.h"
#include "weft/Trace/Tree.h"

#include <atomic>
#include <future>

namespace weft::checkpoint {

/// What a process has to write.
struct Snapshot {
  /// Each block falls to one of the processes that hold it.
  static absl::StatusOr<Snapshot> take(const detail::FlatTree &tree, int rank,
                                       int count);

  Index index;
  NamedTensors blocks;
  std::string userBytes;
};

/// The background threads use no MPI. The first process learns that the others
/// are done when their files appear, and then commits.
class Writer {
public:
  /// The draft must exist.
  Writer(Folder &folder, Snapshot snapshot, int keep, Processes &processes);
  ~Writer();

  absl::Status wait();
  bool hasFailed() const;

private:
  absl::Status writeBlocks();
  absl::Status commit(int keep);
  /// Waits a little longer for the files of others.
  void losePatience(std::chrono::seconds left);

  Folder &folder;
  Snapshot snapshot;
  Processes &processes;
  std::atomic<std::chrono::steady_clock::time_point> deadline =
      std::chrono::steady_clock::time_point::max();
  std::shared_future<absl::Status> written, committed;
};

} // namespace weft::checkpoint

#endif // WEFT_CHECKPOINT_WRITER_H
