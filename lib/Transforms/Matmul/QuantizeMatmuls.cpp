// Runs the dots of activations and weights in fp8, with scales that come from
// the operands themselves.

#include "LossRegion.h"
#include "ProgramPass.h"
#include "weft/Analysis/BatchDims.h"
#include "weft/Dialect/Builder.h"

namespace weft::ir {

#define GEN_PASS_DEF_QUANTIZEMATMULS
#include "weft/Transforms/Passes.h.inc"

/// The value that a loop or a barrier hands on unchanged as `value`, or null.
static Value beforeEdge(Value value, DataFlowOpInterface op) {
  for (const Edge &edge : op.edges())
    if (edge.sources.size() == 1 && llvm::is_contained(edge.targets, value))
      return edge.sources[0]->get();
  return {};
}

/// The argument that `value` is a cast, a part or a rearrangement of, or null.
static Value argumentBehind(Value value) {
  while (value) {
    Operation *op = value.getDefiningOp();
    if (!op)
      op = value.getParentBlock()->getParentOp();
    if (isa<FuncOp>(op))
      return value;
    if (auto flows = dyn_cast<DataFlowOpInterface>(op))
      value = beforeEdge(value, flows);
    else if (isAnnotation(op) ||
             isa<ConvertOp, ReshapeOp, TransposeOp, SliceOp>(op))
      value = op->getOperand(0);
    else
      return {};
  }
  return {};
}

/// The dimensions of a dot's operand that the other operand, `part`, has too.
static Dims dimsIn(StringRef own, StringRef part) {
  Dims dims;
  for (auto [d, label] : llvm::enumerate(own))
    if (part.contains(label))
      dims.push_back(int64_t(d));
  return dims;
}

namespace {

struct Quantized {
  /// The value is about `elements` times `scale`.
  Expr elements, scale;

  /// It has a scale for each index of the dimensions other than `dims`.
  static Quantized of(Expr value, ArrayRef<int64_t> dims) {
    constexpr double Largest = 448, LeastRange = 0x1p-60;
    Expr wide = value.wide(),
         range = wide.apply<AbsOp>().reduce(Combiner::Max, dims);
    range = range.apply<MaxOp>(range.filled(LeastRange));
    Expr factor =
        (Largest / range)
            .broadcast(wide.shape(), otherDims(wide.shape().rank(), dims));
    Expr elements = (wide * factor).to(DType::E4M3);
    return {elements, range / Largest};
  }
};

/// A dot of activations and a weight.
struct Projection {
  DotOp dot;
  /// The number of the weight among the operands.
  unsigned side;
  Value argument;

  /// The labels of the activations, the weight and the result.
  DotLabels labels() const {
    DotLabels all = DotOp(dot).labels();
    if (side == 0)
      std::swap(all.lhs, all.rhs);
    return all;
  }

  /// Scales cost more than they save in a router or an adapter.
  bool isLarge() const {
    constexpr int64_t LeastSide = 32;
    DotLabels all = labels();
    Shape weight = shapeOf(dot->getOperand(side));
    Dims shared = dimsIn(all.rhs, all.lhs);
    return pick(weight, otherDims(weight.rank(), dimsIn(all.rhs, all.result)))
                   .elements() >= LeastSide &&
           pick(weight, otherDims(weight.rank(), shared)).elements() >=
               LeastSide;
  }

  void quantize() {
    Builder b(dot);
    DotLabels all = labels();
    Expr x = b(dot->getOperand(1 - side)), w = b(dot->getOperand(side));
    Dims kept = dimsIn(all.lhs, all.result);
    Quantized rows = Quantized::of(x, otherDims(x.shape().rank(), kept)),
              weight = Quantized::of(w, otherDims(w.shape().rank(), {}));
    Expr product = b.dot(all, rows.elements, weight.elements);

    // The scales' dimensions come in the order of the activations'.
    std::string tokens;
    for (int64_t d : kept)
      tokens += all.lhs[d];
    Dims places = dimsIn(all.result, tokens), order;
    for (int64_t d : places)
      order.push_back(int64_t(tokens.find(all.result[d])));
    Expr scale = rows.scale * weight.scale.broadcast(rows.scale.shape());
    dot.replaceAllUsesWith(
        product * scale.transpose(order).broadcast(product.shape(), places));
    dot.erase();
  }
};

class QuantizeMatmuls
    : public ProgramPass<impl::QuantizeMatmulsBase<QuantizeMatmuls>> {
  bool needsProvenance(ModuleOp module) const override {
    return module->hasAttr(attr::Fp8Matmuls);
  }

  LogicalResult runOn(FuncOp function) override {
    if (!function->getParentOp()->hasAttr(attr::Fp8Matmuls))
      return success();
    llvm::DenseSet<Value> weights, heads;
    for (Port port : Port::argumentsOf(function))
      if (!port.get(attr::Batch))
        weights.insert(port.value());
    BatchDims batch(function);
    SmallVector<Projection> projections;
    for (DotOp dot : allOps<DotOp>(function)) {
      std::array arguments = {argumentBehind(dot.getLhs()),
                              argumentBehind(dot.getRhs())};
      bool isRhs = weights.contains(arguments[1]);
      if (dtypeOf(dot) != DType::F32 || isFloat8(dtypeOf(dot.getLhs())) ||
          weights.contains(arguments[0]) == isRhs ||
          batch.of(dot->getOperand(!isRhs)) == 0)
        continue;
      projections.push_back({dot, isRhs, arguments[isRhs]});
      if (!isBackward(dot) && LossRegion(dot).hasSoftmax())
        heads.insert(arguments[isRhs]);
    }
    llvm::erase_if(projections, [&](const Projection &projection) {
      return heads.contains(projection.argument) || !projection.isLarge();
    });
    for (Projection &projection : projections) {
      tally("matmuls in fp8");
      projection.quantize();
    }
    if (projections.empty())
      mlir::emitWarning(function.getLoc(), "no matmul runs in fp8").attachNote()
          << "help: it takes one of activations and a weight of at least 32 x "
             "32 that gives no logits; name the batch, so that they can be "
             "told apart";
    return success();
  }
};

} // namespace
} // namespace weft::ir
