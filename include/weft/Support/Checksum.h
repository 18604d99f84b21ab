// A hash that is the same in every process and release.

#ifndef WEFT_SUPPORT_CHECKSUM_H
#define WEFT_SUPPORT_CHECKSUM_H

#include <cstdint>
#include <string_view>

namespace weft {

/// 64-bit FNV-1a.
inline uint64_t checksumOf(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : bytes)
    hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

} // namespace weft

#endif // WEFT_SUPPORT_CHECKSUM_H
