#include "weft/Transforms/Statistics.h"

#include <utility>

namespace weft::ir {

static thread_local Statistics *current = nullptr;

Statistics::Statistics() : outer(std::exchange(current, this)) {}
Statistics::~Statistics() { current = outer; }

void tally(std::string_view what, int64_t count) {
  if (current && count > 0)
    current->counts[std::string(what)] += count;
}

} // namespace weft::ir
