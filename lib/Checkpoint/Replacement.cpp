#include "Replacement.h"

#include "weft/Support/File.h"
#include "weft/Support/Status.h"

#include <fcntl.h>
#include <ranges>

namespace weft::checkpoint {

namespace fs = std::filesystem;

static absl::Status move(const fs::path &from, const fs::path &to) {
  std::error_code error;
  fs::rename(from, to, error);
  return error ? absl::FailedPreconditionError(absl::StrCat(
                     "cannot rename '", from.string(), "': ", error.message()))
               : absl::OkStatus();
}

static void discard(const fs::path &path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

Replacement::~Replacement() {
  // The draft is evidence for `recover` while old files are aside.
  if (std::error_code ignored; hasBegun && !fs::exists(aside(), ignored))
    discard(draft());
}

Replacement::Names Replacement::namesIn(const fs::path &place) const {
  Names names;
  std::error_code error;
  for (fs::directory_iterator entry(place, error);
       !error && entry != fs::directory_iterator(); entry.increment(error))
    if (entry->path() != draft() && entry->path() != aside())
      names.push_back(entry->path().filename());
  std::ranges::sort(names, {}, [&](const std::string &name) {
    return std::pair(std::ranges::count(entries, name), name);
  });
  return names;
}

/// Files are moved only once the draft is whole, so a replacement that was cut
/// off can always be finished.
absl::Status Replacement::recover() {
  if (std::error_code ignored; !fs::exists(aside(), ignored))
    return absl::OkStatus();
  for (const std::string &name : namesIn(draft())) {
    discard(folder / name);
    WEFT_RETURN_IF_ERROR(move(draft() / name, folder / name));
  }
  WEFT_RETURN_IF_ERROR(syncFolder(folder));
  discard(aside());
  return absl::OkStatus();
}

absl::Status Replacement::begin() {
  WEFT_RETURN_IF_ERROR(createFolder(folder));
  std::error_code error;
  if (fs::path real = fs::canonical(folder, error); !error)
    folder = real;
  WEFT_RETURN_IF_ERROR(recover());
  hasBegun = true;
  discard(draft());
  return createFolder(draft());
}

bool Replacement::exchange(const Names &kept) {
  // A shell that is in the folder would be left in the old one.
  std::error_code error;
  if (fs::equivalent(folder, ".", error) ||
      std::ranges::any_of(kept, [&](const std::string &name) {
        return fs::is_directory(fs::symlink_status(folder / name, error));
      }))
    return false;
  fs::path beside =
      folder.parent_path() / ("." + folder.filename().string() + ".weft-new");
  discard(beside);
  if (!move(draft(), beside).ok())
    return false;
  fs::permissions(beside, fs::status(folder, error).permissions(), error);
  if (std::ranges::all_of(kept,
                          [&](const std::string &name) {
                            return linkat(AT_FDCWD, (folder / name).c_str(),
                                          AT_FDCWD, (beside / name).c_str(),
                                          0) == 0;
                          }) &&
      syncFolder(beside).ok() &&
      renameat2(AT_FDCWD, beside.c_str(), AT_FDCWD, folder.c_str(),
                RENAME_EXCHANGE) == 0) {
    fs::rename(beside, draft(), error);
    return true;
  }
  for (const std::string &name : kept)
    fs::remove(beside / name, error);
  fs::rename(beside, draft(), error);
  return false;
}

absl::Status Replacement::moveInPlace(const Names &stale, const Names &fresh) {
  WEFT_RETURN_IF_ERROR(syncFolder(draft()));
  WEFT_RETURN_IF_ERROR(createFolder(aside()));
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (const std::string &name : stale | std::views::reverse)
    moves.emplace_back(folder / name, aside() / name);
  for (const std::string &name : fresh)
    moves.emplace_back(draft() / name, folder / name);
  absl::Status status;
  size_t done = 0;
  for (; done < moves.size() && status.ok(); done += status.ok())
    status = move(moves[done].first, moves[done].second);
  if (status.ok())
    status = syncFolder(folder);
  for (; !status.ok() && done > 0; --done)
    WEFT_RETURN_IF_ERROR(move(moves[done - 1].second, moves[done - 1].first));
  discard(aside());
  return status;
}

absl::Status
Replacement::commit(const std::function<bool(const std::string &)> &isStale) {
  Names fresh = namesIn(draft()), stale, kept;
  for (const std::string &name : namesIn(folder))
    (isStale(name) || std::ranges::count(fresh, name) ? stale : kept)
        .push_back(name);
  // With nothing to replace, the entries' arrival makes the whole appear.
  if (!stale.empty() && exchange(kept))
    return syncFolder(folder.parent_path());
  return moveInPlace(stale, fresh);
}

} // namespace weft::checkpoint
