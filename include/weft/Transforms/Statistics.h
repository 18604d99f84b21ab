// Counts what passes do. MLIR's own statistics count nothing in a release build
// of LLVM.

#ifndef WEFT_TRANSFORMS_STATISTICS_H
#define WEFT_TRANSFORMS_STATISTICS_H

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace weft::ir {

/// While it lives, it gathers the calls of `tally` on this thread.
class Statistics {
public:
  Statistics();
  ~Statistics();
  Statistics(const Statistics &) = delete;
  Statistics &operator=(const Statistics &) = delete;

  std::map<std::string, int64_t> counts;

private:
  Statistics *outer;
};

void tally(std::string_view what, int64_t count = 1);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_STATISTICS_H
