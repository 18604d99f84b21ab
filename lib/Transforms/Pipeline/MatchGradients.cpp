// A gradient reads the operands or the result of its forward op, and cotangents
// only flow toward the start. So its forward op is the last one that made or
// read such a value, no later than the ops that its cotangents belong to.

#include "MatchGradients.h"

#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

static int64_t numberOf(Operation *op) {
  return ordinalOf(op).value_or(Ordinal()).number;
}

static bool isConstant(Value value) {
  Operation *op = value.getDefiningOp();
  return op && op->getNumRegions() == 0 && op->getNumOperands() <= 1 &&
         llvm::all_of(op->getOperands(), isConstant);
}

namespace {

class Matcher {
public:
  explicit Matcher(mlir::Block &block) {
    for (Operation &op : block) {
      if (isBackward(&op))
        continue;
      forward[numberOf(&op)] = &op;
      llvm::SetVector<Value> touched = inputsOf(&op);
      touched.insert_range(op.getResults());
      for (Value value : touched)
        if (!isConstant(value))
          touches[value].push_back(numberOf(&op));
    }
  }

  /// Leaves out an op that reads only constants.
  void match(Operation *op) {
    llvm::SetVector<Value> inputs = inputsOf(op);
    int64_t bound = numberOf(op);
    for (Value input : inputs)
      bound = std::min(bound, matches.lookup_or(input.getDefiningOp(), bound));
    // A value that all layers share is touched too late, so the earliest wins.
    int64_t number = bound;
    for (Value input : inputs)
      if (auto found = touches.find(input); found != touches.end())
        if (const int64_t *after = llvm::upper_bound(found->second, bound);
            after != found->second.begin())
          number = std::min(number, after[-1]);
    if (number < numberOf(op))
      matches[op] = number;
  }

  /// Its users must have had their turn.
  void renumber(Operation *op, mlir::Block &block) {
    int64_t first = numberOf(op);
    for (Operation *user : op->getUsers())
      first = std::min(first, numberOf(block.findAncestorOpInBlock(*user)));
    int64_t number = matches.lookup_or(op, first);
    op->walk([&](Operation *inner) { setOrdinal(inner, {number}); });
    auto scan = dyn_cast<ScanOp>(op),
         partner = llvm::dyn_cast_if_present<ScanOp>(forward.lookup(number));
    setOrdinal(op, {number, scan && partner &&
                                scan.getLength() == partner.getLength()});
  }

private:
  DenseMap<int64_t, Operation *> forward;
  /// The rising numbers of the forward ops that make or read a value.
  DenseMap<Value, Dims> touches;
  DenseMap<Operation *, int64_t> matches;
};

} // namespace

void matchGradients(mlir::Block &block) {
  auto backward =
      llvm::filter_to_vector(llvm::make_pointer_range(block), isBackward);
  if (backward.empty())
    return;
  Matcher matcher(block);
  for (Operation *op : backward)
    matcher.match(op);
  for (Operation *op : llvm::reverse(backward))
    matcher.renumber(op, block);
}

} // namespace weft::ir
