// The digits that each letter of a dot stands for.

#ifndef WEFT_TRANSFORMS_ATTENTION_LETTERS_H
#define WEFT_TRANSFORMS_ATTENTION_LETTERS_H

#include "Digits.h"

namespace weft::ir::spelled {

class Letters {
public:
  explicit Letters(DotOp dot) : dot(dot), labels(dot.labels()) {}

  /// Takes the dot for the scores, with the keys in its operand `keySide`.
  Sizes assignAsScores(unsigned keySide);
  /// Takes the digits of `letters` from the tensor that has those. The others
  /// make up the depth, whose size it returns; or 0.
  int64_t assignFrom(StringRef letters, const View &view);

  StringRef of(unsigned side) const { return side ? labels.rhs : labels.lhs; }
  Digits digitsOf(StringRef letters) const;
  View operand(unsigned side) const {
    return sourceOf({dot->getOperand(side), digitsOf(of(side))});
  }

  const DotOp dot;
  const DotLabels labels;

private:
  int64_t sizeOf(char letter) const;
  /// The letters, major first, make up the index. Returns its size.
  int64_t assign(StringRef letters, Index index);

  std::map<char, Digits> digits;
};

} // namespace weft::ir::spelled

#endif // WEFT_TRANSFORMS_ATTENTION_LETTERS_H
