// The .weft file format.
//
//   "WEFTEXEC"   u64 version   u64 checksum of the rest   the fields
//
// Numbers are little-endian; a list or string is its u64 length and then its
// items. The checksum catches damage, not malice: a file holds machine code,
// so load only those that you would run as programs.

#ifndef WEFT_EXECUTABLE_FORMAT_H
#define WEFT_EXECUTABLE_FORMAT_H

#include "weft/Executable/Executable.h"

namespace weft {

std::string serialize(const Executable &executable);
absl::StatusOr<Executable> deserialize(std::string_view bytes);

} // namespace weft

#endif // WEFT_EXECUTABLE_FORMAT_H
