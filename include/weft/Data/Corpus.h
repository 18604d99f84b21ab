// A sequence of tokens, and the batches that a language model learns from.

#ifndef WEFT_DATA_CORPUS_H
#define WEFT_DATA_CORPUS_H

#include "weft/Trace/Context.h"
#include "weft/Trace/Tree.h"

namespace weft {

/// Both are i32 [rows, length]. Each target is the token after its input, or -1
/// where a batch is padded.
struct TokenBatch {
  Tensor inputs, targets;
  WEFT_FIELDS(inputs, targets);
};

namespace detail {
class Tokens;
} // namespace detail

/// The last tenth is held out. Copies share the tokens. Batches are deferred,
/// so a process reads only the rows of its own devices.
class Corpus {
public:
  /// `path` is a file, a folder or a pattern of files, or a list of those with
  /// commas between. The files are mapped, not read, and joined in the order of
  /// their names. Each is judged by its content, and is one of these:
  ///
  /// - NumPy's .npy, of any integer type, taken in row-major order;
  /// - llm.c's tokens, with their header;
  /// - bare little-endian tokens of 16, 32 or 64 bits, named *.bin, *.dat or
  ///   *.tokens;
  /// - plain text, with a token for each byte.
  static absl::StatusOr<Corpus> open(const std::string &path);
  static Corpus fromText(std::string text);
  /// A pattern that can be learned: each token mostly follows from the one
  /// before.
  static Corpus synthetic(int64_t size, int32_t vocabulary, uint64_t seed = 0);

  int64_t size() const;
  bool isText() const;
  /// What was read, in a line: the number of tokens, their format and width.
  std::string describe() const;
  std::vector<std::string> files() const;
  /// A hash of the tokens, whatever their format. It covers all of up to 2^26,
  /// and evenly spread runs of a longer sequence.
  uint64_t fingerprint() const;

  /// Refuses a token outside the vocabulary, and too few tokens for one batch.
  /// The context's processes share the reading, so all must call it. It warns
  /// if their tokens differ.
  absl::Status check(int64_t vocabulary, int64_t rows, int64_t length,
                     const Context &context = {}) const;

  /// Each epoch cuts the tokens into windows anew and shuffles them. A batch
  /// depends only on these arguments, so the step is all that a run must save.
  /// Reading it starts to fetch the next step's from the disk.
  TokenBatch trainingBatch(uint64_t seed, int64_t step, int64_t rows,
                           int64_t length) const;

  /// Batches `0` to `heldOutBatches - 1` have each held-out token but the first
  /// as a target once.
  int64_t heldOutBatches(int64_t rows, int64_t length) const;
  TokenBatch heldOutBatch(int64_t number, int64_t rows, int64_t length) const;

private:
  explicit Corpus(detail::Tokens tokens);
  int64_t trainingSize() const { return size() - size() / 10; }
  absl::Status checkSize(int64_t rows, int64_t length) const;
  /// `startOf` is also asked for the rows of the next batch.
  TokenBatch windows(int64_t rows, int64_t length,
                     std::function<int64_t(int64_t row)> startOf) const;

  std::shared_ptr<const detail::Tokens> tokens;
};

} // namespace weft

#endif // WEFT_DATA_CORPUS_H
