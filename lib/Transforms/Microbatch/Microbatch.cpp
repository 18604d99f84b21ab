// Partitions a step over time. The batch is seen as [shards, microbatches,
// rows], and a scan runs over the middle, so every device keeps its own
// examples:
//
//   8 examples, 4 shards, 2 microbatches:   0 2 4 6, then 1 3 5 7
//
// A remainder is padded by repeating an example, and masked wherever examples
// are summed.

#include "BatchRoles.h"
#include "ProgramPass.h"
#include "weft/Dialect/Library.h"
#include "weft/Dialect/Stages.h"

namespace weft::ir {

#define GEN_PASS_DEF_MICROBATCH
#include "weft/Transforms/Passes.h.inc"

using mlir::Block;

namespace {

struct Cut {
  int64_t batch, shards, count;

  int64_t perShard() const { return llvm::divideCeilSigned(batch, shards); }
  int64_t rows() const { return llvm::divideCeilSigned(perShard(), count); }
  int64_t size() const { return shards * rows(); }
  bool pads() const { return size() * count != batch; }

  /// From [batch, ...] to [count, size, ...]. Real examples make safe padding.
  Expr deal(Builder &b, Expr whole, bool repeat) const {
    auto lengthen = [&](Expr value, int dim, int64_t length) {
      Shape shape = value.shape();
      if (!repeat || shape[dim] == length)
        return value.padTo(dim, length);
      Dims others = otherDims(shape.rank(), dim);
      Value filler =
          value.slice(dim, 0, 1)
              .reshape(pick(shape, others))
              .broadcast(shape.with(dim, length - shape[dim]), others);
      return b.make<ConcatenateOp>(
          b.typeFor(value.dtype(), shape.with(dim, length)),
          ValueRange{value, filler}, dim);
    };
    Shape shape = whole.shape();
    Expr grid =
        lengthen(lengthen(whole, 0, shards * perShard())
                     .reshape(splice(shape, 0, 1, {shards, perShard()})),
                 1, count * rows());
    return grid.reshape(splice(shape, 0, 1, {shards, count, rows()}))
        .move(1, 0)
        .reshape(splice(shape, 0, 1, {count, size()}));
  }

  /// The inverse, for a value of shape `whole` whose `dim` starts with the
  /// batch.
  Expr collect(Expr stack, const Shape &whole, int dim) const {
    int64_t inner = whole[dim] / batch;
    return stack
        .reshape(splice(stack.shape(), dim + 1, 1, {shards, rows() * inner}))
        .move(0, dim + 1)
        .reshape(splice(whole, dim, 1, {shards, count * rows() * inner}))
        .slice(dim + 1, 0, perShard() * inner)
        .reshape(whole.with(dim, shards * perShard() * inner))
        .slice(dim, 0, whole[dim]);
  }
};

/// Copies ops into the loop's body, for one microbatch.
class Cutter {
public:
  Cutter(Builder &b, const BatchRoles &roles, const Cut &cut, Block &top)
      : b(b), roles(roles), cut(cut) {
    copies[&top] = b.getBlock();
  }

  /// Each example's number, whether it is real, and whether this is the first
  /// iteration.
  Expr numbers, isReal, isFirst;

  void provide(Value whole, Value part) { parts[{whole, 0}] = part; }

  Value get(Value value) { return as(value, roles.of(value)); }

  void copy(Operation *op) {
    b.setLoc(op->getLoc());
    if (auto flows = dyn_cast<DataFlowOpInterface>(op))
      return bind(op->getResults(), copyEdges(flows));
    FactorRule rule = cast<Shardable>(op).factorRule();
    if (std::optional<int> factor = roles.factorOf(op, rule))
      return bind(op->getResults(), copyAlong(op, rule, *factor));
    // What is added to a sum must be added once.
    bool isSum = roles.of(op->getResult(0)).kind == Role::Partial;
    Values operands =
        llvm::map_to_vector(op->getOpOperands(), [&](mlir::OpOperand &use) {
          return isSum && isLinearIn(use) ? as(use.get(), {Role::Partial})
                                          : get(use.get());
        });
    Operation *clone = b.clone(*op);
    clone->setOperands(operands);
    bind(op->getResults(), clone->getResults());
  }

private:
  void bind(ValueRange originals, ValueRange values) {
    for (auto [original, value] : llvm::zip(originals, values)) {
      if (Role role = roles.of(original); role.kind == Role::Split)
        parts[{original, role.dim}] = value;
      else
        mapping.map(original, value);
    }
  }

  Shape cutShape(Value value, int dim) const {
    return shapeOf(value).with(dim,
                               shapeOf(value)[dim] / cut.batch * cut.size());
  }

  Value as(Value value, Role wanted) {
    if (wanted.kind == Role::Split)
      return part(value, wanted.dim);
    Expr whole = b(mapping.lookupOrDefault(value));
    if (wanted.kind != Role::Partial || roles.of(value) == wanted ||
        (wanted.combiner == Combiner::Sum && isSplatOf(whole, 0)))
      return whole;
    return isFirst.broadcast(whole.shape())
        .select(whole, b.identity(typeOf(whole), wanted.combiner));
  }

  /// A value for each example, spread over `dim` of `shape`.
  Expr spread(Expr perExample, const Shape &shape, int dim) const {
    return perExample.broadcast({cut.size(), shape[dim] / cut.size()}, 0)
        .reshape({shape[dim]})
        .broadcast(shape, dim);
  }

  /// Where in the whole batch each of `length` positions of this microbatch is.
  Expr positions(int64_t length) {
    int64_t inner = length / cut.size();
    return spread(numbers * double(inner), {length}, 0) +
           b.iota(DType::I64, {cut.size(), inner}, 1).reshape({length});
  }

  /// This microbatch's part of a value. One that was not computed in parts,
  /// such as a dropout mask, is computed again in parts if it can be, and is
  /// looked up if not.
  Value part(Value value, int dim) {
    if (Value known = parts.lookup({value, dim}))
      return known;
    mlir::OpBuilder::InsertionGuard restore(b);
    b.setInsertionPointToEnd(copies.at(value.getParentBlock()));
    Value made = makePart(value, dim);
    return parts[{value, dim}] = made;
  }

  Value makePart(Value value, int dim) {
    Shape shape = cutShape(value, dim);
    Operation *op = value.getDefiningOp();
    if (auto iota = value.getDefiningOp<IotaOp>(); iota && iota.getDim() == dim)
      return positions(shape[dim]).to(dtypeOf(value)).broadcast(shape, dim);
    if (value.getDefiningOp<BarrierOp>() &&
        roles.phaseOf(op) == Phase::Before && op->getNumOperands() == 1) {
      Value inner = part(op->getOperand(0), dim);
      return b.make<BarrierOp>(inner.getType(), inner);
    }
    if (auto shardable = llvm::dyn_cast_if_present<Shardable>(op);
        shardable && op->getNumResults() == 1) {
      FactorRule rule = shardable.factorRule();
      if (const FactorRule::Dim &factors = rule.results[0][dim];
          !factors.empty() && roles.canCut(op, rule, factors[0]))
        return copyAlong(op, rule, factors[0])[0];
    }
    Value whole = mapping.lookupOrDefault(value),
          indices = positions(shape[dim]);
    Shape gathered = *inferGather(shapeOf(whole), indices, dim, {});
    return b
        .make<GatherOp>(b.typeFor(dtypeOf(whole), gathered), whole,
                        ValueRange(indices), Dims{dim}, Dims())
        .move(0, dim);
  }

  Values copyAlong(Operation *op, const FactorRule &rule, int factor) {
    bool sums = llvm::any_of(rule.results, [&](const FactorRule::Dims &dims) {
      return !BatchRoles::dimOf(dims, factor);
    });
    Values operands;
    for (auto [operand, dims] : llvm::zip(op->getOperands(), rule.operands)) {
      std::optional<int> dim = BatchRoles::dimOf(dims, factor);
      Expr value =
          b(dim ? part(operand, *dim)
                : as(operand, sums && isa<ScatterOp>(op)
                                  ? Role{Role::Partial, 0, rule.combiner}
                                  : Role()));
      if (dim && sums && cut.pads())
        value = spread(isReal, value.shape(), *dim)
                    .select(value, b.identity(typeOf(value), rule.combiner));
      operands.push_back(value);
    }
    Operation *clone = b.clone(*op);
    clone->setOperands(operands);
    for (auto [result, dims] : llvm::zip(clone->getResults(), rule.results))
      if (std::optional<int> dim = BatchRoles::dimOf(dims, factor))
        result.setType(b.typeFor(dtypeOf(result), cutShape(result, *dim)));
    adoptTypes(clone);
    return clone->getResults();
  }

  Values copyEdges(DataFlowOpInterface op) {
    DenseMap<mlir::OpOperand *, Role> wanted;
    for (const Edge &edge : op.edges())
      for (mlir::OpOperand *source : edge.sources) {
        Role &role = wanted[source] = roles.of(edge.targets[0]);
        if (role.kind == Role::Split)
          role.dim +=
              shapeOf(source->get()).rank() - shapeOf(edge.targets[0]).rank();
      }
    auto operandsOf = [&](Operation *user) {
      return llvm::map_to_vector(user->getOpOperands(),
                                 [&](mlir::OpOperand &use) {
                                   return as(use.get(), wanted.lookup(&use));
                                 });
    };
    auto copyBody = [&](Block &body, ValueRange arguments) {
      copies[&body] = b.getBlock();
      bind(body.getArguments(), arguments);
      for (Operation &inner : body.without_terminator())
        copy(&inner);
      return operandsOf(&body.back());
    };
    auto iteration = [&](ValueRange arguments) {
      return copyBody(op->getRegion(0).front(), arguments);
    };

    Values storage = operandsOf(op);
    ValueRange operands = storage;
    if (auto scan = dyn_cast<ScanOp>(op.getOperation()))
      return buildScan(b, scan.getLength(), scan.getReverse(),
                       operands.take_front(scan.getInits().size()),
                       operands.drop_front(scan.getInits().size()), iteration)
          .getResults();
    if (isa<WhileOp>(op))
      return buildWhile(b, operands, iteration).getResults();
    if (isa<SwitchOp>(op))
      return buildSwitch(b, operands[0], op->getNumRegions(),
                         [&](size_t i) {
                           return copyBody(op->getRegion(i).front(), {});
                         })
          .getResults();
    return BarrierOp::create(b, operands.getTypes(), operands).getResults();
  }

  Builder &b;
  const BatchRoles &roles;
  const Cut &cut;
  mlir::IRMapping mapping;
  DenseMap<std::pair<Value, int>, Value> parts;
  /// The block, still under construction, that each original one is copied
  /// into.
  DenseMap<Block *, Block *> copies;
};

void buildLoop(FuncOp function, const BatchRoles &roles, const Cut &cut,
               ValueRange batch) {
  Block &top = function.front();
  SmallVector<Operation *> during, after;
  for (Operation &op : top)
    if (Phase phase = &op == &top.back() ? Phase::After : roles.phaseOf(&op);
        phase != Phase::Before)
      (phase == Phase::During ? during : after).push_back(&op);
  llvm::SetVector<Value> carried, stacked;
  for (Operation *op : after) {
    for (Value input : inputsOf(op))
      if (roles.phaseOf(input.getDefiningOp()) == Phase::During)
        (roles.of(input).kind == Role::Split ? stacked : carried).insert(input);
    op->moveBefore(&top, top.end());
  }

  Builder b(after[0]);
  b.setLoc(function.getLoc());
  Values inits,
      xs = {cut.deal(b, b.iota(DType::I64, {cut.batch}, 0), true),
            cut.deal(b, b.constant({DType::Bool, {cut.batch}}, 1), false),
            b.iota(DType::I32, {cut.count}, 0)};
  for (Value argument : batch)
    xs.push_back(cut.deal(b, b(argument), true));
  for (Value value : carried) {
    Role role = roles.of(value);
    DType dtype = role.kind == Role::Plain ? dtypeOf(value)
                                           : sumTypeOf(function, typeOf(value));
    inits.push_back(b.identity({dtype, shapeOf(value)}, role.kind == Role::Plain
                                                            ? Combiner::Max
                                                            : role.combiner));
  }

  ScanOp loop =
      buildScan(b, cut.count, false, inits, xs, [&](ValueRange arguments) {
        Cutter cutter(b, roles, cut, top);
        ValueRange slices = arguments.drop_front(inits.size());
        cutter.numbers = b(slices[0]);
        cutter.isReal = b(slices[1]);
        cutter.isFirst = b(slices[2]).equals(b(slices[2]).filled(0));
        for (auto [argument, part] : llvm::zip(batch, slices.drop_front(3)))
          cutter.provide(argument, part);
        for (Operation *op : during)
          cutter.copy(op);

        Values yields;
        for (auto [value, total] : llvm::zip(carried, arguments)) {
          b.setLoc(value.getLoc());
          Expr term = b(cutter.get(value)).to(dtypeOf(total));
          yields.push_back(
              roles.of(value).kind == Role::Plain
                  ? term
                  : b(total).combine(roles.of(value).combiner, term));
        }
        for (Value value : stacked)
          yields.push_back(cutter.get(value));
        return yields;
      });

  if (pipelineOf(function).route.stages > 1)
    loop->setAttr(attr::MicrobatchLoop, b.getUnitAttr());
  for (auto [value, result] : llvm::zip(
           llvm::concat<const Value>(carried, stacked), loop.getResults())) {
    Role role = roles.of(value);
    Value(value).replaceAllUsesWith(
        role.kind == Role::Split
            ? cut.collect(b(result), shapeOf(value), role.dim)
            : b(result).to(dtypeOf(value)));
  }
  for (Operation *op : llvm::reverse(during))
    op->erase();
}

/// Padding can only be kept out of a composite's sums from inside. Returns
/// whether any composite had to give way to its body.
bool inlineSumsOverExamples(FuncOp function, const BatchRoles &roles) {
  auto summing = llvm::filter_to_vector(
      allOps<CompositeOp>(function), [&](CompositeOp op) {
        auto has = [&](ValueRange values, Role::Kind kind) {
          return llvm::any_of(
              values, [&](Value v) { return roles.of(v).kind == kind; });
        };
        return !isLibraryProduct(op) && has(op.getInputs(), Role::Split) &&
               has(op.getOutputs(), Role::Partial);
      });
  for (CompositeOp op : summing) {
    if (op.getCuda() || op.getHost())
      (mlir::emitWarning(op.getLoc())
       << "'" << op.getCallee()
       << "' runs as its reference, not its kernel, since it sums over a batch "
          "that the microbatches pad")
              .attachNote()
          << "help: use a batch that the devices and microbatches divide";
    inlineBody(op);
  }
  return !summing.empty();
}

class Microbatch : public ProgramPass<impl::MicrobatchBase<Microbatch>> {
  LogicalResult runOn(FuncOp function) override {
    auto wanted = llvm::cast_if_present<mlir::IntegerAttr>(
        getOperation()->removeAttr(attr::Microbatches));
    if (!wanted)
      return success();
    auto ports =
        llvm::filter_to_vector<4>(Port::argumentsOf(function), [](Port port) {
          return port.get(attr::Batch);
        });
    Values batch =
        llvm::map_to_vector(ports, [](Port port) { return port.value(); });
    if (batch.empty() || llvm::any_of(batch, [&](Value v) {
          return shapeOf(v).rank() == 0 ||
                 shapeOf(v)[0] != shapeOf(batch[0])[0];
        })) {
      mlir::InFlightDiagnostic error = mlir::emitError(
          function.getLoc(),
          "microbatches need batch arguments that share their first dimension");
      error.attachNote() << "help: name them in JitOptions::batch";
      return error;
    }

    Cut cut{shapeOf(batch[0])[0], sizeOf(ports[0].sharding().dims[0]), 1};
    if (cut.perShard() < 2 || wanted.getInt() < 2)
      return success();
    // More would hold only padding.
    cut.count = std::min(wanted.getInt(), cut.perShard());
    cut.count = llvm::divideCeilSigned(cut.perShard(), cut.rows());
    std::optional<BatchRoles> roles = BatchRoles::analyze(function, cut.batch);
    while (roles && cut.pads() && inlineSumsOverExamples(function, *roles))
      roles = BatchRoles::analyze(function, cut.batch);
    if (!roles)
      return failure();
    buildLoop(function, *roles, cut, batch);
    eraseUnusedOps(function.front());
    return success();
  }
};

} // namespace
} // namespace weft::ir
