// Makes every dot a matmul. The labels of "bhqd,bhkd->bhqk" fall into groups:
//
//   batch "bh"    rows "q"    columns "k"    depth "d"
//
// A tensor fits if each of its groups but the batch is one run in memory, and
// one of those runs is innermost.

#include "ProgramPass.h"
#include "weft/Dialect/Builder.h"
#include "weft/Transforms/MatmulLayout.h"

namespace weft::ir {

#define GEN_PASS_DEF_LEGALIZEDOTS
#include "weft/Transforms/Passes.h.inc"

namespace {

/// The labels of `order` that `other` has too, or lacks.
std::string select(StringRef order, StringRef other, bool shared = true) {
  std::string labels;
  for (char label : order)
    if (other.contains(label) == shared)
      labels += label;
  return labels;
}

/// A dot without its dimensions of size 1, which do not affect a layout.
struct Contraction {
  explicit Contraction(DotOp dot) : labels(dot.labels()) {
    for (auto [label, size] : llvm::zip(labels.lhs, shapeOf(dot.getLhs())))
      sizes[label] = size;
    for (auto [label, size] : llvm::zip(labels.rhs, shapeOf(dot.getRhs())))
      sizes[label] = size;
    for (std::string *part : {&labels.lhs, &labels.rhs, &labels.result})
      std::erase_if(*part, [&](char label) { return sizes[label] == 1; });
  }

  std::string batch() const {
    return select(select(labels.result, labels.lhs), labels.rhs);
  }
  std::string rows() const { return select(labels.lhs, labels.rhs, false); }
  std::string columns() const { return select(labels.rhs, labels.lhs, false); }
  std::string depth() const { return select(labels.lhs, labels.result, false); }

  Shape shapeFor(StringRef part) const {
    Shape shape;
    for (char label : part)
      shape.push_back(sizes.at(label));
    return shape;
  }

  static bool fits(StringRef part, StringRef a, StringRef b) {
    return part.contains(a) && part.contains(b) &&
           (part.ends_with(a) || part.ends_with(b));
  }

  bool isMatrixProduct() const {
    return !rows().empty() && !columns().empty() && !depth().empty() &&
           llvm::none_of(sizes, [](auto entry) { return entry.second == 0; });
  }

  MatmulStep::Strides strides(StringRef part, StringRef down,
                              StringRef across) const {
    std::vector<int64_t> all = shapeFor(part).strides();
    MatmulStep::Strides result{
        {}, all[part.find(down.back())], all[part.find(across.back())]};
    for (char label : batch())
      result.batch.push_back(all[part.find(label)]);
    return result;
  }

  DotLabels labels;
  std::map<char, int64_t> sizes;
};

class LegalizeDots : public ProgramPass<impl::LegalizeDotsBase<LegalizeDots>> {
  LogicalResult runOn(FuncOp function) override;
};

} // namespace

std::optional<MatmulLayout> asMatmul(DotOp dot) {
  Contraction c(dot);
  DType dtype = dtypeOf(dot.getLhs());
  if (accumulatorOf(dtype) != DType::F32 || !c.isMatrixProduct())
    return std::nullopt;
  bool swapped = StringRef(c.labels.result).ends_with(c.rows());
  if (swapped)
    std::swap(c.labels.lhs, c.labels.rhs);
  std::string m = c.rows(), n = c.columns(), k = c.depth();
  auto [lhs, rhs, result] = c.labels;
  if (!Contraction::fits(lhs, m, k) || !Contraction::fits(rhs, k, n) ||
      !Contraction::fits(result, m, n))
    return std::nullopt;
  Shape batch = c.shapeFor(c.batch());
  return MatmulLayout{{.operandType = dtype,
                       .batch = {batch.begin(), batch.end()},
                       .m = c.shapeFor(m).elements(),
                       .n = c.shapeFor(n).elements(),
                       .k = c.shapeFor(k).elements(),
                       .lhs = c.strides(lhs, m, k),
                       .rhs = c.strides(rhs, k, n),
                       .result = c.strides(result, m, n),
                       .allowsTf32 = allowsTf32(dot)},
                      swapped};
}

bool isColumnVector(BroadcastOp op, int64_t columns) {
  Shape to = shapeOf(op);
  bool isInside = false;
  for (int d = 0; d < to.rank(); ++d) {
    bool isKept = llvm::is_contained(op.getDims(), d);
    if (isInside && !isKept && to[d] > 1)
      return false;
    isInside |= isKept && to[d] > 1;
  }
  return shapeOf(op.getOperand()).elements() == columns;
}

/// Where each label of `part` is in `whole`.
static Dims positions(StringRef part, StringRef whole) {
  return llvm::map_to_vector(
      part, [&](char label) { return int64_t(whole.find(label)); });
}

static Expr asSumOfProducts(const Contraction &c, Expr lhs, Expr rhs) {
  // The innermost loop should run along the memory of the larger operand.
  StringRef larger = lhs.shape().elements() > rhs.shape().elements()
                         ? c.labels.lhs
                         : c.labels.rhs;
  std::string depth = c.depth();
  bool inner = !larger.empty() && StringRef(depth).contains(larger.back());
  std::string all = inner ? c.labels.result + depth : depth + c.labels.result;
  auto spread = [&](Expr value, StringRef part) {
    std::string ordered = select(all, part);
    return value.wide()
        .transpose(positions(ordered, part))
        .broadcast(c.shapeFor(all), positions(ordered, all));
  };
  lhs = spread(lhs, c.labels.lhs);
  return (lhs * spread(rhs, c.labels.rhs))
      .reduce(Combiner::Sum, positions(depth, all));
}

static Expr asMatrixProduct(Builder &b, const Contraction &c, Expr lhs,
                            Expr rhs) {
  std::string batch = c.batch(), m = c.rows(), n = c.columns(), k = c.depth();
  DotLabels labels = c.labels;
  // cuBLASLt takes 8-bit floats only with the depth innermost.
  bool isNarrow = isFloat8(lhs.dtype());
  if (isNarrow || !Contraction::fits(labels.lhs, m, k))
    labels.lhs = batch + m + k;
  if (isNarrow || !Contraction::fits(labels.rhs, k, n))
    labels.rhs = batch + (isNarrow ? n + k : k + n);
  if (!Contraction::fits(labels.result, m, n))
    labels.result = batch + m + n;
  lhs = lhs.transpose(positions(labels.lhs, c.labels.lhs));
  rhs = rhs.transpose(positions(labels.rhs, c.labels.rhs));
  return b.dot(labels, lhs, rhs)
      .transpose(positions(c.labels.result, labels.result));
}

LogicalResult LegalizeDots::runOn(FuncOp function) {
  for (DotOp dot : allOps<DotOp>(function)) {
    DType dtype = dtypeOf(dot.getLhs()), used = dtype;
    if (!targetOf(function).isGpu())
      used = dtype == DType::F16 ? DType::F32
             : isFloat8(dtype)   ? DType::BF16
                                 : dtype;
    if (used == dtype && !isFloat8(dtype) && asMatmul(dot))
      continue;
    Contraction c(dot);
    Builder b(dot);
    Expr lhs = b(dot.getLhs()).reshape(c.shapeFor(c.labels.lhs));
    Expr rhs = b(dot.getRhs()).reshape(c.shapeFor(c.labels.rhs));
    lhs = lhs.to(used);
    rhs = rhs.to(used);
    Expr result = dtypeOf(dot) == DType::F32 && c.isMatrixProduct()
                      ? asMatrixProduct(b, c, lhs, rhs)
                      : asSumOfProducts(c, lhs, rhs);
    dot.replaceAllUsesWith(result.reshape(shapeOf(dot)));
    dot.erase();
  }
  return success();
}

} // namespace weft::ir
