// The ops that make or move elements, and dot_general.

#include "SourceOp.h"
#include "Syntax.h"

namespace weft::ir::hlo {

static Values constant(SourceOp &op) {
  auto value =
      llvm::dyn_cast_if_present<mlir::DenseElementsAttr>(op.get("value"));
  if (!value || !fromMLIR(value.getType()))
    return op.refuse(
        "a constant whose elements are left out",
        "save the whole of as_text(), or pass the array as an argument");
  return {op.b.make<ConstantOp>(value)};
}

static Values iota(SourceOp &op) {
  const Shape &shape = op.type.shape;
  int64_t dim = op.dim(op.get("iota_dimension", "dim"), shape.rank());
  if (!op.ok())
    return {};
  return {
      op.b.iota(shape[dim] > INT32_MAX ? DType::I64 : DType::I32, shape, dim)
          .to(op.type.dtype)};
}

/// Weft's broadcast neither reorders dimensions nor stretches them.
static Values broadcast(SourceOp &op) {
  Shape from = op.x[0].shape(), to = op.type.shape;
  Dims dims = op.dims(op.get("broadcast_dimensions", "dims"), to.rank()), kept,
       targets;
  if (!op.expect(dims.size() == from.size(), "a place for each dimension"))
    return {};
  for (auto [d, target] : llvm::enumerate(dims))
    if (from[int64_t(d)] != 1 || to[target] == 1) {
      kept.push_back(int64_t(d));
      targets.push_back(target);
    }
  Dims order = otherDims(std::ssize(kept), {});
  llvm::sort(order,
             [&](int64_t a, int64_t b) { return targets[a] < targets[b]; });
  llvm::sort(targets);
  Expr core = op.x[0].reshape(pick(from, kept)).transpose(order);
  // One that only adds dimensions of 1 is free as a reshape.
  if (core.shape() == pick(to, targets) &&
      core.shape().elements() == to.elements())
    return {core.reshape(to)};
  return {core.broadcast(to, targets)};
}

static Values transpose(SourceOp &op) {
  int rank = op.x[0].shape().rank();
  Dims order = op.dims(op.get("permutation", "dims"), rank);
  return op.expect(std::ssize(order) == rank, "a place for each dimension")
             ? Values{op.x[0].transpose(order)}
             : Values();
}

static Values reverse(SourceOp &op) {
  Expr x = op.x[0];
  for (int64_t d : op.dims(op.get("dimensions", "dims"), x.shape().rank()))
    x = op.b.make<ReverseOp>(x.getType(), x, d);
  return {x};
}

static Values slice(SourceOp &op) {
  int rank = op.x[0].shape().rank();
  Dims starts = op.each(op.get("start_indices"), rank, 0),
       strides = op.each(op.get("strides"), rank, 1);
  for (Attribute ranges : entriesOf(op.get(Unnamed)))
    for (auto [range, start, stride] :
         llvm::zip(entriesOf(ranges), starts, strides)) {
      Dims numbers = op.numbers(range);
      numbers.resize(3, 1);
      start = numbers[0];
      stride = numbers[2];
    }
  return {op.x[0].slice(op.type.shape, starts, strides)};
}

/// Padding may be negative, and then cuts elements off.
static Values pad(SourceOp &op) {
  Shape from = op.x[0].shape(), to = op.type.shape, kept = from;
  Dims low = op.each(op.get("edge_padding_low", "low"), from.rank(), 0),
       strides =
           op.each(op.get("interior_padding", "interior"), from.rank(), 0),
       skipped(from.rank());
  if (!op.expect(
          to.rank() == from.rank() &&
              llvm::all_of(strides, [](int64_t gap) { return gap >= 0; }),
          "the operand's rank, and no negative interior"))
    return {};
  for (int d = 0; d < from.rank(); ++d) {
    int64_t stride = ++strides[d];
    skipped[d] = low[d] < 0 ? llvm::divideCeilSigned(-low[d], stride) : 0;
    low[d] += skipped[d] * stride;
    kept = kept.with(d, std::max<int64_t>(std::min(from[d] - skipped[d],
                                                   llvm::divideCeilSigned(
                                                       to[d] - low[d], stride)),
                                          0));
  }
  if (kept.elements() == 0)
    return {op.x[1].broadcast(to)};
  return {op.b.make<PadOp>(op.b.typeFor(op.type.dtype, to),
                           op.x[0].slice(kept, skipped, Dims(from.rank(), 1)),
                           op.x[1], low, strides)};
}

static Values concatenate(SourceOp &op) {
  int64_t dim = op.dim(op.get("dimension", "dim"), op.type.shape.rank());
  if (!op.expect(!op.x.empty(), "operands"))
    return {};
  return {op.b.make<ConcatenateOp>(op.b.typeFor(op.type.dtype, op.type.shape),
                                   Values(op.x.begin(), op.x.end()), dim)};
}

Expr clampIndex(Expr index, int64_t limit) {
  if (index.dtype() == DType::U64)
    index = index.apply<MinOp>(index.filled(double(limit)));
  DType narrow = limit > INT32_MAX ? DType::I64 : DType::I32;
  index = index.to(index.dtype() == DType::U32 || byteWidth(index.dtype()) > 4
                       ? DType::I64
                       : narrow);
  return index.apply<MaxOp>(index.filled(0))
      .apply<MinOp>(index.filled(double(limit)))
      .to(narrow);
}

/// Checks that a box of `sizes` fits in the first operand, and that its starts
/// are those from `first` on.
static bool hasBox(SourceOp &op, const Shape &sizes, size_t first) {
  Shape whole = op.x[0].shape();
  bool fits =
      sizes.rank() == whole.rank() && op.x.size() == first + whole.size();
  for (int d = 0; fits && d < whole.rank(); ++d)
    fits = sizes[d] <= whole[d] && op.x[first + d].shape().rank() == 0 &&
           isInteger(op.x[first + d].dtype());
  return op.expect(fits,
                   "a box that fits, and an integer start for each dimension");
}

static Values dynamicSlice(SourceOp &op) {
  const Shape &sizes = op.type.shape;
  if (!op.expect(!op.x.empty(), "operands") || !hasBox(op, sizes, 1))
    return {};
  Expr x = op.x[0];
  for (int d = 0; d < sizes.rank(); ++d)
    if (int64_t room = x.shape()[d] - sizes[d]; room > 0)
      x = x.sliceAt(d, clampIndex(op.x[1 + d], room), sizes[d]);
  return {x};
}

static Values dynamicUpdate(SourceOp &op) {
  if (!op.expect(op.x.size() >= 2, "an update") ||
      !hasBox(op, op.x[1].shape(), 2))
    return {};
  Shape whole = op.x[0].shape();
  Expr update = op.x[1],
       inside = op.b.constant({DType::Bool, update.shape()}, 1);
  for (int d = 0; d < whole.rank(); ++d)
    if (int64_t room = whole[d] - update.shape()[d]; room > 0) {
      Expr back = -clampIndex(op.x[2 + d], room);
      update = update.sliceAt(d, back, whole[d]);
      inside = inside.sliceAt(d, back, whole[d]);
    }
  return {inside.select(update, op.x[0])};
}

void addLayoutRules(Rules &rules) {
  rules.insert({{"broadcast_in_dim", {broadcast, 1, Rule::Moves}},
                {"concatenate", {concatenate, Rule::Any}},
                {"constant", {constant, 0, Rule::Elementwise}},
                {"dynamic_slice", {dynamicSlice, Rule::Any}},
                {"dynamic_update_slice", {dynamicUpdate, Rule::Any}},
                {"iota", {iota, 0}},
                {"pad", {pad, 2}},
                {"reverse", {reverse}},
                {"slice", {slice}},
                {"transpose", {transpose, 1, Rule::Moves}}});
  rules["reshape"] = {
      [](SourceOp &op) { return Values{op.x[0].reshape(op.type.shape)}; }, 1,
      Rule::Moves};
}

} // namespace weft::ir::hlo
