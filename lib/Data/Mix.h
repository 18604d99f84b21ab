// Random numbers that can be had in any order, and are the same in every
// release.

#ifndef WEFT_DATA_MIX_H
#define WEFT_DATA_MIX_H

#include <cstdint>

namespace weft::detail {

/// SplitMix64's `counter`-th output.
inline uint64_t mix(uint64_t seed, uint64_t counter) {
  uint64_t x = seed + (counter + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

} // namespace weft::detail

#endif // WEFT_DATA_MIX_H
