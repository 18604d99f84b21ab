// Which ops make up the model that a pipeline cuts: those of the microbatch
// loop or, without one, those of the function up to its last gradient.

#ifndef WEFT_TRANSFORMS_PIPELINE_PIPELINEDOPS_H
#define WEFT_TRANSFORMS_PIPELINE_PIPELINEDOPS_H

#include "weft/Analysis/BatchDims.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

/// Whether every stage gets a copy of the argument: a batch, a count or a key.
bool isEverywhere(Port argument);

/// Whether the op puts its operands' rows one after another.
bool stacksRows(Operation *op);

class PipelinedOps {
public:
  enum Kind : uint8_t {
    /// It runs where it is needed: a cast weight, a mask, an optimizer's op.
    Free,
    /// It runs in the chunk that its ordinal falls in.
    Anchored,
    /// It runs where the last of its operands is made.
    Follower
  };

  explicit PipelinedOps(FuncOp function);

  Kind kindOf(Operation *op) const { return kinds.lookup(op); }

  /// Whether the op is part of a gradient, or needs one.
  bool isBackward(Operation *op) const { return backward.contains(op); }

  /// The one weight that a value of free ops is made of, as the body gets it;
  /// or null.
  Value weightIn(Value value) const { return sourceOf(value).weight; }
  /// The argument that such a weight is made of, or null.
  Value argumentOf(Value weight) const { return sources.lookup(weight).weight; }

  /// Null if there is none.
  ScanOp loop;
  mlir::Block &body;
  const BatchDims batch;

private:
  /// What goes into a value.
  struct Source {
    Value weight;
    bool hasExamples = false;
    /// Several weights, a weight and examples, or heavy work.
    bool isMixed = false;
    int depth = 0;
  };

  Source sourceOf(Value value) const;
  Source sourceOf(Operation *op) const;
  void findFollowers();

  DenseMap<Value, Source> sources;
  DenseMap<Operation *, Kind> kinds;
  llvm::DenseSet<Operation *> backward;
};

/// Longer chains of free ops are broken, since they are followed by recursion.
inline constexpr int MaxFreeDepth = 200;

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PIPELINE_PIPELINEDOPS_H
