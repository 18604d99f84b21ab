#include "weft/Analysis/Materialization.h"

#include "llvm/ADT/SetVector.h"

namespace weft::ir {

/// The most instructions that an element may take to compute inline: if it is
/// repeated by a broadcast, if several ops use it, and at all.
constexpr int RepeatedCost = 2, SharedCost = 64, MaxCost = 512;

/// A temporary of this many times a value's elements is worth freeing early.
constexpr int64_t FarLarger = 32;

bool isFusible(Operation *op) {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return constant.isSplat();
  return isa<Pointwise, Indexing, ReduceOp, ScatterOp>(op);
}

namespace {

/// What is done with a value, looking through reshapes.
struct Uses {
  bool needMemory = false;
  bool repeat = false;
  bool join = false;
  llvm::SmallPtrSet<Operation *, 4> users;

  explicit Uses(Value value) { add(value); }

  void add(Value value) {
    for (mlir::OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (isa<ReshapeOp>(user)) {
        add(user->getResult(0));
        continue;
      }
      users.insert(user);
      needMemory |= !isFusible(user) ||
                    (isa<ScatterOp>(user) && use.getOperandNumber() == 0);
      join |= isa<ConcatenateOp>(user);
      repeat |=
          isa<BroadcastOp>(user) &&
          shapeOf(user->getResult(0)).elements() > shapeOf(value).elements();
    }
  }
};

/// What computing a value from memory takes.
struct Recipe {
  int cost = 0;
  llvm::SmallSetVector<Value, 4> sources;

  /// Reading them should cost little more than reading the value would. A
  /// lookup reads at most as much of a source as it produces.
  bool readsLittleFor(Value value) const {
    int64_t bytes = 0, elements = shapeOf(value).elements();
    for (Value source : sources)
      bytes += std::min(shapeOf(source).elements(), elements) *
               byteWidth(dtypeOf(source));
    return 2 * bytes < 3 * typeOf(value).bytes();
  }

  /// Whether a far larger temporary must live until the value is computed.
  bool holdsMuchFor(Value value) const {
    return llvm::any_of(sources, [&](Value source) {
      return source.getDefiningOp() &&
             shapeOf(source).elements() > FarLarger * shapeOf(value).elements();
    });
  }
};

} // namespace

static int costOf(Operation *op) {
  if (auto pointwise = dyn_cast<Pointwise>(op))
    return pointwise.cost();
  return isa<ConstantOp, BroadcastOp, ReshapeOp>(op)
             ? 0
             : int(op->getNumOperands());
}

DenseMap<Value, Materialization> chooseMaterializations(mlir::Block &block) {
  DenseMap<Value, Materialization> materializations;
  DenseMap<Value, Recipe> recipes;
  for (Operation &op : block) {
    if (!isFusible(&op) || isa<ReduceOp, ScatterOp>(op)) {
      for (Value result : op.getResults())
        materializations[result] = Materialization::Required;
      continue;
    }
    Recipe recipe{costOf(&op)};
    for (auto [i, operand] : llvm::enumerate(op.getOperands())) {
      auto inner = recipes.find(operand);
      if (inner == recipes.end()) {
        recipe.sources.insert(operand);
      } else if (!isa<Pointwise>(op) ||
                 !llvm::is_contained(op.getOperands().take_front(i), operand)) {
        recipe.cost += inner->second.cost;
        recipe.sources.insert_range(inner->second.sources);
      }
    }

    Value value = op.getResult(0);
    Uses uses(value);
    Materialization &materialization = materializations[value] =
        Materialization::Inline;
    if (isa<ReshapeOp>(op))
      materialization =
          uses.needMemory ? Materialization::View : Materialization::Inline;
    else if (uses.needMemory)
      materialization = Materialization::Required;
    else if (recipe.cost > MaxCost ||
             (uses.repeat && (recipe.cost > RepeatedCost || isa<PadOp>(op))) ||
             (uses.join && recipe.holdsMuchFor(value)) ||
             (uses.users.size() > 1 && recipe.cost > 0 &&
              (recipe.cost > SharedCost || !recipe.readsLittleFor(value))))
      materialization = Materialization::Cached;
    // A value that was just widened takes less memory as it was before.
    if (Value narrow = isa<ConvertOp>(op) ? op.getOperand(0) : value;
        materialization == Materialization::Cached &&
        typeOf(narrow).bytes() < typeOf(value).bytes() &&
        materializations.lookup_or(narrow, Materialization::Required) ==
            Materialization::Inline) {
      materialization = Materialization::Inline;
      materializations[narrow] = Materialization::Cached;
      recipes.erase(narrow);
      recipe = {costOf(&op)};
      recipe.sources.insert(narrow);
    }
    if (materialization <= Materialization::View)
      recipes[value] = std::move(recipe);
  }
  return materializations;
}

} // namespace weft::ir
