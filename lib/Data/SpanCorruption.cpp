#include "weft/Data/SpanCorruption.h"

#include "Mix.h"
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

absl::Status SpanCorruption::validate() const {
  if (spans + 2 > vocabulary)
    return invalidArgument("a vocabulary of ", vocabulary, " has no room for ",
                           spans,
                           " sentinels\n  help: use a larger "
                           "vocabulary or a shorter sequence");
  return absl::OkStatus();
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

std::vector<int32_t> SpanCorruption::corrupt(const int32_t *token,
                                             uint64_t seed,
                                             bool wantsTargets) const {
  std::mt19937_64 random(seed);
  std::vector kept = divide(window - cut, spans, random),
              removed = divide(cut, spans, random);
  std::vector<int32_t> inputs, targets;
  for (int32_t span = 0; span < spans; ++span) {
    inputs.insert(inputs.end(), token, token + kept[span]);
    token += kept[span];
    inputs.push_back(targets.emplace_back(vocabulary - 1 - span));
    targets.insert(targets.end(), token, token + removed[span]);
    token += removed[span];
  }
  inputs.push_back(targets.emplace_back(1));
  return wantsTargets ? targets : inputs;
}

absl::StatusOr<TokenBatch> SpanCorruption::apply(const TokenBatch &windows,
                                                 uint64_t seed) const {
  WEFT_RETURN_IF_ERROR(windows.inputs.status());
  int64_t rows = windows.inputs.shape()[0];
  if (TensorType type{DType::I32, {rows, window}};
      windows.inputs.type() != type || windows.targets.type() != type)
    return invalidArgument("expected windows of ", window,
                           " i32 tokens, but found ",
                           toString(windows.inputs.type()));
  WEFT_RETURN_IF_ERROR(validate());

  auto side = [&](bool isTargets, int64_t length) {
    return Tensor::deferred(
        {DType::I32, {rows, length}},
        [=, *this](const Box &box) -> absl::StatusOr<HostTensor> {
          HostTensor part({DType::I32, box.shape});
          for (int64_t i = 0, row = box.start[0]; i < box.shape[0];
               ++i, ++row) {
            WEFT_ASSIGN_OR_RETURN(HostTensor tokens,
                                  windows.inputs.read({{row, 0}, {1, window}}));
            WEFT_ASSIGN_OR_RETURN(
                HostTensor last,
                windows.targets.read({{row, window - 1}, {1, 1}}));
            std::vector made = isTargets && last.values<int32_t>()[0] < 0
                                   ? std::vector<int32_t>(length, -1)
                                   : corrupt(tokens.values<int32_t>().data(),
                                             detail::mix(seed, row), isTargets);
            std::copy_n(made.begin() + box.start[1], box.shape[1],
                        part.values<int32_t>().begin() + i * box.shape[1]);
          }
          return part;
        });
  };
  return TokenBatch{side(false, inputLength()), side(true, targetLength())};
}

} // namespace weft
