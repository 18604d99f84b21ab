#include "weft/Data/Corpus.h"

#include <cstring>
#include <fcntl.h>
#include <random>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft {

absl::StatusOr<Corpus> Corpus::open(const std::string &path) {
  int tokenBytes = path.ends_with(".bin") ? 2 : 1;
  int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0)
    return absl::NotFoundError(
        absl::StrCat("cannot read ", path, ": ", std::strerror(errno)));
  struct stat facts{};
  bool isUsable =
      fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_size > 0;
  int64_t size = facts.st_size;
  void *start = isUsable ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0)
                         : MAP_FAILED;
  close(file);
  if (start == MAP_FAILED)
    return invalidArgument("cannot read ", path,
                           ": expected a regular file that is not empty");
  std::shared_ptr<const void> data(
      start, [size](void *pages) { munmap(pages, size); });
  if (size % tokenBytes != 0)
    return invalidArgument(path, " has ", size,
                           " bytes, so it cannot hold 16-bit tokens");
  return Corpus(std::move(data), size / tokenBytes, tokenBytes);
}

Corpus Corpus::fromText(std::string text) {
  auto owner = std::make_shared<std::string>(std::move(text));
  return {{owner, owner->data()}, std::ssize(*owner), 1};
}

Corpus Corpus::synthetic(int64_t size, int32_t vocabulary, uint64_t seed) {
  auto tokens =
      std::make_shared<std::vector<int32_t>>(std::max<int64_t>(size, 0));
  std::mt19937_64 random(seed);
  uint64_t previous = 0;
  for (int32_t &token : *tokens) {
    previous = (random() % 8 == 0 ? random() : previous * 5 + 3) %
               std::max(vocabulary, 1);
    token = int32_t(previous);
  }
  return {{tokens, tokens->data()}, std::ssize(*tokens), sizeof(int32_t)};
}

int32_t Corpus::at(int64_t position) const {
  if (tokenBytes == 1)
    return static_cast<const uint8_t *>(data.get())[position];
  if (tokenBytes == 2)
    return static_cast<const uint16_t *>(data.get())[position];
  return static_cast<const int32_t *>(data.get())[position];
}

absl::Status Corpus::check(int64_t vocabulary, int64_t length) const {
  if (trainingSize() <= length || count - trainingSize() < 2)
    return invalidArgument("the data has ", count,
                           " tokens: too few for windows of ", length,
                           " with a tenth held out");
  if (vocabulary >= int64_t(1) << 8 * tokenBytes)
    return absl::OkStatus();
  for (int64_t i = 0; i < count; ++i)
    if (at(i) >= vocabulary)
      return invalidArgument("token ", i, " of the data is ", at(i),
                             ", but the vocabulary has only ", vocabulary);
  return absl::OkStatus();
}

TokenBatch
Corpus::windows(int64_t rows, int64_t length,
                const std::function<int64_t(int64_t)> &startOf) const {
  if (Tensor checked = Tensor::abstract({DType::I32, {rows, length}});
      !checked.ok())
    return {checked, checked};
  std::vector<int32_t> inputs(rows * length, 0), targets(rows * length, -1);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0, start = startOf(row);
         i < length && start >= 0 && start + i + 1 < count; ++i) {
      inputs[row * length + i] = at(start + i);
      targets[row * length + i] = at(start + i + 1);
    }
  return {Tensor::from(inputs, {rows, length}),
          Tensor::from(targets, {rows, length})};
}

TokenBatch Corpus::trainingBatch(uint64_t seed, int64_t step, int64_t rows,
                                 int64_t length) const {
  if (trainingSize() <= length) {
    Tensor error = Tensor::invalid(std::string(check(0, length).message()));
    return {error, error};
  }
  // The standard fixes these two algorithms, but not its distributions.
  std::seed_seq seeds{seed, seed >> 32, uint64_t(step), uint64_t(step) >> 32};
  std::mt19937_64 random(seeds);
  return windows(rows, length, [&](int64_t) {
    return int64_t(random() % (trainingSize() - length));
  });
}

int64_t Corpus::heldOutBatches(int64_t rows, int64_t length) const {
  int64_t targets = count - trainingSize() - 1;
  return targets < 1 || rows < 1 || length < 1
             ? 0
             : (targets - 1) / length / rows + 1;
}

TokenBatch Corpus::heldOutBatch(int64_t number, int64_t rows,
                                int64_t length) const {
  return windows(rows, length, [&](int64_t row) {
    return trainingSize() + (number * rows + row) * length;
  });
}

} // namespace weft
