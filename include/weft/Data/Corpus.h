// A sequence of tokens, and the batches that a language model learns from.

#ifndef WEFT_DATA_CORPUS_H
#define WEFT_DATA_CORPUS_H

#include "weft/Trace/Tree.h"

namespace weft {

/// Both are i32 [rows, length]. Each target is the token after its input, or -1
/// where a batch is padded.
struct TokenBatch {
  Tensor inputs, targets;
  WEFT_FIELDS(inputs, targets);
};

/// The last tenth is held out. Copies share the tokens.
class Corpus {
public:
  /// A file named *.bin holds little-endian 16-bit tokens. Any other is text,
  /// with a token for each byte. The file is mapped, not read.
  static absl::StatusOr<Corpus> open(const std::string &path);
  static Corpus fromText(std::string text);
  /// A pattern that can be learned: each token mostly follows from the one
  /// before.
  static Corpus synthetic(int64_t size, int32_t vocabulary, uint64_t seed = 0);

  int64_t size() const { return count; }
  bool isText() const { return tokenBytes == 1; }
  /// Refuses a token of `vocabulary` or more, and too few tokens to train on
  /// windows of `length`.
  absl::Status check(int64_t vocabulary, int64_t length) const;

  /// Windows at places that depend only on `seed` and `step`.
  TokenBatch trainingBatch(uint64_t seed, int64_t step, int64_t rows,
                           int64_t length) const;

  /// Batches `0` to `heldOutBatches - 1` have each held-out token but the first
  /// as a target once.
  int64_t heldOutBatches(int64_t rows, int64_t length) const;
  TokenBatch heldOutBatch(int64_t number, int64_t rows, int64_t length) const;

private:
  Corpus(std::shared_ptr<const void> data, int64_t count, int tokenBytes)
      : data(std::move(data)), count(count), tokenBytes(tokenBytes) {}

  int32_t at(int64_t position) const;
  int64_t trainingSize() const { return count - count / 10; }
  TokenBatch windows(int64_t rows, int64_t length,
                     const std::function<int64_t(int64_t row)> &startOf) const;

  std::shared_ptr<const void> data;
  int64_t count;
  int tokenBytes;
};

} // namespace weft

#endif // WEFT_DATA_CORPUS_H
