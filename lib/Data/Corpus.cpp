#include "weft/Data/Corpus.h"

#include "Mix.h"
#include "Tokens.h"

#include <bit>
#include <random>
#include <set>

namespace weft {

using detail::mix;
using detail::TokenFile;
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
bool Corpus::isText() const { return tokens->files[0].isText(); }

std::string Corpus::describe() const {
  constexpr size_t MaxListed = 4;
  std::set<std::string> formats;
  for (const TokenFile &file : tokens->files)
    formats.insert(file.describeFormat());
  std::string text = absl::StrCat(size(), " tokens");
  if (tokens->files.size() > 1)
    absl::StrAppend(&text, " in ", tokens->files.size(), " files");
  absl::StrAppend(&text, " (", absl::StrJoin(formats, "; "), ")");
  if (absl::Span<const std::string> others = tokens->leftOut; !others.empty())
    absl::StrAppend(&text, ", leaving out ",
                    absl::StrJoin(others.subspan(0, MaxListed), ", "),
                    others.size() > MaxListed ? " and more" : "");
  return text;
}

std::vector<std::string> Corpus::files() const {
  std::vector<std::string> paths;
  for (const TokenFile &file : tokens->files)
    if (!file.path.empty())
      paths.push_back(file.path);
  return paths;
}

uint64_t Corpus::fingerprint() const {
  constexpr int64_t Runs = 1 << 10, Length = 1 << 16;
  uint64_t hash = 0;
  for (int64_t start = 0; start < size();
       start += std::max(Length, size() / Runs)) {
    auto add = [&](const TokenFile &file, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        hash = mix(hash, file[i]);
      file.file.release(file.bytesOf(begin, end));
    };
    tokens->forEachRun(start, start + Length, add);
  }
  return hash;
}

absl::Status Corpus::checkSize(int64_t rows, int64_t length) const {
  if (rows > 0 && length > 0 && (trainingSize() - 1) / length >= rows &&
      size() - trainingSize() >= 2)
    return absl::OkStatus();
  return invalidArgument(tokens->name, " has ", size(),
                         " tokens: too few for a batch of ", rows, " x ",
                         length, " with a tenth held out");
}

static absl::Status checkRange(const TokenFile &file, int64_t begin,
                               int64_t end, int64_t vocabulary) {
  constexpr int64_t Chunk = 1 << 22;
  if (!file.isSigned && file.width < 8 && vocabulary >> 8 * file.width > 0)
    return absl::OkStatus();
  for (int64_t start = begin; start < end; start += Chunk) {
    int64_t stop = std::min(start + Chunk, end);
    for (int64_t i = start; i < stop; ++i)
      if (int64_t token = file[i]; token < 0 || token >= vocabulary)
        return invalidArgument(
            "token ", i, " of ",
            file.path.empty() ? "the data" : "'" + file.path + "'", " is ",
            token, ", but the vocabulary has only ", vocabulary,
            "\n  it was read as ", file.describeFormat());
    file.file.release(file.bytesOf(start, stop));
  }
  return absl::OkStatus();
}

absl::Status Corpus::check(int64_t vocabulary, int64_t rows, int64_t length,
                           const Context &context) const {
  Processes &processes = context.processes();
  int64_t share = size() / processes.count() + 1,
          first = share * processes.rank();
  absl::Status status = checkSize(rows, length);
  tokens->forEachRun(first, first + share,
                     [&](const TokenFile &file, int64_t begin, int64_t end) {
                       if (status.ok())
                         status = checkRange(file, begin, end, vocabulary);
                     });
  WEFT_RETURN_IF_ERROR(processes.agree("checking tokens", status));
  if (processes.count() == 1)
    return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(
      std::vector all,
      processes.allGather("comparing tokens",
                          absl::StrCat(size(), " ", fingerprint())));
  if (auto other = std::ranges::adjacent_find(all, std::not_equal_to());
      other != all.end())
    context.report(
        {.severity = Diagnostic::Severity::Warning,
         .message = absl::StrCat("processes 0 and ", other - all.begin() + 1,
                                 " have different tokens in ", tokens->name),
         .help = {"give each the same data; it reads only its own rows"}});
  return absl::OkStatus();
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
        int64_t at = startOf(row) + box.start[1],
                // The last token has no target, so it is padding as an input.
            count = at < 0 ? 0 : std::min(box.shape[1], all->size() - 1 - at);
        int32_t *rowEnd = next + box.shape[1];
        all->forEachRun(at + shift, at + shift + count,
                        [&](const TokenFile &file, int64_t begin, int64_t end) {
                          for (int64_t i = begin; i < end; ++i)
                            *next++ = int32_t(std::clamp<int64_t>(
                                file[i], INT32_MIN, INT32_MAX));
                        });
        next = std::fill_n(next, rowEnd - next, padding);
        if (int64_t ahead = startOf(rows + row) + box.start[1]; shift == 0)
          all->forEachRun(
              ahead, ahead + box.shape[1] + 1,
              [](const TokenFile &file, int64_t begin, int64_t end) {
                file.file.prefetch(file.bytesOf(begin, end));
              });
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
