#include "Letters.h"

namespace weft::ir::spelled {

using enum Index;

int64_t Letters::sizeOf(char letter) const {
  unsigned side = !of(0).contains(letter);
  return shapeOf(dot->getOperand(side))[int64_t(of(side).find(letter))];
}

int64_t Letters::assign(StringRef letters, Index index) {
  int64_t stride = 1;
  for (char letter : llvm::reverse(letters)) {
    digits[letter] = {{index, stride, sizeOf(letter)}};
    stride *= sizeOf(letter);
  }
  return stride;
}

/// Which of the query's letters are the batch, the heads and the position is a
/// matter of speed alone: any choice computes the same.
Sizes Letters::assignAsScores(unsigned keySide) {
  StringRef keys = of(keySide), result = labels.result;
  std::string shared, own, depth, positions;
  for (char letter : result)
    if (!of(1 - keySide).contains(letter))
      positions += letter;
    else
      (keys.contains(letter) ? shared : own) += letter;
  llvm::copy_if(keys, std::back_inserter(depth),
                [&](char letter) { return !result.contains(letter); });
  Sizes sizes;
  sizes[Key] = assign(positions, Key);
  sizes[Depth] = assign(depth, Depth);
  size_t examples = 1;
  while (examples + 1 < shared.size() && sizeOf(shared[examples - 1]) == 1)
    ++examples;
  sizes[Batch] = assign(StringRef(shared).take_front(examples), Batch);
  sizes[KeyHead] = assign(StringRef(shared).substr(examples), KeyHead);
  auto query = std::ranges::max_element(own, {}, [&](char letter) {
    return std::pair(sizeOf(letter) == sizes[Key], sizeOf(letter));
  });
  if (query != own.end()) {
    sizes[Query] = assign({&*query, 1}, Query);
    own.erase(query);
  }
  sizes[Group] = assign(own, Group);
  return sizes;
}

int64_t Letters::assignFrom(StringRef letters, const View &view) {
  std::optional dims = byDimension(view.digits, shapeOf(view.value));
  if (!dims)
    return 0;
  for (auto [letter, own] : llvm::zip(letters, *dims))
    digits[letter] = own;
  std::string rest;
  for (char letter : labels.lhs + labels.rhs)
    if (!letters.contains(letter) && !StringRef(rest).contains(letter))
      rest += letter;
  return assign(rest, Depth);
}

Digits Letters::digitsOf(StringRef letters) const {
  return join(llvm::map_to_vector(
      letters, [&](char letter) { return digits.at(letter); }));
}

} // namespace weft::ir::spelled
