// Explains why two lists of values that flow together disagree.

#ifndef WEFT_TRANSFORMS_CHECKS_MISMATCH_H
#define WEFT_TRANSFORMS_CHECKS_MISMATCH_H

#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

struct Side {
  /// Such as "true branch".
  std::string title;
  ValueRange values;
  /// Its weft.names, if it has one, gives their paths.
  Operation *owner;

  std::string pathOf(size_t i) const;
};

/// Emits one error for the first of structure, shape and dtype in which the
/// sides differ. It starts with `subject`, such as "cond branches disagree",
/// and calls the values `noun`.
LogicalResult expectAgreement(Operation *op, StringRef subject, StringRef noun,
                              const Side &a, const Side &b);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_CHECKS_MISMATCH_H
