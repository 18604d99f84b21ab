#include "Folder.h"

#include "Index.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"

#include "absl/strings/match.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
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

Folder::~Folder() {
  if (lockHandle >= 0) {
    unlink(lockPath().c_str());
    close(lockHandle);
  }
  if (folderHandle >= 0)
    close(folderHandle);
}

std::string Folder::pathOf(int64_t step) const {
  return fs::path(path) / absl::StrCat(Prefix, step);
}

std::string Folder::find(int64_t step) const {
  std::error_code ignored;
  std::string aside = pathOf(step) + ".old";
  return !fs::exists(pathOf(step), ignored) && fs::exists(aside, ignored)
             ? aside
             : pathOf(step);
}

absl::Status Folder::checkHoldsRun() const {
  std::error_code ignored;
  if (!fs::exists(fs::path(path) / IndexFile, ignored) ||
      !fs::exists(fs::path(path) / shardFile(0), ignored))
    return absl::OkStatus();
  return invalidArgument(
      "'", path, "' is one checkpoint, not the folder of a run\n  help: give '",
      fs::canonical(path, ignored).parent_path().string(),
      "'; to go back to this step, copy it into a new folder as step-N");
}

absl::StatusOr<std::vector<int64_t>> Folder::steps() const {
  WEFT_RETURN_IF_ERROR(checkHoldsRun());
  std::set<int64_t> all;
  for (const char *suffix : {"", ".old"}) {
    WEFT_ASSIGN_OR_RETURN(std::vector found, list(path, suffix));
    all.insert(found.begin(), found.end());
  }
  return std::vector(all.begin(), all.end());
}

/// NFS locks only a regular file that is open for writing. Version 0.1 locks
/// the folder itself, so that is held too.
absl::Status Folder::lock() {
  absl::Status taken = absl::FailedPreconditionError(
      "another run is saving checkpoints in '" + path + "'");
  if (folderHandle < 0)
    folderHandle = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(folderHandle, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return taken;
  while (lockHandle < 0) {
    int handle = open(lockPath().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (handle < 0)
      return absl::PermissionDeniedError(
          check({errno, std::generic_category()}, "write in", path).message());
    if (flock(handle, LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK) {
        close(handle);
        return taken;
      }
      whyUnlocked = std::generic_category().message(errno);
    }
    // A run that was ending may have removed the file that was opened.
    struct stat held{}, named{};
    if (fstat(handle, &held) == 0 && stat(lockPath().c_str(), &named) == 0 &&
        held.st_ino == named.st_ino)
      lockHandle = handle;
    else
      close(handle);
  }
  return absl::OkStatus();
}

absl::Status Folder::claim() {
  WEFT_RETURN_IF_ERROR(checkHoldsRun());
  WEFT_RETURN_IF_ERROR(createFolder(path));
  return lock();
}

absl::Status Folder::begin(int64_t step) {
  WEFT_RETURN_IF_ERROR(claim());
  std::error_code error;
  WEFT_ASSIGN_OR_RETURN(std::vector replaced, list(path, ".old"));
  for (int64_t old : replaced) {
    // The rename fails if the new one is there.
    fs::rename(pathOf(old) + ".old", pathOf(old), error);
    if (fs::exists(pathOf(old), error))
      fs::remove_all(pathOf(old) + ".old", error);
  }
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
  WEFT_RETURN_IF_ERROR(syncFolder(draft));
  if (fs::exists(whole, error)) {
    fs::rename(whole, whole + ".old", error);
    WEFT_RETURN_IF_ERROR(check(error, "rename", whole));
  }
  fs::rename(draft, whole, error);
  WEFT_RETURN_IF_ERROR(check(error, "rename", draft));
  WEFT_RETURN_IF_ERROR(syncFolder(path));
  fs::remove_all(whole + ".old", error);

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
