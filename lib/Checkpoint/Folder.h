// The folder that holds the checkpoints of a run. A step is written as
// "step-12.partial", and appears by being renamed to "step-12". One that it
// replaces is "step-12.old" for a moment, and counts until the new one is
// there.

#ifndef WEFT_CHECKPOINT_FOLDER_H
#define WEFT_CHECKPOINT_FOLDER_H

#include "absl/status/statusor.h"

#include <set>
#include <string>
#include <vector>

namespace weft::checkpoint {

/// Only one process of a run changes it.
class Folder {
public:
  explicit Folder(std::string path) : path(std::move(path)) {}
  Folder(const Folder &) = delete;
  Folder &operator=(const Folder &) = delete;
  ~Folder();

  std::string pathOf(int64_t step) const;
  std::string draftOf(int64_t step) const { return pathOf(step) + ".partial"; }
  /// Where a step that `steps` lists can be read.
  std::string find(int64_t step) const;
  absl::StatusOr<std::vector<int64_t>> steps() const;
  /// Refuses a folder that is one checkpoint, rather than a run's.
  absl::Status checkHoldsRun() const;

  /// Creates the folder, and locks it against other runs.
  absl::Status claim();
  /// Makes an empty draft, and removes what killed runs left.
  absl::Status begin(int64_t step);
  void abandon(int64_t step) const;
  /// Puts the draft in place, and then removes old steps.
  absl::Status commit(int64_t step, int keep);

  const std::string path;

  /// These do not count among the steps that are kept.
  std::set<int64_t> damaged;
  /// Why `claim` could not lock the folder, on a file system with no locks.
  std::string whyUnlocked;

private:
  absl::Status lock();
  std::string lockPath() const { return path + "/.lock"; }

  int folderHandle = -1, lockHandle = -1;
};

} // namespace weft::checkpoint

#endif // WEFT_CHECKPOINT_FOLDER_H
