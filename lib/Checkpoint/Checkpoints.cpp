#include "weft/Checkpoint/Checkpoints.h"

#include "Mismatches.h"
#include "Reader.h"
#include "Writer.h"
#include "weft/Optim/Combinators.h"

#include <set>

namespace weft {

using namespace checkpoint;

struct Checkpoints::State {
  State(std::string path, CheckpointOptions options)
      : folder(std::move(path)), options(std::move(options)) {}

  Processes &processes() const { return options.context.processes(); }
  void warnIfUnlocked() {
    if (std::string why = std::exchange(folder.whyUnlocked, ""); !why.empty())
      options.context.report(
          {Diagnostic::Severity::Warning,
           {},
           absl::StrCat("cannot lock '", folder.path, "': ", why,
                        "\nnothing keeps a second run from saving there")});
  }
  absl::StatusOr<Restored<Leaves>> read(int64_t step,
                                        const detail::FlatTree *like,
                                        const std::string &subtree) const;

  Folder folder;
  CheckpointOptions options;
  std::unique_ptr<Writer> writer;
  /// The folder learns of them between saves, when no thread uses it.
  std::set<int64_t> damaged;
};

Checkpoints::Checkpoints(std::string folder, CheckpointOptions options)
    : state(std::make_unique<State>(std::move(folder), std::move(options))) {}
Checkpoints::Checkpoints(Checkpoints &&) noexcept = default;
Checkpoints::~Checkpoints() = default;

absl::Status Checkpoints::claim() {
  Processes &processes = state->processes();
  WEFT_RETURN_IF_ERROR(processes.agree(
      "claiming a folder",
      processes.rank() == 0 ? state->folder.claim() : absl::OkStatus()));
  state->warnIfUnlocked();
  return absl::OkStatus();
}

bool Checkpoints::hasFailed() const {
  return state->writer && state->writer->hasFailed();
}

absl::Status Checkpoints::wait() {
  std::unique_ptr writer = std::move(state->writer);
  return writer ? writer->wait() : absl::OkStatus();
}

absl::Status Checkpoints::saveLeaves(int64_t step, const detail::FlatTree &tree,
                                     std::string userBytes) {
  if (step < 0 || state->options.keep < 1)
    return invalidArgument(
        "expected a step of at least 0, and to keep at least 1 checkpoint");
  WEFT_RETURN_IF_ERROR(wait());
  Processes &processes = state->processes();
  absl::StatusOr snapshot =
      Snapshot::take(tree, processes.rank(), processes.count());
  WEFT_RETURN_IF_ERROR(processes.agree(
      absl::StrCat("starting the checkpoint of step ", step),
      snapshot.ok() && processes.rank() == 0 ? state->folder.begin(step)
                                             : snapshot.status()));
  state->warnIfUnlocked();
  state->folder.damaged.merge(state->damaged);
  snapshot->index.step = step;
  snapshot->userBytes = std::move(userBytes);
  try {
    state->writer = std::make_unique<Writer>(
        state->folder, *std::move(snapshot), state->options.keep, processes);
  } catch (const std::system_error &error) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot start a thread to write a checkpoint: ", error.what()));
  }
  return absl::OkStatus();
}

/// The first process's view counts, so that all take the same step.
absl::StatusOr<std::vector<int64_t>> Checkpoints::steps() const {
  absl::StatusOr own = state->folder.steps();
  WEFT_RETURN_IF_ERROR(
      state->processes().agree("listing checkpoints", own.status()));
  WEFT_ASSIGN_OR_RETURN(std::vector all,
                        state->processes().allGather(
                            "sharing the list of checkpoints",
                            std::string(reinterpret_cast<char *>(own->data()),
                                        own->size() * sizeof(int64_t))));
  own->resize(all[0].size() / sizeof(int64_t));
  all[0].copy(reinterpret_cast<char *>(own->data()), all[0].size());
  return own;
}

/// Loss scaling may start afresh or end at any step. So a run can change to or
/// from f16, and one that version 0.1 saved without a scale resumes.
static void adaptLossScaling(const detail::FlatTree &like,
                             Checkpoints::Leaves &saved) {
  for (const auto &[slot, initial] :
       {std::pair("optimizer.lossScale",
                  Tensor::scalar(float(LossScaleOptions().initial))),
        {"optimizer.finiteSteps", Tensor::scalar(int32_t(0))}}) {
    std::set<std::string> wanted;
    for (const detail::Leaf &leaf : like.leaves)
      if (leaf.path.ends_with(slot))
        saved.try_emplace(*wanted.insert(leaf.path).first, initial);
    std::erase_if(saved, [&](const auto &entry) {
      return entry.first.ends_with(slot) && !wanted.contains(entry.first);
    });
  }
}

static absl::Status compare(const detail::FlatTree &like,
                            const Checkpoints::Leaves &saved) {
  Mismatches mismatches;
  std::set<std::string> wanted;
  for (const auto &[path, tensor] : like.leaves) {
    wanted.insert(path);
    if (auto found = saved.find(path); found == saved.end())
      mismatches.add(path, "was not saved");
    else if (found->second.type() != tensor->type())
      mismatches.add(path, absl::StrCat("is ", toString(tensor->type()),
                                        ", but was saved as ",
                                        toString(found->second.type())));
  }
  for (const auto &[path, tensor] : saved)
    if (!wanted.contains(path))
      mismatches.add(path, "was saved, but the tree has no place for it");
  return mismatches.status("it holds another model or optimizer");
}

absl::StatusOr<Restored<Checkpoints::Leaves>>
Checkpoints::State::read(int64_t step, const detail::FlatTree *like,
                         const std::string &subtree) const {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr reader,
                        Reader::open(folder.find(step), step));
  Restored<Leaves> restored{step, {}, reader->userBytes};
  std::vector<std::string> paths;
  std::string prefix = subtree.empty() ? "" : subtree + ".";
  for (const auto &[path, leaf] : reader->index.leaves)
    if (path.starts_with(prefix) || path == subtree)
      restored.tree[path.substr(std::min(prefix.size(), path.size()))] =
          Tensor::deferred(leaf.type, [reader, path = paths.emplace_back(path)](
                                          const Box &box) {
            return reader->read(path, box);
          });
  if (paths.empty() && !subtree.empty())
    return invalidArgument("it has nothing at '", subtree, "'");
  if (like) {
    adaptLossScaling(*like, restored.tree);
    WEFT_RETURN_IF_ERROR(compare(*like, restored.tree));
  }
  WEFT_RETURN_IF_ERROR(
      reader->verify(paths, processes().rank(), processes().count()));
  return restored;
}

absl::StatusOr<Restored<Checkpoints::Leaves>>
Checkpoints::restoreLeaves(const detail::FlatTree *like,
                           const RestoreOptions &options) const {
  WEFT_ASSIGN_OR_RETURN(std::vector candidates, steps());
  std::erase_if(candidates, [&](int64_t step) {
    return step != options.step.value_or(step);
  });
  if (candidates.empty())
    return absl::NotFoundError(absl::StrCat(
        "there is no checkpoint",
        options.step ? absl::StrCat(" of step ", *options.step) : "", " in '",
        state->folder.path, "'"));
  for (;; candidates.pop_back()) {
    absl::StatusOr restored =
        state->read(candidates.back(), like, options.subtree);
    absl::Status status =
        state->processes().agree("restoring a checkpoint", restored.status());
    if (status.ok()) {
      for (const auto &[path, tensor] :
           like ? like->leaves : std::vector<detail::Leaf>())
        *tensor = restored->tree[path].named(tensor->logicalAxes());
      return restored;
    }
    bool isDamaged = absl::IsDataLoss(status);
    std::string message =
        absl::StrCat(isDamaged ? "the checkpoint '" : "cannot restore '",
                     state->folder.find(candidates.back()),
                     isDamaged ? "' is damaged: " : "': ", status.message());
    if (!isDamaged || candidates.size() == 1)
      return absl::Status(status.code(), message);
    state->damaged.insert(candidates.back());
    state->options.context.report({Diagnostic::Severity::Warning,
                                   {},
                                   message + "\nthe one before it is tried"});
  }
}

} // namespace weft
