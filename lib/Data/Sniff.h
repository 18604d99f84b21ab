// Judges a file with no header by its bytes. A long one is sampled, in windows
// from its start to its end.

#ifndef WEFT_DATA_SNIFF_H
#define WEFT_DATA_SNIFF_H

#include "absl/status/statusor.h"

#include <string_view>

namespace weft::detail {

/// Names an archive, a compressed file, or a container of another kind.
absl::Status refuseForeignFormats(std::string_view bytes);

/// Whether it is text in an encoding that extends ASCII.
bool isPlainText(std::string_view bytes);

/// 2, 4 or 8: the bytes of the little-endian tokens that it holds.
absl::StatusOr<int> widthOfIntegers(std::string_view bytes);

} // namespace weft::detail

#endif // WEFT_DATA_SNIFF_H
