#include "Probes.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Diagnostics.h"

namespace weft::ir {

static bool isPartial(Value value) {
  return !shardingOf(value).partial.empty();
}

static bool mayRound(Operation *op) {
  return sumOrderOf(op) != SumOrder::None || isa<WhileOp>(op) ||
         (isa<ReshardOp>(op) && isPartial(op->getOperand(0)));
}

static bool chooses(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  return composite && composite.getCallee() == "weft.top_k";
}

/// The op that a value is the finished sum of, or else its own.
static Operation *sourceOf(Value value) {
  Operation *op = value.getDefiningOp();
  while (op->getNumOperands() > 0 && isPartial(op->getOperand(0)))
    op = op->getOperand(0).getDefiningOp();
  return op;
}

static bool hasUsersKernel(Operation *op) {
  return op
      ->walk([](CompositeOp composite) {
        return composite.getCuda() || composite.getHost()
                   ? mlir::WalkResult::interrupt()
                   : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

static double toleranceFor(DType dtype) {
  return isFloat8(dtype)        ? 0x1p-2
         : dtype == DType::BF16 ? 0x1p-6
         : dtype == DType::F16  ? 0x1p-9
         : dtype == DType::F32  ? 1e-4
         : dtype == DType::F64  ? 1e-11
                                : 0;
}

double toleranceFor(CompositeOp op) {
  if (mlir::FloatAttr given = op.getToleranceAttr())
    return given.getValueAsDouble();
  double tolerance = 0;
  for (ValueRange values :
       {ValueRange(op.getInputs()), ValueRange(op.getOutputs())})
    for (Value value : values)
      tolerance = std::max(tolerance, toleranceFor(dtypeOf(value)));
  return tolerance;
}

static double toleranceFor(Value value) {
  double tolerance = toleranceFor(dtypeOf(value));
  Operation *source = value.getDefiningOp() ? sourceOf(value) : nullptr;
  // Attention rounds many times inside, to its narrowest dtype.
  if (llvm::isa_and_present<AttentionOp, AttentionGradOp>(source))
    for (Value operand : source->getOperands())
      tolerance = std::max(tolerance, toleranceFor(dtypeOf(operand)));
  if (auto composite = llvm::dyn_cast_if_present<CompositeOp>(source);
      composite && isFloat(dtypeOf(value)))
    tolerance = std::max(tolerance, toleranceFor(composite));
  // TF32 has as many bits of mantissa as f16.
  if (auto dot = llvm::dyn_cast_if_present<DotOp>(source);
      dot && allowsTf32(dot))
    tolerance = std::max(tolerance, toleranceFor(DType::F16));
  // A last bit can send a while loop anywhere.
  if (llvm::isa_and_present<WhileOp>(source))
    source->walk([&](Operation *op) {
      if (op != source && mayRound(op) && isFloat(dtypeOf(op->getResult(0))))
        tolerance = std::numeric_limits<double>::infinity();
    });
  return tolerance;
}

/// The most that rounding one sum changes it near zero, where f16 has
/// subnormals and CPUs flush those of other dtypes.
static double quantumOf(DType dtype) {
  return dtype == DType::F16   ? 0x1p-24
         : dtype == DType::F64 ? std::numeric_limits<double>::min()
         : isFloat(dtype)      ? std::numeric_limits<float>::min()
                               : 0;
}

/// Each device may round its own part of a sum to f16. In other dtypes, each
/// term may be flushed.
static double floorFor(Value value, int64_t devices) {
  constexpr int64_t MostTerms = 1 << 24;
  DType dtype = dtypeOf(value);
  return quantumOf(dtype) * double(dtype == DType::F16
                                       ? std::max<int64_t>(devices, 4)
                                       : MostTerms);
}

/// A while loop cannot hand out a value for each iteration, so its first is
/// also run apart, to be probed.
static void copyFirstIteration(WhileOp loop) {
  Builder b(loop);
  buildSwitch(b, b(loop.getInits()[0]).to(DType::I32), 2, [&](size_t runs) {
    mlir::IRMapping mapping;
    mapping.map(loop.getBody()->getArguments(), loop.getInits());
    for (Operation &op : loop.getBody()->without_terminator())
      if (runs)
        b.clone(op, mapping);
    return Values();
  });
}

/// The value, were none of its terms to cancel.
static Expr withoutCancelling(Builder &b, Value value) {
  Operation *op = value.getDefiningOp();
  auto term = [&](Value operand) {
    return isPartial(operand) ? withoutCancelling(b, operand)
                              : b(operand).apply<AbsOp>();
  };
  if (llvm::isa_and_present<ReshardOp, ConvertOp, NegOp>(op) &&
      isPartial(op->getOperand(0)))
    return term(op->getOperand(0)).to(dtypeOf(value));
  if (llvm::isa_and_present<AddOp, SubOp>(op) && isPartial(value))
    return term(op->getOperand(0)) + term(op->getOperand(1));
  if (!op || op->getNumResults() != 1 ||
      !(isPartial(value) || isa<DotOp, ReduceOp, ScatterOp>(op)))
    return b(value).apply<AbsOp>();
  mlir::IRMapping mapping;
  for (Value operand : op->getOperands())
    if (isFloat(dtypeOf(operand)))
      mapping.map(operand, term(operand));
  return b(b.clone(*op, mapping)->getResult(0));
}

static Expr largestFinite(Expr value) {
  Expr size = value.apply<AbsOp>().to(DType::F64);
  // The logsumexp of a query that sees nothing is the lowest finite number.
  Expr isFinite = size.compare(
      Predicate::LT, size.filled(value.dtype() == DType::F64
                                     ? std::numeric_limits<double>::max()
                                     : std::numeric_limits<float>::max()));
  Expr largest = isFinite.select(size, size.filled(0))
                     .reduce(Combiner::Max, otherDims(size.shape().rank(), {}));
  return largest.apply<MaxOp>(largest.filled(0));
}

static Expr scaleOf(Builder &b, Value value) {
  if (!isFloat(dtypeOf(value)))
    return b.constant({DType::F64}, 0);
  Expr scale = largestFinite(b(value)).apply<MaxOp>(
      largestFinite(withoutCancelling(b, value)));
  Operation *source = value.getDefiningOp() ? sourceOf(value) : nullptr;
  if (auto attention = llvm::dyn_cast_if_present<AttentionOp>(source))
    return scale + largestFinite(b(attention.getV()));
  auto gradient = llvm::dyn_cast_if_present<AttentionGradOp>(source);
  if (!gradient)
    return scale;
  // The gradient of each score is rounded to the operands' dtype, however
  // small.
  Expr q = b(gradient.getQ()), k = b(gradient.getK());
  double rounded = double(std::max(q.shape()[1], k.shape()[1])) *
                   quantumOf(q.dtype()) / toleranceFor(q.dtype());
  return scale + (largestFinite(b(gradient.getDelta())) + rounded) *
                     (largestFinite(q) + largestFinite(k)) *
                     std::abs(gradient.getScale().convertToDouble());
}

namespace {

class Prober {
public:
  /// Gives a value of the type, in the block at hand, for the next probe.
  using Supply = llvm::function_ref<Value(Type)>;

  Prober(bool everyOp, bool isTwin, bool followsSums = true)
      : everyOp(everyOp), isTwin(isTwin), followsSums(followsSums) {}

  /// Returns what the block has to hand out.
  Values run(mlir::Block &block, Supply supply) {
    llvm::for_each(block.getOps<WhileOp>(), copyFirstIteration);
    Values handed;
    for (Operation *op : llvm::to_vector(
             llvm::make_pointer_range(block.without_terminator()))) {
      places.push_back(++clock);
      directions.push_back(0);
      unsigned own = op->getNumResults();
      if (isa<ScanOp, SwitchOp>(op)) {
        op = isa<ScanOp>(op) ? runScan(cast<ScanOp>(op), supply)
                             : runSwitch(cast<SwitchOp>(op), supply);
        llvm::append_range(handed, op->getResults().drop_front(own));
      }
      directions.back() = 0;
      auto constant = dyn_cast<ConstantOp>(op);
      for (Value result : op->getResults().take_front(own))
        if (!isPartial(result) &&
            (mayRound(op) || chooses(op) || (everyOp && !constant)))
          handed.append(probe(result, supply));
      places.pop_back();
      directions.pop_back();
    }
    return handed;
  }

  std::vector<Probe> probes;

private:
  Values probe(Value value, Supply supply) {
    Operation *source = sourceOf(value);
    probes.push_back(
        {displayName(source).str() + describeScope(source->getLoc()),
         toSource(source->getLoc()), places, directions, toleranceFor(value),
         floorFor(value, meshOf(source).deviceCount()), hasUsersKernel(source),
         chooses(source)});
    if (!isTwin)
      return {value};
    Builder b(value.getDefiningOp()->getNextNode());
    Value given = supply(value.getType());
    if (followsSums || chooses(source))
      value.replaceAllUsesWith(given);
    return {value, scaleOf(b, value)};
  }

  /// The same op with more results.
  static Operation *grow(Operation *op, mlir::TypeRange types,
                         ArrayRef<Sharding> more) {
    auto shardings = llvm::map_to_vector(op->getResults(), shardingOf);
    llvm::append_range(shardings, more);
    SmallVector<Type> all(op->getResultTypes());
    llvm::append_range(all, types);
    Operation *grown = mlir::OpBuilder(op).insert(
        Operation::create(op->getLoc(), op->getName(), all, op->getOperands(),
                          op->getDiscardableAttrDictionary(),
                          op->getPropertiesStorage(), {}, op->getNumRegions()));
    for (auto [to, from] : llvm::zip(grown->getRegions(), op->getRegions()))
      to.takeBody(from);
    setShardings(grown, shardings);
    op->replaceAllUsesWith(grown->getResults().take_front(op->getNumResults()));
    op->erase();
    return grown;
  }

  static void yieldAlso(mlir::Block &block, ValueRange values) {
    block.back().insertOperands(block.back().getNumOperands(), values);
  }

  Operation *runScan(ScanOp op, Supply supply) {
    directions.back() = op.getReverse() ? -1 : 1;
    Values handed = run(*op.getBody(), [&](Type type) -> Value {
      op.getXsMutable().append(supply(stacked(type, op.getLength())));
      return op.getBody()->addArgument(type, op.getLoc());
    });
    yieldAlso(*op.getBody(), handed);
    SmallVector<Type> types;
    SmallVector<Sharding> shardings;
    for (Value value : handed) {
      types.push_back(stacked(value.getType(), op.getLength()));
      shardings.push_back(
          withRank(shardingOf(value).reduced(), shapeOf(value).rank() + 1));
    }
    return grow(op, types, shardings);
  }

  /// A branch that does not run hands out zeros.
  Operation *runSwitch(SwitchOp op, Supply supply) {
    Values handed;
    for (mlir::Region &branch : op.getBranches())
      handed.append(run(branch.front(), supply));
    for (mlir::Region &branch : op.getBranches())
      for (Builder b(&branch.front().back()); Value value : handed) {
        Value own = value;
        // No op's own result is split along a dimension of size 1.
        if (value.getParentRegion() != &branch) {
          own = b.make<ReshardOp>(b.constant(typeOf(value), 0));
          setShardings(own.getDefiningOp(), shardingOf(value));
        }
        yieldAlso(branch.front(), own);
      }
    return grow(op, ValueRange(handed).getTypes(),
                llvm::map_to_vector(handed, shardingOf));
  }

  bool everyOp, isTwin, followsSums;
  int64_t clock = 0;
  std::vector<int64_t> places;
  std::vector<int> directions;
};

} // namespace

std::vector<Probe> addProbes(FuncOp function, bool everyOp) {
  ProvenanceScope provenance(function);
  std::vector<Probe> probes;
  for (Port port : Port::resultsOf(function))
    probes.push_back({"result, '" + port.name() + "'",
                      toSource(port.value().getLoc()),
                      {INT64_MAX},
                      {0},
                      toleranceFor(port.value()),
                      floorFor(port.value(), meshOf(function).deviceCount())});
  Prober prober(everyOp, /*isTwin=*/false);
  Values handed = prober.run(function.front(), {});
  llvm::append_range(probes, prober.probes);

  SmallVector<mlir::DictionaryAttr> attributes;
  function.getAllResultAttrs(attributes);
  mlir::Builder b(function);
  for (Value value : handed)
    attributes.push_back(b.getDictionaryAttr(b.getNamedAttr(
        attr::Sharding, toAttribute(function, shardingOf(value)))));
  Operation &exit = function.front().back();
  exit.insertOperands(exit.getNumOperands(), handed);
  function.setFunctionType(
      b.getFunctionType(function.getArgumentTypes(), exit.getOperandTypes()));
  function.setAllResultAttrs(attributes);
  return probes;
}

void makeTwin(FuncOp function, bool everyOp, bool followsSums) {
  mlir::Block &body = function.front();
  // The further arguments would not have the attributes that the others do.
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  auto supply = [&](Type type) -> Value {
    Value argument = body.addArgument(type, function.getLoc());
    function.setFunctionType(mlir::FunctionType::get(
        type.getContext(), body.getArgumentTypes(), {}));
    return argument;
  };
  Values handed =
             Prober(everyOp, /*isTwin=*/true, followsSums).run(body, supply),
         results;
  for (Builder b(&body.back()); Value own : body.back().getOperands())
    results.append({own, scaleOf(b, own)});
  results.append(handed);
  body.back().setOperands(results);
  function.setFunctionType(
      mlir::FunctionType::get(function.getContext(), body.getArgumentTypes(),
                              ValueRange(results).getTypes()));

  function.walk([](Operation *op) {
    op->removeAttr(attr::Sharding);
    op->removeAttr(attr::NamedValues);
    // The sharded program's kernels are held to their references.
    if (auto composite = dyn_cast<CompositeOp>(op)) {
      composite.removeCudaAttr();
      composite.setHost(false);
    }
    if (isa<ReshardOp>(op)) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    }
  });
  function->getParentOp()->setAttrs(ArrayRef<mlir::NamedAttribute>());
}

} // namespace weft::ir
