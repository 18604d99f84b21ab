#include "weft/Dialect/ControlFlow.h"

#include "llvm/ADT/SmallBitVector.h"

namespace weft::ir {

using mlir::Block;
using mlir::TypeRange;

mlir::RankedTensorType stacked(Type type, int64_t length) {
  return mlir::RankedTensorType::Builder(cast<mlir::RankedTensorType>(type))
      .insertDim(length, 0);
}

mlir::RankedTensorType sliced(Type type) {
  return mlir::RankedTensorType::Builder(cast<mlir::RankedTensorType>(type))
      .dropDim(0);
}

Sharding withRank(Sharding sharding, int rank) {
  if (std::ssize(sharding.dims) > rank)
    sharding.dims.erase(sharding.dims.begin());
  else if (std::ssize(sharding.dims) < rank)
    sharding.dims.insert(sharding.dims.begin(), Axes());
  return sharding;
}

std::unique_ptr<Block> buildBlock(Builder &b, TypeRange arguments,
                                  BodyBuilder body) {
  auto block = std::make_unique<Block>();
  Location location = b.getLoc();
  for (Type type : arguments)
    block->addArgument(type, location);
  mlir::OpBuilder::InsertionGuard restore(b);
  b.setInsertionPointToEnd(block.get());
  Values yields = body(block->getArguments());
  b.setLoc(location);
  b.setInsertionPointToEnd(block.get());
  YieldOp::create(b, yields);
  return block;
}

template <class Op, class... Args>
static Op withBody(Builder &b, std::unique_ptr<Block> block, TypeRange results,
                   Args... args) {
  Op op = Op::create(b, results, args...);
  op.getRegion().push_back(block.release());
  return op;
}

ScanOp buildScan(Builder &b, int64_t length, bool reverse, ValueRange inits,
                 ValueRange xs, BodyBuilder body) {
  SmallVector<Type> arguments(inits.getTypes()), results = arguments;
  llvm::append_range(arguments, llvm::map_range(xs.getTypes(), sliced));
  std::unique_ptr block = buildBlock(b, arguments, body);
  for (Value y : yieldsOf(*block).drop_front(inits.size()))
    results.push_back(stacked(y.getType(), length));
  return withBody<ScanOp>(b, std::move(block), results, inits, xs, length,
                          reverse);
}

WhileOp buildWhile(Builder &b, ValueRange inits, BodyBuilder body) {
  std::unique_ptr block = buildBlock(b, inits.getTypes(), body);
  auto op = WhileOp::create(b, TypeRange(inits.getTypes()), inits);
  op.getRegion().push_back(block.release());
  return op;
}

SwitchOp buildSwitch(Builder &b, Value index, size_t count,
                     llvm::function_ref<Values(size_t)> body) {
  std::vector<std::unique_ptr<Block>> blocks;
  for (size_t i = 0; i < count; ++i)
    blocks.push_back(buildBlock(b, {}, [&](ValueRange) { return body(i); }));
  auto op = SwitchOp::create(b, yieldsOf(*blocks[0]).getTypes(), index, count);
  for (auto [region, block] : llvm::zip(op.getBranches(), blocks))
    region.push_back(block.release());
  return op;
}

RematOp buildRemat(Builder &b, bool keepDots, mlir::ArrayAttr keep,
                   BodyBuilder body) {
  std::unique_ptr block = buildBlock(b, {}, body);
  SmallVector<Type> results(yieldsOf(*block).getTypes());
  return withBody<RematOp>(b, std::move(block), results, keepDots, keep);
}

MapOp buildMap(Builder &b, int64_t length, ValueRange xs, BodyBuilder body) {
  std::unique_ptr block = buildBlock(
      b, llvm::to_vector_of<Type>(llvm::map_range(xs.getTypes(), sliced)),
      body);
  SmallVector<Type> results;
  for (Value y : yieldsOf(*block))
    results.push_back(stacked(y.getType(), length));
  return withBody<MapOp>(b, std::move(block), results, xs, length);
}

CustomVjpOp buildCustomVjp(Builder &b, ValueRange values, ValueRange inputs,
                           BodyBuilder body) {
  return withBody<CustomVjpOp>(b, buildBlock(b, values.getTypes(), body),
                               values.getTypes(), values, inputs);
}

Values lookUp(const mlir::IRMapping &mapping, ValueRange values) {
  return llvm::map_to_vector(
      values, [&](Value value) { return mapping.lookupOrDefault(value); });
}

Values cloneBody(Builder &b, Block &block, ValueRange arguments,
                 mlir::IRMapping &mapping) {
  mapping.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    b.clone(op, mapping);
  return lookUp(mapping, yieldsOf(block));
}

llvm::SetVector<Value> capturesOf(Operation *op) {
  llvm::SetVector<Value> captures;
  for (mlir::Region &region : op->getRegions())
    region.walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        if (Operation *owner = operand.getParentBlock()->getParentOp();
            !owner || !op->isAncestor(owner))
          captures.insert(operand);
    });
  return captures;
}

llvm::SetVector<Value> inputsOf(Operation *op) {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  if (op->getNumRegions() > 0)
    inputs.insert_range(capturesOf(op));
  return inputs;
}

llvm::SmallBitVector liveYields(Block &body, size_t carries,
                                llvm::SmallBitVector wanted,
                                llvm::DenseSet<Value> &live) {
  for (std::optional<llvm::SmallBitVector> before; before != wanted;) {
    before = wanted;
    for (unsigned i : wanted.set_bits())
      live.insert(yieldsOf(body)[i]);
    for (Operation &op : llvm::reverse(body.without_terminator()))
      if (!mlir::wouldOpBeTriviallyDead(&op) ||
          llvm::any_of(op.getResults(),
                       [&](Value v) { return live.contains(v); }))
        live.insert_range(inputsOf(&op));
    for (size_t i = 0; i < carries; ++i)
      if (live.contains(body.getArgument(i)))
        wanted.set(i);
  }
  return wanted;
}

} // namespace weft::ir
