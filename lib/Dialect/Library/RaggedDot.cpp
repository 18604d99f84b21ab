// weft.ragged_dot, in the three forms of Executable/Products.h. Its definition
// gives each group a copy of the rows, with zeros outside the group.

#include "LibraryEntries.h"
#include "weft/Dialect/HaloExchange.h"
#include "weft/Dialect/Products.h"

namespace weft::ir {

using enum ProductForm;

absl::StatusOr<Expr> buildRaggedDot(Builder &b, ProductForm form, Value first,
                                    Value second, Value starts, Value ends,
                                    int64_t balancedRows) {
  Options options = {{"form", int(form)}};
  if (balancedRows > 0)
    options.values["balanced_rows"] = balancedRows;
  return buildLibraryOp(b, RaggedDot::Name, {first, second, starts, ends},
                        options);
}

namespace {

class RaggedDotOp final : public ProductOp<RaggedDot> {
  std::string rule(const Options &options) const override {
    return ruleOf(
        options, {"... j ~r o", "... j ~r i", "j g i o", "... j g", "... j g"});
  }

  Values define(Builder &b, ValueRange operands,
                const Options &options) const override {
    RaggedDot r = sizesOf(operands, options);
    int64_t groupDim = r.batch.rank() + 1;
    auto masked = [&](Value rows) {
      Shape shape = splice(shapeOf(rows), groupDim, 0, r.groups);
      auto bound = [&](int slot) {
        return b(operands[slot]).broadcast(shape, otherDims(groupDim + 1, {}));
      };
      Expr row = b.iota(DType::I32, shape, groupDim + 1),
           isAfter = row.compare(Predicate::GE, bound(RaggedDot::StartsSlot)),
           isBefore = row.compare(Predicate::LT, bound(RaggedDot::EndsSlot)),
           copies = b(rows).broadcast(shape, otherDims(shape.rank(), groupDim));
      return isAfter.apply<AndOp>(isBefore).select(copies, copies.filled(0));
    };
    std::string batch =
        std::string("ABCDEFGHIJKLMNOP").substr(0, r.batch.rank());
    DotLabels labels =
        r.form == Outputs  ? DotLabels{batch + "jgri", "jgio", batch + "jro"}
        : r.form == Inputs ? DotLabels{batch + "jgro", "jgio", batch + "jri"}
                           : DotLabels{batch + "jgro", batch + "jgri", "jgio"};
    Value first = masked(operands[0]),
          second = r.form == Weights ? masked(operands[1]) : operands[1];
    return {b.dot(labels, first, second).to(r.resultDType)};
  }

  Expr buildForm(Builder &b, CompositeOp op, ProductForm form, Value first,
                 Value second) const override {
    return *buildRaggedDot(b, form, first, second,
                           op.getOperand(RaggedDot::StartsSlot),
                           op.getOperand(RaggedDot::EndsSlot),
                           Options(op.getOptionsAttr())["balanced_rows"]);
  }

  Work work(CompositeOp op) const override {
    RaggedDot r = sizesOf(op);
    return {Work::Kind::Matmul, r.dtype, false, r.flops(r.balancedRows),
            bytesUsedBy(op)};
  }
  SumOrder sumOrder() const override { return SumOrder::Fixed; }

  bool hasKernel(CompositeOp op, bool isGpu) const override {
    DType dtype = dtypeOf(op.getOperand(0));
    return dtype == DType::F32 || dtype == DType::BF16 ||
           (isGpu && dtype == DType::F16);
  }

  /// Each device counts the groups' bounds from its own first row.
  Values localize(CompositeOp op, const Locality &where) const override {
    Builder b(op);
    RaggedDot r = sizesOf(op);
    int factor = where.rule.operands[0][r.batch.rank() + 1][0];
    const Axes &axes = where.axes[factor];
    Expr firstRow = b.shardStart(where.mesh, axes, r.rows);
    auto bound = [&](int slot) {
      Expr whole = b(op.getOperand(slot));
      whole = whole.apply<MinOp>(
          whole.filled(double(where.rule.factors[factor].size)));
      return whole - firstRow.broadcast(whole.shape());
    };
    Value starts = bound(RaggedDot::StartsSlot),
          ends = bound(RaggedDot::EndsSlot);
    Expr result = *buildRaggedDot(
        b, r.form, op.getOperand(0), op.getOperand(1), starts, ends,
        Options(op.getOptionsAttr())["balanced_rows"] / sizeOf(axes));
    return {r.form == Weights ? sumOverDevices(b, result, where.mesh, axes)
                              : result};
  }
};

} // namespace

const LibraryOp &getRaggedDot() {
  static const RaggedDotOp Op;
  return Op;
}

} // namespace weft::ir
