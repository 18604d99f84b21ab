#include "Folder.h"

#include "weft/Support/Status.h"

#include "absl/strings/match.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

namespace weft::checkpoint {

namespace fs = std::filesystem;

constexpr absl::string_view Prefix = "step-";

static absl::Status check(const std::error_code &error, const char *verb,
                          const std::string &path) {
  return !error ? absl::OkStatus()
                : absl::FailedPreconditionError(absl::StrCat(
                      "cannot ", verb, " '", path, "': ", error.message()));
}

/// The steps whose names in `folder` end in `suffix`.
static absl::StatusOr<std::vector<int64_t>> list(const std::string &folder,
                                                 const std::string &suffix) {
  std::vector<int64_t> steps;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    std::string name = entry->path().filename();
    int64_t step = absl::StartsWith(name, Prefix)
                       ? std::strtoll(&name[Prefix.size()], nullptr, 10)
                       : -1;
    if (step >= 0 && name == absl::StrCat(Prefix, step, suffix))
      steps.push_back(step);
  }
  if (error != std::errc::no_such_file_or_directory)
    WEFT_RETURN_IF_ERROR(check(error, "read", folder));
  std::ranges::sort(steps);
  return steps;
}

/// So that a crash of the machine cannot undo or reorder renames.
static void flush(const std::string &folder) {
  int handle = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (handle < 0)
    return;
  fsync(handle);
  close(handle);
}

Folder::~Folder() {
  if (handle >= 0)
    close(handle);
}

std::string Folder::pathOf(int64_t step) const {
  return fs::path(path) / absl::StrCat(Prefix, step);
}

absl::StatusOr<std::vector<int64_t>> Folder::steps() const {
  return list(path, "");
}

absl::Status Folder::claim() {
  std::error_code error;
  fs::create_directories(path, error);
  WEFT_RETURN_IF_ERROR(check(error, "create", path));
  if (handle < 0)
    handle = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // Not every file system has locks.
  if (flock(handle, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return absl::FailedPreconditionError(
        "another run is saving checkpoints in '" + path + "'");
  return access(path.c_str(), W_OK) == 0
             ? absl::OkStatus()
             : check({errno, std::generic_category()}, "write in", path);
}

absl::Status Folder::begin(int64_t step) {
  WEFT_RETURN_IF_ERROR(claim());
  std::error_code error;
  WEFT_ASSIGN_OR_RETURN(std::vector drafts, list(path, ".partial"));
  for (int64_t stale : drafts)
    abandon(stale);
  return fs::create_directory(draftOf(step), error)
             ? absl::OkStatus()
             : check(error ? error
                           : std::make_error_code(std::errc::file_exists),
                     "create", draftOf(step));
}

void Folder::abandon(int64_t step) const {
  std::error_code ignored;
  fs::remove_all(draftOf(step), ignored);
}

absl::Status Folder::commit(int64_t step, int keep) {
  std::string draft = draftOf(step), whole = pathOf(step);
  std::error_code error;
  flush(draft);
  // A step that is saved again trades places with the old one, where the file
  // system can.
  if (renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, whole.c_str(),
                RENAME_EXCHANGE) != 0) {
    fs::remove_all(whole, error);
    fs::rename(draft, whole, error);
    WEFT_RETURN_IF_ERROR(check(error, "rename", draft));
  }
  flush(path);
  abandon(step);

  // Later steps stay: they may be damaged ones that this run went back behind.
  WEFT_ASSIGN_OR_RETURN(std::vector kept, steps());
  damaged.erase(step);
  for (; !kept.empty(); kept.pop_back())
    if (int64_t old = kept.back();
        old <= step && (damaged.contains(old) || keep-- <= 0)) {
      fs::rename(pathOf(old), draftOf(old), error);
      abandon(old);
    }
  return absl::OkStatus();
}

} // namespace weft::checkpoint
