// Gather and scatter. StableHLO's look up the corner of a window, and Weft's
// single rows. So a window's extent along an indexed dimension becomes a
// dimension of the indices:
//
//   x[i : i + 3, :]     becomes     x[i + iota(3)]

#include "SourceOp.h"

namespace weft::ir::hlo {
namespace {

/// The two ops' names for the same things.
struct Vocabulary {
  StringRef numbers, windowDims, collapsed, operandBatch, indicesBatch, map;
};
constexpr Vocabulary Gathering = {"dimension_numbers",
                                  "offset_dims",
                                  "collapsed_slice_dims",
                                  "operand_batching_dims",
                                  "start_indices_batching_dims",
                                  "start_index_map"},
                     Scattering = {"scatter_dimension_numbers",
                                   "update_window_dims",
                                   "inserted_window_dims",
                                   "input_batching_dims",
                                   "scatter_indices_batching_dims",
                                   "scatter_dims_to_operand_dims"};

class Lookup {
public:
  /// `values` is the shape of what is gathered or scattered. A gather moves a
  /// window that is out of range inside, and a scatter drops it.
  Lookup(SourceOp &op, const Vocabulary &words, Shape operand, Expr given,
         const Shape &values)
      : b(op.b), shape(std::move(operand)) {
    Attribute numbers = op.get(words.numbers);
    Dims windows = op.dims(fieldOf(numbers, words.windowDims), values.rank()),
         collapsed = op.dims(fieldOf(numbers, words.collapsed), shape.rank()),
         map = op.dims(fieldOf(numbers, words.map), shape.rank());
    batch = op.dims(fieldOf(numbers, words.operandBatch), shape.rank());
    Attribute vectorField = fieldOf(numbers, "index_vector_dim");
    int64_t vector =
        vectorField ? op.dim(vectorField, given.shape().rank() + 1) : 0;
    Shape all = given.shape();
    if (vector == all.rank())
      all.push_back(1);
    Dims leading = op.dims(fieldOf(numbers, words.indicesBatch), all.rank());
    collapsed.append(batch);
    Dims open = otherDims(shape.rank(), collapsed),
         places = otherDims(values.rank(), windows),
         listed = otherDims(all.rank(), vector);
    if (!op.fits(all) ||
        !op.expect(isInteger(given.dtype()) && all[vector] == std::ssize(map) &&
                       open.size() == windows.size() &&
                       llvm::is_sorted(windows) &&
                       pick(all, listed) == pick(values, places) &&
                       pick(all, leading) == pick(shape, batch) &&
                       !llvm::is_contained(leading, vector) &&
                       checkDims(collapsed, shape.rank()).ok(),
                   "dimension numbers that fit the shapes"))
      return;

    // Weft's order: the batch, the other positions, extents of indexed
    // dimensions, whole dimensions.
    Dims sizes(shape.rank(), 1), sources = leading;
    for (auto [d, window] : llvm::zip(open, windows))
      sizes[d] = values[window];
    llvm::append_range(sources, llvm::make_filter_range(listed, [&](int64_t d) {
                         return !llvm::is_contained(leading, d);
                       }));
    for (int64_t d : sources)
      order.push_back(places[d - (d > vector)]);
    bool clamps = &words == &Gathering;
    auto isIndexed = [&](int64_t d) {
      return !llvm::is_contained(batch, d) &&
             (llvm::is_contained(collapsed, d) || sizes[d] != shape[d] ||
              (!clamps && llvm::is_contained(map, d)));
    };
    Dims extentOf(shape.rank(), -1), whole;
    for (auto [d, window] : llvm::zip(open, windows)) {
      extentOf[d] = isIndexed(d) ? std::ssize(order) : -1;
      (isIndexed(d) ? order : whole).push_back(window);
    }
    positions = pick(values, order);
    order.append(whole);

    Shape corners = pick(all, sources);
    Dims cornerDims = otherDims(corners.rank(), {});
    sources.push_back(vector);
    given = given.reshape(all).transpose(sources);
    Expr inside = b.constant({DType::Bool, corners}, 1);
    for (int64_t d = 0; d < shape.rank(); ++d) {
      if (!isIndexed(d) ||
          !op.expect(sizes[d] <= shape[d] || values.elements() == 0,
                     "a window that fits"))
        continue;
      int64_t entry = llvm::find(map, d) - map.begin(),
              room = std::max<int64_t>(shape[d] - sizes[d], 0);
      Expr start = entry < std::ssize(map)
                       ? given.slice(corners.rank(), entry, 1).reshape(corners)
                       : b.constant({DType::I32, corners}, 0);
      Expr clamped = clampIndex(start, room).to(indexType());
      if (!clamps)
        inside = inside.apply<AndOp>(
            clamped.to(DType::I64).equals(start.to(DType::I64)));
      Expr index = clamped.broadcast(positions, cornerDims);
      indices.push_back(extentOf[d] < 0 ? index
                                        : index + b.iota(indexType(), positions,
                                                         extentOf[d]));
      dims.push_back(d);
    }
    // Weft's ops need something to look up.
    if (dims.empty()) {
      dims.push_back(shape.rank());
      shape.push_back(1);
      indices.push_back(b.constant({indexType(), positions}, 0));
    }
    if (op.fits(shape) && !clamps)
      indices[0] = inside.broadcast(positions, cornerDims)
                       .select(indices[0], b(indices[0]).filled(-1));
  }

  /// These two give and take values in Weft's order.
  Expr gather(Expr operand) const {
    return b.make<GatherOp>(
        b.typeFor(operand.dtype(), *inferGather(shape, indices, dims, batch)),
        operand.reshape(shape), indices, dims, batch);
  }
  Expr scatter(Combiner combiner, Expr operand, Expr updates) const {
    // A 16-bit sum would round after every update.
    DType dtype = operand.dtype(),
          working = combiner == Combiner::Sum || combiner == Combiner::Product
                        ? accumulatorOf(dtype)
                        : dtype;
    Expr seen = operand.reshape(shape).to(working);
    return b
        .make<ScatterOp>(seen.getType(), combiner, seen, updates.to(working),
                         indices, dims, batch)
        .to(dtype)
        .reshape(operand.shape());
  }
  Expr toWeftOrder(Expr values) const { return values.transpose(order); }
  Expr fromWeftOrder(Expr values) const {
    Dims back(order.size());
    for (auto [d, place] : llvm::enumerate(order))
      back[place] = int64_t(d);
    return values.transpose(back);
  }

private:
  DType indexType() const {
    return llvm::any_of(shape, [](int64_t size) { return size > INT32_MAX; })
               ? DType::I64
               : DType::I32;
  }

  Builder &b;
  Shape shape, positions;
  Values indices;
  Dims dims, batch;
  /// For each dimension in Weft's order, its place in StableHLO's.
  Dims order;
};

} // namespace

static Values gather(SourceOp &op) {
  Lookup lookup(op, Gathering, op.x[0].shape(), op.x[1], op.type.shape);
  return op.ok() ? Values{lookup.fromWeftOrder(lookup.gather(op.x[0]))}
                 : Values();
}

static Values scatter(SourceOp &op) {
  size_t count = op.x.size() / 2;
  bool fits = op.x.size() % 2 == 1 && count > 0 &&
              op.body().getNumArguments() == 2 * count;
  for (size_t i = 0; fits && i < count; ++i)
    fits = op.x[i].shape() == op.x[0].shape() &&
           typeOf(op.x[count + 1 + i]) ==
               TensorType{op.x[i].dtype(), op.x.back().shape()};
  if (!op.expect(fits, "operands, indices and updates that agree"))
    return {};
  Lookup lookup(op, Scattering, op.x[0].shape(), op.x[count],
                op.x.back().shape());
  if (!op.ok())
    return {};
  Values olds, updates;
  for (size_t i = 0; i < count; ++i)
    updates.push_back(lookup.toWeftOrder(op.x[count + 1 + i]));
  if (std::optional combiner = op.combiner())
    return {lookup.scatter(*combiner, op.x[0], op.b(updates[0]))};
  mlir::Block &body = op.body();
  if (Operation &first = body.front();
      kindOf(&first) == "subtract" &&
      llvm::equal(first.getOperands(), body.getArguments()) &&
      llvm::equal(first.getResults(), body.back().getOperands()))
    return {lookup.scatter(Combiner::Sum, op.x[0], -op.b(updates[0]))};

  // Any other region works if each place has one update that counts.
  if (op.get("unique_indices") != op.b.getBoolAttr(true) &&
      !llvm::all_of(body.getArguments().take_front(count),
                    [](Value old) { return old.use_empty(); }))
    return op.refuse(
        "a scatter that applies its own function to repeated indices",
        "pass unique_indices=True, if that is so");
  for (size_t i = 0; i < count; ++i)
    olds.push_back(lookup.gather(op.x[i]));
  olds.append(updates);
  Values results = op.runOnEach(olds);
  for (auto [result, operand] :
       llvm::zip(results, ArrayRef(op.x).take_front(count)))
    if (op.expect(dtypeOf(result) == operand.dtype(),
                  "a region that keeps the dtypes"))
      result = lookup.scatter(Combiner::Replace, operand, op.b(result));
  return results;
}

void addLookupRules(Rules &rules) {
  rules["gather"] = {gather, 2};
  rules["scatter"] = {scatter, Rule::Any, Rule::Other, Rule::Any, 1};
}

} // namespace weft::ir::hlo
