// What one pass of the compiler did, for those who want to see inside.

#ifndef WEFT_COMPILER_PASSRECORD_H
#define WEFT_COMPILER_PASSRECORD_H

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace weft {

struct PassRecord {
  /// Its flag in weft-opt, such as "weft-fuse".
  std::string name;
  double seconds = 0;
  /// How often it made each kind of fusion, or refused one for each reason.
  std::map<std::string, int64_t> statistics;
  /// Prints the IR that the pass left. Only the observer may call it.
  std::function<std::string()> printIR;
};

/// Is called after each pass that succeeds, on the thread that compiles.
using PassObserver = std::function<void(const PassRecord &)>;

} // namespace weft

#endif // WEFT_COMPILER_PASSRECORD_H
