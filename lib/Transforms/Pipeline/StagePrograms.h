// Builds each stage's ops, and brings values to the stages that need them.

#ifndef WEFT_TRANSFORMS_PIPELINE_STAGEPROGRAMS_H
#define WEFT_TRANSFORMS_PIPELINE_STAGEPROGRAMS_H

#include "weft/Analysis/BatchDims.h"
#include "weft/Analysis/OpCosts.h"
#include "weft/Dialect/Builder.h"
#include "weft/Dialect/Stages.h"

#include <deque>

namespace weft::ir {

class StagePrograms {
public:
  StagePrograms(FuncOp function, const OpCosts &costs);

  /// Makes `value`, an argument or a part of one, available on a stage.
  void provide(Value value, int stage, Value copy);

  /// Copies an op that has a segment, or the microbatch loop.
  void add(Operation *op);

  /// The stage's copy of a value of the function's own block. It is computed
  /// there or sent there, whichever is cheaper.
  Value obtain(Value value, int stage) { return obtainIn(value, stage); }

  mlir::Block &blockOf(int stage) { return *stages[stage].block; }
  std::unique_ptr<mlir::Block> takeBlock(int stage) {
    return std::move(stages[stage].block);
  }

private:
  struct Copy {
    Value value;
    /// When it is made, or in the loop, its segment.
    int64_t time = 0;
  };

  struct Stage {
    std::unique_ptr<mlir::Block> block = std::make_unique<mlir::Block>();
    /// The block's ops, by their place in one order of all stages' ops. Sends
    /// and receives keep to it, so they cannot deadlock.
    std::multimap<int64_t, Operation *> order;
    /// Its arguments stand for those of the loop's body, which `origins` lists.
    mlir::Block standIns;
    SmallVector<unsigned> origins;
  };

  /// Its block's arguments stand for what it receives.
  struct Segment {
    mlir::Block block;
    SmallVector<int64_t> batchDims;
    Values sent;
  };

  bool isInLoop(Value value) const { return value.getParentBlock() == body; }
  /// A segment stands for its stage outside the loop.
  Value obtainIn(Value value, int segment);
  Copy find(Value value, int stage) const;
  bool isCheaperToRepeat(Value value, int stage) const;
  void copy(Operation *op, int segment);
  void send(Value value, int stage);
  void relay(Value value, int segment);
  void addLoop(ScanOp loop);
  void finishLoop(ScanOp loop, int stage, ArrayRef<unsigned> results);

  const OpCosts &costs;
  Route route;
  BatchDims batch;
  /// The body of the microbatch loop, if there is one.
  mlir::Block *body = nullptr;
  std::deque<Stage> stages;
  std::deque<Segment> segments;
  /// By stage, with the original first.
  DenseMap<Value, SmallVector<std::pair<int, Copy>, 1>> copies;
  int64_t clock = 0;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PIPELINE_STAGEPROGRAMS_H
