// Sums of products: dot_general, ragged_dot and convolution.

#include "weft/Dialect/Products.h"

#include "SourceOp.h"
#include "weft/Support/Status.h"

namespace weft::ir::hlo {

using enum ProductForm;

/// Narrow floats may stay so, as they are summed in f32.
static DType operandTypeOf(const SourceOp &op) {
  DType given = op.x[0].dtype(), wanted = op.type.dtype;
  if (isFloat8(given) && isFloat8(op.x[1].dtype()) &&
      given != op.x[1].dtype() && isFloat(wanted) && wanted != DType::F64)
    return DType::BF16;
  if (given != op.x[1].dtype() && isFloat(wanted))
    return accumulatorOf(wanted);
  if (isFloat(given) && byteWidth(accumulatorOf(given)) >= byteWidth(wanted))
    return given;
  return wanted == DType::Bool ? DType::I32 : wanted;
}

/// The operands are matrices, but for weights, which are [groups, inputs,
/// outputs]. Null if they do not fit.
static Expr buildRagged(SourceOp &op, ProductForm form, Expr first, Expr second,
                        Expr sizes) {
  auto inOneShard = [](Expr value) {
    return value.reshape(splice(value.shape(), 0, 0, 1));
  };
  // A negative size would make groups overlap.
  sizes = inOneShard(sizes.to(DType::I32));
  sizes = sizes.apply<MaxOp>(sizes.filled(0));
  Expr ends = *buildLibraryOp(op.b, "weft.prefix_sum", sizes);
  DType used = operandTypeOf(op);
  first = inOneShard(first.to(used));
  second = inOneShard(second.to(used));
  absl::StatusOr<Expr> sums =
      buildRaggedDot(op.b, form, first, second, ends - sizes, ends);
  if (!op.expect(sums.ok(), "shapes that agree"))
    return {};
  return sums->reshape(splice(sums->shape(), 0, 1, {})).to(op.type.dtype);
}

static Values raggedDot(SourceOp &op) {
  auto dimsOf = [&](StringRef name) {
    return op.numbers(fieldOf(op.get("ragged_dot_dimension_numbers"),
                              (name + "_dimensions").str()));
  };
  Dims depth = dimsOf("rhs_contracting"), groups = dimsOf("rhs_group");
  bool isPlain = op.x[0].shape().rank() == 2 && op.x[2].shape().rank() == 1 &&
                 dimsOf("lhs_batching").empty() &&
                 dimsOf("lhs_ragged") == Dims{0};
  if (isPlain && groups.empty() && op.x[1].shape().rank() == 2 &&
      dimsOf("lhs_contracting") == Dims{0} && depth == Dims{0})
    return {buildRagged(op, Weights, op.x[1], op.x[0], op.x[2])};
  if (isPlain && groups == Dims{0} && op.x[1].shape().rank() == 3 &&
      dimsOf("lhs_contracting") == Dims{1} &&
      (depth == Dims{1} || depth == Dims{2}))
    return {buildRagged(op, depth[0] == 1 ? Outputs : Inputs, op.x[0], op.x[1],
                        op.x[2])};
  return op.refuse("a ragged_dot with batch dimensions, or other than of "
                   "[rows, k] and [groups, k, n]",
                   "reshape the operands to those, or lower for the CPU");
}

namespace {

/// For a CPU, JAX spells a ragged dot out: each group gets a copy of the rows,
/// [groups, rows, columns], with zeros outside starts <= row < ends.
struct MaskedRows {
  Value rows, sizes;

  static std::optional<MaskedRows> match(Value value) {
    if (auto cast = value.getDefiningOp<ConvertOp>();
        cast && dtypeOf(cast) == accumulatorOf(dtypeOf(cast.getOperand())))
      value = cast.getOperand();
    auto select = value.getDefiningOp<SelectOp>();
    auto both = select ? select.getCondition().getDefiningOp<AndOp>() : AndOp();
    if (!both || shapeOf(value).rank() != 3)
      return std::nullopt;
    auto after = both->getOperand(0).getDefiningOp<CompareOp>(),
         before = both->getOperand(1).getDefiningOp<CompareOp>();
    auto row = after ? after->getOperand(1).getDefiningOp<IotaOp>() : IotaOp();
    if (!row || row.getDim() != 1 || !before || before->getOperand(0) != row ||
        after.getPredicate() != Predicate::LE ||
        before.getPredicate() != Predicate::LT)
      return std::nullopt;
    Value rows = spreadFrom(select.getOnTrue(), {1, 2}),
          fill = spreadFrom(select.getOnFalse(), {}),
          starts = spreadFrom(after->getOperand(0), 0),
          ends = spreadFrom(before->getOperand(1), 0);
    auto sums = ends ? ends.getDefiningOp<CompositeOp>() : CompositeOp();
    if (!rows || !fill || !isSplatOf(fill, 0) || !sums ||
        sums.getCallee() != "weft.prefix_sum" ||
        Options(sums.getOptionsAttr())["reverse"] != 0 || !starts ||
        !precede(starts, ends))
      return std::nullopt;
    return MaskedRows{rows, sums.getOperand(0)};
  }

private:
  static Value spreadFrom(Value value, ArrayRef<int64_t> dims) {
    auto spread = value.getDefiningOp<BroadcastOp>();
    return spread && spread.getDims() == dims ? spread.getOperand() : Value();
  }

  /// Whether `starts` are 0, and then all but the last of `ends`.
  static bool precede(Value starts, Value ends) {
    auto joined = starts.getDefiningOp<ConcatenateOp>();
    if (!joined || joined->getNumOperands() != 2 ||
        shapeOf(joined->getOperand(0))[0] != 1)
      return false;
    Value first = joined->getOperand(0);
    while (llvm::isa_and_present<SliceOp, BroadcastOp>(first.getDefiningOp()))
      first = first.getDefiningOp()->getOperand(0);
    auto rest = joined->getOperand(1).getDefiningOp<SliceOp>();
    return isSplatOf(first, 0) && rest && rest.getOperand() == ends &&
           rest.getStart()[0] == 0 && rest.getStride()[0] == 1;
  }
};

} // namespace

/// Null unless the dot is a ragged one in JAX's spelling.
static Expr asRaggedDot(SourceOp &op, const DotLabels &labels) {
  std::optional lhs = MaskedRows::match(op.x[0]);
  if (!lhs || labels.rhs.size() != 3 || labels.rhs[0] != labels.lhs[0])
    return {};
  char group = labels.lhs[0], row = labels.lhs[1], column = labels.lhs[2];
  Expr rows = op.b(lhs->rows), sizes = op.b(lhs->sizes);
  if (size_t depth = labels.rhs.find(column);
      depth != std::string::npos &&
      labels.result == std::string{row, labels.rhs[3 - depth]})
    return buildRagged(op, depth == 1 ? Outputs : Inputs, rows, op.x[1], sizes);
  std::optional rhs = MaskedRows::match(op.x[1]);
  if (rhs && rhs->sizes == lhs->sizes && labels.rhs[1] == row &&
      labels.result == std::string{group, column, labels.rhs[2]})
    return buildRagged(op, Weights, op.b(rhs->rows), rows, sizes);
  return {};
}

static Values dot(SourceOp &op) {
  std::array<std::string, 2> labels;
  DotLabels all;
  char next = 'A';
  auto fresh = [&] {
    return std::exchange(next, next == 'Z' ? 'a' : char(next + 1));
  };
  for (int side : {0, 1})
    labels[side].resize(op.x[side].shape().rank());
  for (std::string kind : {"batching", "contracting"}) {
    std::array<Dims, 2> dims;
    ArrayRef<Attribute> pair = entriesOf(op.get(kind + "_dims"));
    for (int side : {0, 1})
      dims[side] = op.dims(
          pair.size() == 2
              ? pair[side]
              : fieldOf(op.get("dot_dimension_numbers"),
                        (side ? "rhs_" : "lhs_") + kind + "_dimensions"),
          std::ssize(labels[side]));
    op.expect(dims[0].size() == dims[1].size(), "dimensions in pairs");
    for (auto [left, right] : llvm::zip(dims[0], dims[1])) {
      labels[0][left] = labels[1][right] = fresh();
      all.result.append(kind == "batching", labels[0][left]);
    }
  }
  for (std::string &side : labels)
    for (char &label : side)
      if (label == 0)
        all.result += label = fresh();
  all.lhs = labels[0];
  all.rhs = labels[1];
  absl::StatusOr<Shape> shape = inferDot(all, op.x[0].shape(), op.x[1].shape());
  if (!op.expect(shape.ok() && *shape == op.type.shape, "shapes that agree"))
    return {};

  if (Expr ragged = asRaggedDot(op, all); ragged || !op.ok())
    return {ragged};
  DType used = operandTypeOf(op);
  return {op.b.dot(all, op.x[0].to(used), op.x[1].to(used)).to(op.type.dtype)};
}

namespace {

/// Brings the operands to [batch, height, width, features] and [outputs,
/// height, width, inputs], and then to the form whose gradient JAX has written.
class ConvolutionReader {
public:
  explicit ConvolutionReader(SourceOp &op)
      : op(op), b(op.b), rank(op.type.shape.rank() - 2) {}

  Values read() {
    if (rank > 2)
      return op.refuse("a convolution in more than two dimensions",
                       "sum two-dimensional ones along the third");
    ArrayRef<Attribute> layouts =
        entriesOf(op.get("dim_numbers", "dimension_numbers"));
    if (layouts.size() == 1)
      layouts = entriesOf(layouts[0]);
    if (!op.expect(rank >= 0 && layouts.size() == 3 &&
                       op.x[0].shape().rank() == rank + 2 &&
                       op.x[1].shape().rank() == rank + 2,
                   "a layout for each of three tensors of one rank"))
      return {};
    Dims lhs = orderOf(layouts[0], "b", "f"),
         rhs = orderOf(layouts[1], "o", "i"),
         result = orderOf(layouts[2], "b", "f");
    int64_t featureGroups = countOf("feature_group_count"),
            batchGroups = countOf("batch_group_count");
    if (!op.ok())
      return {};
    DType used = operandTypeOf(op);
    x = op.x[0].to(used).transpose(lhs).reshape(
        inTwo(pick(op.x[0].shape(), lhs)));
    kernel = op.x[1].to(used).transpose(rhs).reshape(
        inTwo(pick(op.x[1].shape(), rhs)));
    Shape ordered = pick(op.type.shape, result);
    wanted = inTwo(ordered);
    groups = std::max(featureGroups, batchGroups);
    readWindow();
    if (!op.expect(std::min(featureGroups, batchGroups) == 1 &&
                       wanted[3] == kernel.shape()[0] &&
                       wanted[3] % groups == 0 &&
                       x.shape()[0] % batchGroups == 0 &&
                       x.shape()[0] / batchGroups == wanted[0] &&
                       x.shape()[3] % featureGroups == 0 &&
                       x.shape()[3] / featureGroups == kernel.shape()[3],
                   "groups and channels that agree"))
      return {};

    // To take the weights' gradient, JAX exchanges the batch and the features.
    absl::StatusOr<Expr> sums =
        batchGroups > 1 || (groups == 1 && lhs[0] > lhs.back()) ? asWeights()
        : spacing != Dims{1, 1} && axes[0].stride == 1 && axes[1].stride == 1
            ? asInputs()
            : asOutputs();
    if (!op.expect(sums.ok(), "sizes within the limits of a convolution"))
      return {};
    Dims back(result.size());
    for (auto [place, dim] : llvm::enumerate(result))
      back[dim] = int64_t(place);
    return {sums->reshape(ordered).transpose(back).to(op.type.dtype)};
  }

private:
  /// The dimensions called `first`, then 0 and 1, and then `last`.
  Dims orderOf(Attribute layout, StringRef first, StringRef last) {
    Dims order(rank + 2, -1);
    for (auto [dim, entry] : llvm::enumerate(entriesOf(layout)))
      order[wordOf(entry) == first  ? 0
            : wordOf(entry) == last ? rank + 1
                                    : 1 + op.dim(entry, rank)] = int64_t(dim);
    op.expect(checkDims(order, rank + 2).ok(), "a name for each dimension");
    return order;
  }

  int64_t countOf(StringRef name) {
    return op.get(name) ? op.number(op.get(name)) : 1;
  }

  Shape inTwo(const Shape &shape) const {
    return splice(shape, 1, 0, Dims(2 - rank, 1));
  }

  Attribute windowField(StringRef name, StringRef generic) const {
    Attribute own = fieldOf(op.get("window"), name);
    return own ? own : op.get(generic);
  }

  /// One for each of the two axes.
  Dims factors(StringRef name, StringRef generic) {
    Dims all = op.each(windowField(name, generic), rank, 1);
    all.insert(all.begin(), 2 - rank, 1);
    op.expect(llvm::all_of(all,
                           [](int64_t factor) {
                             return factor > 0 && factor <= INT32_MAX;
                           }),
              "strides and dilations from 1 to 2^31");
    return all;
  }

  Dims padding() {
    Attribute given = windowField("pad", "padding");
    if (llvm::isa_and_present<mlir::ArrayAttr>(given)) {
      SmallVector<Attribute> flat;
      for (Attribute pair : entriesOf(given))
        llvm::append_range(flat, entriesOf(pair));
      given = b.getArrayAttr(flat);
    }
    Dims all = op.each(given, 2 * rank, 0);
    all.insert(all.begin(), 4 - 2 * rank, 0);
    return all;
  }

  SmallVector<bool> reversals() {
    Attribute given = windowField("reverse", "window_reversal");
    SmallVector<bool> all(2 - rank);
    if (auto array = llvm::dyn_cast_if_present<mlir::DenseBoolArrayAttr>(given))
      llvm::append_range(all, array.asArrayRef());
    for (Attribute entry : entriesOf(given))
      all.push_back(isa<mlir::IntegerAttr>(entry) ? op.number(entry) != 0
                                                  : wordOf(entry) == "true");
    op.expect(!given || all.size() == 2, "a reversal for each dimension");
    all.resize(2);
    return all;
  }

  void readWindow() {
    Dims strides = factors("stride", "window_strides"),
         dilations = factors("rhs_dilate", "rhs_dilation"), pads = padding();
    spacing = factors("lhs_dilate", "lhs_dilation");
    SmallVector<bool> isReversed = reversals();
    for (int64_t d = 0;
         d < 2 && op.expect(std::max(x.shape()[d + 1], kernel.shape()[d + 1]) <=
                                INT32_MAX,
                            "sizes below 2^31");
         ++d) {
      Convolution::Axis &axis =
          axes[d] = {wanted[d + 1], spacedSize(d), kernel.shape()[d + 1],
                     strides[d],    dilations[d],  pads[2 * d]};
      int64_t room = axis.input + axis.before + pads[2 * d + 1] - axis.extent();
      op.expect(axis.output == (room < 0 ? 0 : room / axis.stride + 1),
                "a result for each place of the window");
      if (isReversed[d])
        flipKernel(d);
    }
  }

  int64_t spacedSize(int64_t d) const {
    return std::max<int64_t>((x.shape()[d + 1] - 1) * spacing[d] + 1, 0);
  }

  void flipKernel(int64_t d) {
    kernel = b.make<ReverseOp>(kernel.getType(), kernel, d + 1);
  }

  /// The input, with its zeros between the elements.
  absl::StatusOr<Expr> spaced() {
    Shape shape = x.shape().with(1, spacedSize(0)).with(2, spacedSize(1));
    if (absl::Status valid = shape.validate(); !valid.ok())
      return valid;
    if (shape == x.shape())
      return x;
    return b.make<PadOp>(b.typeFor(x.dtype(), shape), x,
                         b.constant({x.dtype()}, 0), Dims(4, 0),
                         Dims{1, spacing[0], spacing[1], 1});
  }

  /// Cuts `dim` into the groups, and the size of each.
  Expr grouped(Expr value, int64_t dim) const {
    return value.reshape(
        splice(value.shape(), dim, 1, {groups, value.shape()[dim] / groups}));
  }

  absl::StatusOr<Expr> asOutputs() {
    WEFT_ASSIGN_OR_RETURN(Expr input, spaced());
    input = grouped(input, 3);
    return buildConvolution(b, {.axes = axes}, input, grouped(kernel, 0));
  }

  absl::StatusOr<Expr> asInputs() {
    Convolution c{.form = Inputs};
    for (int64_t d : {0, 1}) {
      const Convolution::Axis &axis = axes[d];
      c.axes[d] = {.input = axis.output,
                   .stride = spacing[d],
                   .dilation = axis.dilation,
                   .before = axis.extent() - 1 - axis.before};
      flipKernel(d);
    }
    Expr outputs = grouped(x, 3);
    return buildConvolution(b, c, outputs,
                            grouped(kernel, 0).transpose({0, 4, 2, 3, 1}));
  }

  absl::StatusOr<Expr> asWeights() {
    Convolution c{.form = Weights};
    for (int64_t d : {0, 1})
      c.axes[d] = {.kernel = axes[d].output,
                   .stride = axes[d].dilation,
                   .dilation = axes[d].stride,
                   .before = axes[d].before};
    WEFT_ASSIGN_OR_RETURN(Expr input, spaced());
    Expr outputs = grouped(kernel.transpose({3, 1, 2, 0}), 3);
    WEFT_ASSIGN_OR_RETURN(
        Expr sums, buildConvolution(b, c, outputs,
                                    grouped(input.transpose({3, 1, 2, 0}), 3)));
    return sums.transpose({4, 2, 3, 0, 1});
  }

  SourceOp &op;
  Builder &b;
  /// The number of spatial dimensions.
  int64_t rank;
  Expr x, kernel;
  Shape wanted;
  int64_t groups = 1;
  std::array<Convolution::Axis, 2> axes;
  /// The distance between the input's elements.
  Dims spacing;
};

} // namespace

void addProductRules(Rules &rules) {
  rules["dot_general"] = {dot, 2};
  rules["ragged_dot"] = {raggedDot, 3};
  rules["convolution"] = {
      [](SourceOp &op) { return ConvolutionReader(op).read(); }, 2};
}

} // namespace weft::ir::hlo
