// Concatenates the operands of dots that merge, as early in their making as it
// can, so that the concatenation rides in a cast or a kernel that runs anyway.

#ifndef WEFT_TRANSFORMS_MATMUL_JOINER_H
#define WEFT_TRANSFORMS_MATMUL_JOINER_H

#include "weft/Analysis/OpOrder.h"
#include "weft/Dialect/Builder.h"

#include <map>

namespace weft::ir {

/// Each part keeps `kept` dimensions, in which all agree. Its others, which are
/// its first or its last, are flattened into the one that is joined.
struct Parts {
  Values values;
  int kept = 0;
  bool joinsFirst = false;

  int64_t dim() const { return joinsFirst ? 0 : kept; }
  /// What a part adds to the joined dimension.
  int64_t lengthOf(Value part) const;
};

class Joiner {
public:
  explicit Joiner(OpOrder &opOrder) : opOrder(opOrder) {}

  /// Whether `part` can be made before `point`, with no heavy op.
  bool canHoist(Value part, Operation *point) const;
  /// Where `part` stood when it was first joined. Matmuls that keep to that
  /// order share one concatenation.
  std::optional<int> rankOf(Value part) const;
  /// Whether these parts have been joined already, where `user` can get them.
  bool has(const Parts &parts, Operation *user) const;
  /// Hoists the parts to before `user`, which must be possible.
  Value join(const Parts &parts, Operation *user);

  /// Removes an op that has no uses. Its results may be known here, so it is
  /// not freed, and no later value takes their address.
  void retire(Operation *op) {
    op->remove();
    op->dropAllReferences();
    retired.emplace_back(op);
  }

private:
  using Key = std::tuple<std::vector<void *>, int, bool>;

  /// What would have to move for `part` to be made before `point`, in order.
  std::optional<SmallVector<Operation *>> findLate(Value part,
                                                   Operation *point) const;
  void hoist(Value part, Operation *user);
  Value lookUp(const Parts &parts, Operation *user) const;
  Value concatenate(const Parts &parts, Operation *user);
  void shareColumnSums(const Parts &parts, Value whole);

  OpOrder &opOrder;
  std::map<Key, Value> joined;
  DenseMap<Value, int> ranks;
  std::vector<mlir::OwningOpRef<Operation *>> retired;
};

/// What `part` is made from by gathers and exact casts, which a concatenation
/// can move above.
Value originOf(Value part);

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MATMUL_JOINER_H
