// The loop structure of a fusion, which the passes and the code generator must
// agree on.
//
// The results share their first dimensions, the rows. For each row, the kernel
// runs its stages in order, and a stage may read that row of earlier results
// while it is still in cache. A softmax has three stages: max, sum, divide.

#ifndef WEFT_DIALECT_FUSIONPLAN_H
#define WEFT_DIALECT_FUSIONPLAN_H

#include "weft/Dialect/Ops.h"

#include "llvm/ADT/MapVector.h"

namespace weft::ir {

/// Which elements of a source go into an element of a value computed from it.
struct Access {
  /// They agree with it in this many leading indices.
  int rows = 0;
  /// There is one, at the same row-major position.
  bool pointwise = false;
};

using Reads = llvm::SmallMapVector<Value, Access, 4>;

/// The stored values that computing `root` reads.
Reads readsOf(Value root, llvm::function_ref<bool(Value)> isStored);

/// How many leading sizes two shapes share.
int sharedRank(const Shape &a, const Shape &b);

class FusionPlan {
public:
  /// Results that one loop computes together: all loads, then all stores.
  using Stage = SmallVector<Value>;

  explicit FusionPlan(FusionOp fusion);

  ArrayRef<Value> roots() const { return yielded; }
  ArrayRef<Stage> stages() const { return stageList; }
  int rowRank() const { return rows; }
  /// Whether it is one stage that could ignore its shape.
  bool isFlat() const;
  /// Whether a result may be stored in an operand's buffer.
  bool canOverwrite(unsigned operand, unsigned result) const;

private:
  mlir::Block *body;
  SmallVector<Value> yielded;
  SmallVector<Stage> stageList;
  DenseMap<Value, Reads> reads;
  DenseMap<Value, size_t> stageOf;
  int rows = Shape::MaxRank;
};

/// The most operands and results that a GPU's kernel takes. PTX 8.1 allows
/// 32,764 bytes of parameters.
inline constexpr size_t MaxKernelBuffers = 4095;

/// A scatter needs a copy before its launch, and empty results need no launch.
bool canJoinGroup(FusionOp fusion);

/// Pairs of an operand and a result that may be stored in its buffer.
using Overwrites = SmallVector<std::pair<unsigned, unsigned>>;
Overwrites overwritesOf(FusionOp fusion);
/// Members run in any order, so none overwrites what another reads.
Overwrites overwritesOf(FusionGroupOp group);

} // namespace weft::ir

#endif // WEFT_DIALECT_FUSIONPLAN_H
