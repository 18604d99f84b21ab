#include "weft/Data/Corpus.h"

#include "Mix.h"
#include "Tokens.h"

#include <bit>
#include <random>

namespace weft {

using detail::mix;
using detail::Tokens;

Corpus::Corpus(Tokens tokens)
    : tokens(std::make_shared<const Tokens>(std::move(tokens))) {}

absl::StatusOr<Corpus> Corpus::open(const std::string &path) {
  WEFT_ASSIGN_OR_RETURN(Tokens found, Tokens::open(path));
  return Corpus(std::move(found));
}

Corpus Corpus::fromText(std::string text) {
  return Corpus(Tokens::hold(std::move(text), 1));
}

Corpus Corpus::synthetic(int64_t size, int32_t vocabulary, uint64_t seed) {
  std::string bytes;
  std::mt19937_64 random(seed);
  for (uint64_t token = 0; size > 0; --size) {
    token = (random() % 8 == 0 ? random() : token * 5 + 3) %
            std::max(vocabulary, 1);
    bytes.append(reinterpret_cast<char *>(&token), sizeof(int32_t));
  }
  return Corpus(Tokens::hold(std::move(bytes), sizeof(int32_t)));
}

int64_t Corpus::size() const { return tokens->size(); }
bool Corpus::isText() const { return tokens->isText; }

absl::Status Corpus::checkSize(int64_t rows, int64_t length) const {
  if (rows > 0 && length > 0 && (trainingSize() - 1) / length >= rows &&
      size() - trainingSize() >= 2)
    return absl::OkStatus();
  return invalidArgument(tokens->name, " has ", size(),
                         " tokens: too few for a batch of ", rows, " x ",
                         length, " with a tenth held out");
}

static absl::Status checkRange(const Tokens &tokens, int64_t begin, int64_t end,
                               int64_t vocabulary) {
  constexpr int64_t Chunk = 1 << 22;
  for (int64_t start = begin; start < end; start += Chunk) {
    for (int64_t i = start, stop = std::min(start + Chunk, end); i < stop; ++i)
      if (int64_t token = tokens[i]; token < 0 || token >= vocabulary)
        return invalidArgument("token ", i, " of ", tokens.name, " is ", token,
                               ", but the vocabulary has only ", vocabulary);
    tokens.file.release(tokens.bytesOf(start, Chunk));
  }
  return absl::OkStatus();
}

absl::Status Corpus::check(int64_t vocabulary, int64_t rows, int64_t length,
                           const Context &context) const {
  WEFT_RETURN_IF_ERROR(checkSize(rows, length));
  if (!tokens->isSigned && tokens->width < 8 &&
      vocabulary >> 8 * tokens->width > 0)
    return absl::OkStatus();
  Processes &processes = context.processes();
  int64_t share = size() / processes.count() + 1,
          begin = share * processes.rank();
  return processes.agree(
      "checking tokens",
      checkRange(*tokens, begin, std::min(begin + share, size()), vocabulary));
}

TokenBatch Corpus::windows(int64_t rows, int64_t length,
                           std::function<int64_t(int64_t)> startOf) const {
  auto shifted = [&](int64_t shift, int32_t padding) {
    return Tensor::deferred({DType::I32, {rows, length}}, [=, all = tokens](
                                                              const Box &box) {
      HostTensor part({DType::I32, box.shape});
      int32_t *next = part.values<int32_t>().data();
      for (int64_t row = box.start[0]; row < box.start[0] + box.shape[0];
           ++row) {
        for (int64_t at = startOf(row) + box.start[1], end = at + box.shape[1];
             at < end; ++at)
          *next++ = at >= 0 && at + 1 < all->size()
                        ? int32_t(std::clamp<int64_t>((*all)[at + shift],
                                                      INT32_MIN, INT32_MAX))
                        : padding;
        if (shift == 0)
          all->file.prefetch(all->bytesOf(startOf(rows + row) + box.start[1],
                                          box.shape[1] + 1));
      }
      return part;
    });
  };
  return {shifted(0, 0), shifted(1, -1)};
}

/// A random permutation of the numbers below `count`: a Feistel network on
/// enough bits, applied until it lands among them.
static uint64_t shuffled(uint64_t number, uint64_t count, uint64_t seed) {
  int half = (int(std::bit_width(count)) + 1) / 2;
  uint64_t mask = (uint64_t(1) << half) - 1;
  do
    for (uint64_t round = 0; round < 6; ++round)
      number = (number & mask) << half |
               (number >> half ^ (mix(mix(seed, round), number & mask) & mask));
  while (number >= count);
  return number;
}

TokenBatch Corpus::trainingBatch(uint64_t seed, int64_t step, int64_t rows,
                                 int64_t length) const {
  if (absl::Status status = checkSize(rows, length); !status.ok()) {
    Tensor error = Tensor::invalid(std::string(status.message()));
    return {error, error};
  }
  // One window fewer leaves room to start each epoch at another offset.
  uint64_t targets = trainingSize() - 1,
           count = std::max<uint64_t>(targets / length - 1, rows),
           slack = targets - count * length;
  return windows(rows, length, [=](int64_t row) {
    uint64_t number = uint64_t(step) * rows + row,
             key = mix(mix(seed, 0), number / count);
    return int64_t(key % (slack + 1) +
                   shuffled(number % count, count, key) * length);
  });
}

int64_t Corpus::heldOutBatches(int64_t rows, int64_t length) const {
  int64_t targets = size() - trainingSize() - 1;
  return targets < 1 || rows < 1 || length < 1
             ? 0
             : (targets - 1) / length / rows + 1;
}

TokenBatch Corpus::heldOutBatch(int64_t number, int64_t rows,
                                int64_t length) const {
  return windows(rows, length, [=, first = trainingSize()](int64_t row) {
    return first + (number * rows + row) * length;
  });
}

} // namespace weft
