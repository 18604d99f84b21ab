// Reads and writes whole files.

#ifndef WEFT_SUPPORT_FILE_H
#define WEFT_SUPPORT_FILE_H

#include "absl/status/statusor.h"

#include <string>
#include <string_view>

namespace weft {

absl::StatusOr<std::string> readFile(const std::string &path);

/// Replaces the file only once all of `contents` is written, so a failure
/// leaves what was there.
absl::Status writeFile(const std::string &path, std::string_view contents);

} // namespace weft

#endif // WEFT_SUPPORT_FILE_H
