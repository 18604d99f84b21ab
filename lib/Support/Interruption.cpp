#include "weft/Support/Interruption.h"

#include <utility>

namespace weft {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds Period(50);
static thread_local Interruption *innermost = nullptr;

Interruption::Interruption(std::function<bool()> wantsStop)
    : wantsStop(std::move(wantsStop)), due(Clock::now() + Period),
      outer(std::exchange(innermost, this)) {}

Interruption::~Interruption() { innermost = outer; }

absl::Status Interruption::check() {
  Interruption *own = innermost;
  if (own && !own->hasStopped && Clock::now() >= own->due) {
    own->hasStopped = own->wantsStop();
    own->due = Clock::now() + Period;
  }
  return own && own->hasStopped ? absl::CancelledError("interrupted")
                                : absl::OkStatus();
}

} // namespace weft
