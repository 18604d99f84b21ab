// Says when a collective, send or receive starts and ends. The GPU runtime
// obeys it, and the prediction plays it.
//
// An exchange starts at its own step, behind the earlier ones. Later steps run
// beside it, up to the first that reads what it writes, or writes what it uses.
// The compiler therefore keeps an exchange's operand untouched until its result
// is needed.

#ifndef WEFT_EXECUTABLE_INFLIGHT_H
#define WEFT_EXECUTABLE_INFLIGHT_H

#include "weft/Executable/Step.h"

#include <algorithm>
#include <deque>

namespace weft {

/// Bytes of one device's memory.
struct MemoryRange {
  uint64_t begin = 0, end = 0;
};

struct Accesses {
  std::vector<MemoryRange> read, written;

  /// `rangeOf` finds a BufferRef's memory.
  template <class RangeOf>
  static Accesses of(const Step &step, RangeOf rangeOf) {
    Accesses all;
    std::ranges::transform(step.operands, std::back_inserter(all.read),
                           rangeOf);
    std::ranges::transform(step.results, std::back_inserter(all.written),
                           rangeOf);
    return all;
  }

  bool conflictWith(const Accesses &other) const {
    auto overlap = [](const std::vector<MemoryRange> &some,
                      const std::vector<MemoryRange> &others) {
      return std::ranges::find_first_of(
                 some, others, [](MemoryRange a, MemoryRange b) {
                   return a.begin < b.end && b.begin < a.end;
                 }) != some.end();
    };
    return overlap(read, other.written) || overlap(written, other.written) ||
           overlap(written, other.read);
  }
};

/// The exchanges of one stage that nothing has waited for yet. `End` stands for
/// the end of one, such as an event or a time. Each method returns the end that
/// the stage must now wait for, if any, and forgets the exchanges up to that.
template <class End>
class InFlight {
public:
  bool empty() const { return exchanges.empty(); }

  std::optional<End> start(Accesses accesses, End end) {
    constexpr size_t MaxExchanges = 32;
    exchanges.emplace_back(std::move(accesses), end);
    return endOldest(exchanges.size() > MaxExchanges ? 1 : 0);
  }

  /// For a step that computes.
  std::optional<End> endBefore(const Accesses &step) {
    size_t count = exchanges.size();
    while (count > 0 && !step.conflictWith(exchanges[count - 1].first))
      --count;
    return endOldest(count);
  }

  std::optional<End> endAll() { return endOldest(exchanges.size()); }

private:
  std::optional<End> endOldest(size_t count) {
    if (count == 0)
      return std::nullopt;
    End end = exchanges[count - 1].second;
    exchanges.erase(exchanges.begin(), exchanges.begin() + ptrdiff_t(count));
    return end;
  }

  std::deque<std::pair<Accesses, End>> exchanges;
};

} // namespace weft

#endif // WEFT_EXECUTABLE_INFLIGHT_H
