// Reads, maps and writes whole files.

#ifndef WEFT_SUPPORT_FILE_H
#define WEFT_SUPPORT_FILE_H

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include <memory>
#include <string>
#include <string_view>

namespace weft {

absl::StatusOr<std::string> readFile(const std::string &path);
/// Refuses a longer file without holding it.
absl::StatusOr<std::string> readFile(const std::string &path, int64_t maxBytes);

/// Replaces the file only once all of `contents` is on the disk, so a failure
/// leaves what was there.
absl::Status writeFile(const std::string &path, std::string_view contents);

/// The same for contents that `produce` appends piece by piece.
using Append = absl::FunctionRef<absl::Status(std::string_view)>;
absl::Status writeFile(const std::string &path,
                       absl::FunctionRef<absl::Status(Append)> produce);

/// Says why `writeFile` would fail, and changes nothing.
absl::Status checkWritable(const std::string &path);

/// Creates the folder and its parents, so that they outlast a crash.
absl::Status createFolder(const std::string &path);
/// Waits until the names in the folder are on the disk.
absl::Status syncFolder(const std::string &path);

/// The extension in lower case, with its dot.
std::string extensionOf(const std::string &path);

/// So that writing to `path` makes a file of its own, and leaves the link's
/// target alone.
void removeIfLink(const std::string &path);

/// A regular file whose pages are read as they are touched. Copies share it.
class MappedFile {
public:
  static absl::StatusOr<MappedFile> open(const std::string &path);

  std::string_view bytes() const { return {start.get(), size}; }
  /// Advice about a part of bytes(): start reading it, or stop holding it.
  void prefetch(std::string_view part) const;
  void release(std::string_view part) const;

private:
  void advise(std::string_view part, int advice) const;

  std::shared_ptr<char> start;
  size_t size = 0;
};

} // namespace weft

#endif // WEFT_SUPPORT_FILE_H
