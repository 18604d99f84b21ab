// Replaces some of a folder's files, all at once.
//
// The new files are written into a draft. Where the file system can, the draft
// gets links to the files that stay, and trades places with the folder.
// Otherwise the old files are moved out and the new ones in. The files that
// readers open first go out first and come in last, so a kill can leave a
// folder that does not load, but never one that mixes the two; the next
// replacement mends that.

#ifndef WEFT_CHECKPOINT_REPLACEMENT_H
#define WEFT_CHECKPOINT_REPLACEMENT_H

#include "absl/status/status.h"

#include <filesystem>
#include <functional>
#include <vector>

namespace weft::checkpoint {

class Replacement {
public:
  using Names = std::vector<std::string>;

  /// `entries` are the names that readers open first.
  Replacement(std::filesystem::path folder, Names entries)
      : folder(std::move(folder)), entries(std::move(entries)) {}
  Replacement(const Replacement &) = delete;
  Replacement &operator=(const Replacement &) = delete;
  ~Replacement();

  /// Creates the folder, and an empty draft.
  absl::Status begin();
  std::filesystem::path draft() const { return folder / ".weft-new"; }
  /// An old file goes if the draft has its name, or if it `isStale`.
  absl::Status commit(const std::function<bool(const std::string &)> &isStale);

  /// Where the old files wait while they are replaced one by one.
  static constexpr const char *AsideName = ".weft-old";

private:
  std::filesystem::path aside() const { return folder / AsideName; }
  /// With the entries last.
  Names namesIn(const std::filesystem::path &place) const;
  /// False if it cannot be done here, and nothing has changed.
  bool exchange(const Names &kept);
  absl::Status moveInPlace(const Names &stale, const Names &fresh);
  absl::Status recover();

  std::filesystem::path folder;
  Names entries;
  bool hasBegun = false;
};

} // namespace weft::checkpoint

#endif // WEFT_CHECKPOINT_REPLACEMENT_H
