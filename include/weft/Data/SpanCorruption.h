// T5's objective: spans of the text are cut out of the input, and are the
// target.

#ifndef WEFT_DATA_SPANCORRUPTION_H
#define WEFT_DATA_SPANCORRUPTION_H

#include "weft/Data/Corpus.h"

namespace weft {

/// 15% of a window is cut, in spans of 3 tokens on average. Each span leaves a
/// sentinel in the input, and follows the same sentinel in the target.
/// Sentinels count down from the top of the vocabulary, and both sequences end
/// in token 1.
class SpanCorruption {
public:
  /// 512 inputs take windows of 568 tokens, and give 114 targets. There are at
  /// least 3.
  SpanCorruption(int64_t inputLength, int32_t vocabulary);

  int64_t windowLength() const { return window; }
  int64_t inputLength() const { return window - cut + spans + 1; }
  int64_t targetLength() const { return cut + spans + 1; }

  /// Refuses a vocabulary with no room for the sentinels.
  absl::Status validate() const;

  /// `windows` has rows of windowLength(). One that is padded gets no targets.
  absl::StatusOr<TokenBatch> apply(const TokenBatch &windows,
                                   uint64_t seed) const;

private:
  /// One row of the inputs or the targets.
  std::vector<int32_t> corrupt(const int32_t *token, uint64_t seed,
                               bool wantsTargets) const;
  int64_t window = 0, cut = 0, spans = 0;
  int32_t vocabulary;
};

} // namespace weft

#endif // WEFT_DATA_SPANCORRUPTION_H
