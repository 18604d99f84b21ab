// Sort and top_k. Weft sorts by keys, so a comparator must be a comparison of
// those, as JAX's are:
//
//   key0(a) < key0(b) or (key0(a) == key0(b) and key1(a) < key1(b))

#include "SourceOp.h"
#include "weft/Dialect/Library.h"

namespace weft::ir::hlo {
namespace {

struct Key {
  Value value;
  bool descends, isTotal;
};

class Comparator {
public:
  explicit Comparator(mlir::Block &body) : body(body) {}

  /// The most significant first; none if it has another form.
  SmallVector<Key> keys() {
    SmallVector<Key> found;
    for (Operation *rest = sourceOf(&body.back(), 0, 1);
         found.size() < body.getNumArguments();) {
      bool isLast = kindOf(rest) != "or";
      Operation *order = isLast ? rest : sourceOf(rest, 0, 2);
      if (kindOf(order) != "compare" || order->getNumOperands() != 2 ||
          !mirrors(order->getOperand(0), order->getOperand(1), 0))
        return {};
      auto [direction, type] = comparisonOf(order);
      if (direction != "LT" && direction != "GT")
        return {};
      found.push_back(
          {order->getOperand(0), direction == "GT", type == "TOTALORDER"});
      if (isLast)
        return found;
      Operation *both = sourceOf(rest, 1, 2), *tie = sourceOf(both, 0, 2);
      if (kindOf(both) != "and" || kindOf(tie) != "compare" ||
          comparisonOf(tie) != std::pair(StringRef("EQ"), type) ||
          !llvm::equal(tie->getOperands(), order->getOperands()))
        return {};
      rest = sourceOf(both, 1, 2);
    }
    return {};
  }

private:
  static Operation *sourceOf(Operation *op, unsigned operand, unsigned count) {
    return op && op->getNumOperands() == count
               ? op->getOperand(operand).getDefiningOp()
               : nullptr;
  }

  /// Whether `right` is to the second of each pair of arguments what `left` is
  /// to the first.
  bool mirrors(Value left, Value right, int depth) {
    constexpr int MaxDepth = 64;
    if (left.getParentBlock() != &body || known.contains({left, right}))
      return left == right || known.contains({left, right});
    if (auto argument = dyn_cast<mlir::BlockArgument>(left))
      return argument.getArgNumber() % 2 == 0 &&
             right == body.getArgument(argument.getArgNumber() + 1);
    Operation *a = left.getDefiningOp(), *b = right.getDefiningOp();
    bool same =
        b && depth < MaxDepth && a->getName() == b->getName() &&
        a->getNumResults() == 1 && left.getType() == right.getType() &&
        a->getAttrDictionary() == b->getAttrDictionary() &&
        a->getPropertiesAsAttribute() == b->getPropertiesAsAttribute() &&
        llvm::equal(
            a->getOperands(), b->getOperands(),
            [&](Value x, Value y) { return mirrors(x, y, depth + 1); });
    if (same)
      known.insert({left, right});
    return same;
  }

  mlir::Block &body;
  llvm::DenseSet<std::pair<Value, Value>> known;
};

} // namespace

/// Along the last dimension.
static Expr takeAlong(Builder &b, Expr x, Expr indices) {
  int64_t last = x.shape().rank() - 1;
  return b.make<GatherOp>(b.typeFor(x.dtype(), indices.shape()), x,
                          ValueRange(indices), Dims{last}, otherDims(last, {}));
}

static Expr argsort(Builder &b, Expr key, bool descends) {
  return b.make<ArgsortOp>(b.typeFor(DType::I32, key.shape()), key, descends);
}

static Values sort(SourceOp &op) {
  bool fits = !op.x.empty() && op.body().getNumArguments() == 2 * op.x.size();
  if (!op.expect(fits && llvm::all_of(op.x,
                                      [&](Expr x) {
                                        return x.shape() == op.x[0].shape();
                                      }),
                 "tensors of one shape, and two arguments for each"))
    return {};
  int64_t last = op.x[0].shape().rank() - 1,
          dim = op.get("dimension") ? op.number(op.get("dimension")) : -1;
  dim += dim < 0 ? last + 1 : 0;
  if (!op.expect(dim >= 0 && dim <= last, "a dimension of the operands"))
    return {};
  SmallVector<Key> keys = Comparator(op.body()).keys();
  if (keys.empty())
    return op.refuse("a sort whose comparator does more than compare keys",
                     "compute the keys first, and use jax.lax.sort");

  Values twice;
  for (Expr &x : op.x)
    twice.append(2, x = x.move(dim, last));
  Values values = op.runOnEach(
      twice,
      llvm::map_to_vector(keys, [](const Key &key) { return key.value; }));
  if (!op.ok())
    return {};
  // Each sort is stable, and so keeps the order of the lesser keys.
  Expr order;
  for (auto [key, value] : llvm::reverse(llvm::zip(keys, values))) {
    Expr by = key.isTotal && isFloat(dtypeOf(value))
                  ? totalOrderOf(op.b, op.b(value))
                  : op.b(value);
    order =
        order
            ? takeAlong(op.b, order,
                        argsort(op.b, takeAlong(op.b, by, order), key.descends))
            : argsort(op.b, by, key.descends);
  }
  return llvm::map_to_vector(op.x, [&](Expr x) -> Value {
    return takeAlong(op.b, x, order).move(last, dim);
  });
}

Values takeLargest(SourceOp &op, Expr key, int64_t count, ArrayRef<Expr> from) {
  absl::StatusOr<Expr> indices = buildLibraryOp(
      op.b, "weft.top_k", isFloat(key.dtype()) ? totalOrderOf(op.b, key) : key,
      {{"count", count}});
  if (!indices.ok())
    return op.refuse("a top_k of 2^31 elements or more");
  return llvm::map_to_vector(from, [&](Expr x) -> Value {
    return x ? takeAlong(op.b, x, *indices) : *indices;
  });
}

static Values topK(SourceOp &op) {
  Expr x = op.x[0];
  int64_t last = x.shape().rank() - 1, count = op.number(op.get("k"));
  if (!op.expect(last >= 0 && count >= 0 && count <= x.shape()[last],
                 "a k within the last dimension"))
    return {};
  return takeLargest(op, x, count, {x, Expr()});
}

void addSortingRules(Rules &rules) {
  rules["sort"] = {sort, Rule::Any, Rule::Other, Rule::Any, 1};
  rules["top_k"] = {topK, 1, Rule::Other, 2};
}

} // namespace weft::ir::hlo
