// Saves trees of tensors, and restores them on any mesh and any number of
// processes.

#ifndef WEFT_CHECKPOINT_CHECKPOINTS_H
#define WEFT_CHECKPOINT_CHECKPOINTS_H

#include "weft/Trace/Context.h"
#include "weft/Trace/Tree.h"

namespace weft {

struct CheckpointOptions {
  /// A save removes all but so many of the steps up to its own.
  int keep = 3;
  /// Its processes share the work, and its sink hears of damage.
  Context context;
};

struct RestoreOptions {
  /// By default the newest that is whole; damaged ones are named in warnings.
  std::optional<int64_t> step;
  /// The path of the part to restore, such as "params"; by default all.
  std::string subtree;
};

template <class T>
struct Restored {
  int64_t step = 0;
  T tree;
  std::string userBytes;
};

/// A folder that all processes see. Each must make the same calls.
class Checkpoints {
public:
  explicit Checkpoints(std::string folder, CheckpointOptions options = {});
  Checkpoints(Checkpoints &&) noexcept;
  /// Finishes a save, but cannot tell of its failure as `wait` does.
  ~Checkpoints();

  /// Creates the folder and locks it against other runs, as the first save
  /// would. Call it to learn of trouble before training. PermissionDenied if
  /// the folder is there, but can only be read.
  absl::Status claim();

  /// Copies this process's shards to the host, and writes them in the
  /// background; the tree may then be donated. It first waits for the last
  /// save, and returns that one's error, if any. The first process's
  /// `userBytes` are the ones kept.
  template <class T>
  absl::Status save(int64_t step, const T &tree, std::string userBytes = "") {
    return saveLeaves(step, detail::FlatTree(tree), std::move(userBytes));
  }
  /// Until the last save is whole on the disk, or has failed.
  absl::Status wait();
  /// Whether this process knows that it has. It neither waits nor communicates.
  bool hasFailed() const;

  /// The steps that are kept, in rising order.
  absl::StatusOr<std::vector<int64_t>> steps() const;

  /// `like` may be abstract, and must have the paths and types that were saved.
  /// The result's tensors are checked and deferred: the jitted function that
  /// takes them reads each device's shards. NotFound if nothing was saved.
  template <class T>
  absl::StatusOr<Restored<T>>
  restore(T like, const RestoreOptions &options = {}) const {
    detail::FlatTree leaves(like);
    WEFT_ASSIGN_OR_RETURN(Restored found, restoreLeaves(&leaves, options));
    return Restored<T>{found.step, std::move(like), std::move(found.userBytes)};
  }
  /// The same, with whatever was saved, by path.
  using Leaves = std::map<std::string, Tensor>;
  absl::StatusOr<Restored<Leaves>>
  restoreAll(const RestoreOptions &options = {}) const {
    return restoreLeaves(nullptr, options);
  }

private:
  absl::Status saveLeaves(int64_t step, const detail::FlatTree &tree,
                          std::string userBytes);
  /// Fills `like`, if it is not null.
  absl::StatusOr<Restored<Leaves>>
  restoreLeaves(const detail::FlatTree *like,
                const RestoreOptions &options) const;

  struct State;
  std::unique_ptr<State> state;
};

} // namespace weft

#endif // WEFT_CHECKPOINT_CHECKPOINTS_H
