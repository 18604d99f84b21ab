#include "weft/Data/SpanCorruption.h"

#include <cmath>
#include <numeric>
#include <random>

namespace weft {

SpanCorruption::SpanCorruption(int64_t inputLength, int32_t vocabulary)
    : vocabulary(vocabulary) {
  int64_t inputs = std::clamp<int64_t>(inputLength, 3, Shape::MaxElements);
  // The input keeps 85% of the window, and gains a sentinel for 5% more.
  window = std::max<int64_t>(std::llround(double(inputs - 1) / 0.9), 2);
  spans = std::max<int64_t>(std::llround(double(window) * 0.05), 1);
  cut = window + spans + 1 - inputs;
}

/// `parts` positive numbers that sum to `total`, every such list being equally
/// likely.
static std::vector<int64_t> divide(int64_t total, int64_t parts,
                                   std::mt19937_64 &random) {
  std::vector<int64_t> lengths = {1};
  for (int64_t gaps = total - 1; gaps > 0; --gaps) {
    if (int64_t(random() % gaps) < parts - std::ssize(lengths))
      lengths.push_back(0);
    ++lengths.back();
  }
  return lengths;
}

absl::StatusOr<TokenBatch> SpanCorruption::apply(const TokenBatch &windows,
                                                 uint64_t seed) const {
  WEFT_ASSIGN_OR_RETURN(std::vector tokens, windows.inputs.toVector<int32_t>());
  WEFT_ASSIGN_OR_RETURN(std::vector next, windows.targets.toVector<int32_t>());
  int64_t rows = windows.inputs.shape()[0];
  if (windows.inputs.shape() != Shape{rows, window} ||
      next.size() != tokens.size())
    return invalidArgument("expected windows of ", window,
                           " tokens, but found ",
                           toString(windows.inputs.type()));
  if (spans + 2 > vocabulary)
    return invalidArgument("a vocabulary of ", vocabulary, " has no room for ",
                           spans, " sentinels");

  std::mt19937_64 random(seed);
  std::vector<int32_t> inputs, targets;
  auto token = tokens.begin();
  for (int64_t row = 0; row < rows; ++row) {
    std::vector kept = divide(window - cut, spans, random),
                removed = divide(cut, spans, random);
    for (int32_t span = 0; span < spans; ++span) {
      inputs.insert(inputs.end(), token, token + kept[span]);
      token += kept[span];
      inputs.push_back(targets.emplace_back(vocabulary - 1 - span));
      targets.insert(targets.end(), token, token + removed[span]);
      token += removed[span];
    }
    inputs.push_back(targets.emplace_back(1));
    if (next[(row + 1) * window - 1] < 0)
      std::fill(targets.end() - targetLength(), targets.end(), -1);
  }
  return TokenBatch{Tensor::from(inputs, {rows, inputLength()}),
                    Tensor::from(targets, {rows, targetLength()})};
}

} // namespace weft
