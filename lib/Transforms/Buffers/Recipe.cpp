#include "Recipe.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/FusionPlan.h"
#include "weft/Dialect/OpFacts.h"

namespace weft::ir {

/// The values that `root` is computed from, among those that `stops` accepts.
static Values readsUpTo(Value root, llvm::function_ref<bool(Value)> stops) {
  if (stops(root))
    return {root};
  return llvm::to_vector(llvm::make_first_range(readsOf(root, stops)));
}

std::optional<Recipe> Recipe::of(Value value, const OpCosts &costs) {
  Operation *op = value.getDefiningOp();
  if (!op || !(isCollective(op) || (isa<Costed>(op) && mlir::isPure(op))))
    return std::nullopt;
  Recipe recipe;
  recipe.result = cast<mlir::OpResult>(value);
  recipe.seconds = costs.secondsToRepeat(op);
  auto matmul = dyn_cast<MatmulOp>(op);
  if (!matmul) {
    recipe.sources = op->getOperands();
    return recipe;
  }

  mlir::Block &body = *matmul.getBody();
  Value product = body.front().getResult(0),
        root = yieldsOf(body)[recipe.result.getResultNumber()];
  if (root.getDefiningOp<ReduceOp>())
    return std::nullopt;
  auto isGiven = [&](Value v) {
    return v == product || isa<mlir::BlockArgument>(v);
  };
  recipe.inner = readsUpTo(root, [&](Value v) {
    return isGiven(v) || (v != root && llvm::is_contained(yieldsOf(body), v));
  });
  recipe.multiplies =
      root == product || (llvm::is_contained(recipe.inner, product) &&
                          !llvm::is_contained(yieldsOf(body), product));
  if (recipe.multiplies) {
    recipe.inner = {body.getArgument(0), body.getArgument(1)};
    llvm::append_range(recipe.inner, readsUpTo(root, isGiven));
    llvm::erase(recipe.inner, product);
  }
  auto bytes = double(typeOf(value).bytes());
  for (Value read : recipe.inner) {
    auto argument = dyn_cast<mlir::BlockArgument>(read);
    recipe.sources.push_back(
        argument ? op->getOperand(argument.getArgNumber())
                 : op->getResult(llvm::find(yieldsOf(body), read) -
                                 yieldsOf(body).begin()));
    bytes += double(typeOf(read).bytes());
  }
  if (!recipe.multiplies)
    recipe.seconds = costs.secondsOf(
        Work{.bytes = bytes, .instructions = instructionsIn(op)});
  return recipe;
}

static Value copyOf(Builder &b, Value value, mlir::IRMapping &copies) {
  if (!copies.contains(value)) {
    for (Value operand : value.getDefiningOp()->getOperands())
      copyOf(b, operand, copies);
    b.clone(*value.getDefiningOp(), copies);
  }
  return copies.lookup(value);
}

Value Recipe::build(Builder &b, ValueRange operands) const {
  Operation *op = result.getOwner();
  if (!isa<MatmulOp>(op)) {
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    return copy->getResult(result.getResultNumber());
  }
  b.setLoc(op->getLoc());
  mlir::Block &body = op->getRegion(0).front();
  std::unique_ptr block =
      buildBlock(b, operands.getTypes(), [&](ValueRange arguments) -> Values {
        mlir::IRMapping copies;
        copies.map(inner, arguments);
        if (multiplies)
          b.clone(body.front(), copies);
        return {copyOf(b, yieldsOf(body)[result.getResultNumber()], copies)};
      });
  mlir::TypeRange types = yieldsOf(*block).getTypes();
  Operation *made = multiplies
                        ? MatmulOp::create(b, types, operands)
                        : FusionOp::create(b, types, operands).getOperation();
  made->getRegion(0).push_back(block.release());
  return made->getResult(0);
}

} // namespace weft::ir
