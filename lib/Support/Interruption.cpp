#include "weft/Support/Interruption.h"

#include <ctime>
#include <utility>

namespace weft {

/// The steady clock's time at its last tick, which is cheap enough to read
/// before each kernel.
static std::chrono::steady_clock::time_point roughlyNow() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::steady_clock::time_point(
      std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec));
}

constexpr std::chrono::milliseconds Period(50);
static thread_local Interruption *innermost = nullptr;

Interruption::Interruption(std::function<bool()> wantsStop)
    : wantsStop(std::move(wantsStop)), due(roughlyNow() + Period),
      outer(std::exchange(innermost, this)) {}

Interruption::~Interruption() { innermost = outer; }

absl::Status Interruption::check() {
  Interruption *own = innermost;
  if (own && !own->hasStopped && roughlyNow() >= own->due) {
    own->hasStopped = own->wantsStop();
    own->due = roughlyNow() + Period;
  }
  return own && own->hasStopped ? absl::CancelledError("interrupted")
                                : absl::OkStatus();
}

} // namespace weft
