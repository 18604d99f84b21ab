// Reduce, reduce_window and select_and_scatter. A region that is none of Weft's
// combiners is applied to whole tensors, in a tree that keeps the elements in
// order.

#include "SourceOp.h"
#include "weft/Dialect/Library.h"

namespace weft::ir::hlo {

/// The first half are tensors of one shape, and the second their initial
/// values.
static bool hasInits(SourceOp &op) {
  size_t count = op.x.size() / 2;
  bool fits =
      count > 0 && op.x.size() == 2 * count && op.op->getNumResults() == count;
  for (size_t i = 0; fits && i < count; ++i)
    fits = op.x[i].shape() == op.x[0].shape() &&
           typeOf(op.x[count + i]) == TensorType{op.x[i].dtype()};
  fits = fits && op.body().getNumArguments() == 2 * count &&
         llvm::equal(
             op.body().back().getOperandTypes(),
             ValueRange(op.body().getArguments().take_front(count)).getTypes());
  return op.expect(
      fits, "tensors of one shape, and an initial value and a result for each");
}

/// Applies `change` to each tensor and its initial value.
template <class Change>
static Values mapAll(SourceOp &op, ValueRange tensors, Change change) {
  Values changed;
  for (auto [tensor, init] :
       llvm::zip(tensors, ArrayRef(op.x).drop_front(op.x.size() / 2)))
    changed.push_back(change(op.b(tensor), init));
  return changed;
}

static Values combine(SourceOp &op, Values first, const Values &second) {
  first.append(second);
  return op.ok() ? op.runOnEach(first) : Values();
}

static Expr padded(Builder &b, Expr x, Expr init, int64_t dim, int64_t before,
                   int64_t after) {
  Shape shape = x.shape();
  Dims starts(shape.rank(), 0);
  starts[dim] = before;
  return b.make<PadOp>(
      b.typeFor(x.dtype(), shape.with(dim, before + shape[dim] + after)), x,
      init, starts, Dims(shape.rank(), 1));
}

static Expr every(Expr x, int64_t dim, int64_t start, int64_t stride,
                  int64_t count) {
  Dims starts(x.shape().rank(), 0), strides(starts.size(), 1);
  starts[dim] = start;
  strides[dim] = stride;
  return x.slice(x.shape().with(dim, count), starts, strides);
}

/// Each op's kind and operands, with the arguments numbered first.
static std::string outlineOf(mlir::Block &block) {
  DenseMap<Value, unsigned> numbers;
  std::string text;
  for (Value argument : block.getArguments())
    numbers.try_emplace(argument, numbers.size());
  for (Operation &op : block) {
    text += kindOf(&op) == "compare" && comparisonOf(&op).second != "TOTALORDER"
                ? comparisonOf(&op).first
                : kindOf(&op);
    for (Value operand : op.getOperands())
      text += " " + std::to_string(numbers.lookup_or(operand, -1U));
    text += ";";
    for (Value result : op.getResults())
      numbers.try_emplace(result, numbers.size());
  }
  return text;
}

/// JAX's argmax and argmin become two plain reductions, which shard well.
static Values argExtreme(SourceOp &op, ArrayRef<int64_t> dims) {
  std::string outline = outlineOf(op.body());
  bool isMax = outline.starts_with("GT");
  Combiner combiner = isMax ? Combiner::Max : Combiner::Min;
  Expr x = op.x[0], index = op.x[1];
  Value source = index.getDefiningOp<ConvertOp>()
                     ? index.getDefiningOp()->getOperand(0)
                     : index;
  auto iota = source.getDefiningOp<IotaOp>();
  auto init = op.x[2].getDefiningOp<ConstantOp>();
  if (outline != absl::StrCat(isMax ? "GT" : "LT",
                              " 0 2;NE 0 0;or 4 5;EQ 0 2;LT 1 3;and 7 8;or 6 9;"
                              "select 6 0 2;select 10 1 3;return 11 12;") ||
      !iota || dims != ArrayRef<int64_t>(iota.getDim()) ||
      x.shape().elements() == 0 || !isSplatOf(op.x[3], 0) ||
      byteWidth(index.dtype()) < 4 || !init ||
      init.getValue() != identityOf(init.getType(), combiner))
    return {};
  Expr extreme = x.reduce(combiner, dims);
  Expr attains =
      x.equals(extreme.broadcast(x.shape(), otherDims(x.shape().rank(), dims)))
          .apply<OrOp>(x.compare(Predicate::NE, x));
  return {extreme,
          attains.select(index, op.b.identity(typeOf(index), Combiner::Min))
              .reduce(Combiner::Min, dims)};
}

static bool initAddsNothing(SourceOp &op) {
  std::optional combiner = op.combiner();
  auto init = op.x[1].getDefiningOp<ConstantOp>();
  return combiner && init &&
         (init.getValue() == identityOf(init.getType(), *combiner) ||
          (combiner == Combiner::Sum && isSplatOf(init, 0)));
}

static Values reduce(SourceOp &op) {
  if (!hasInits(op))
    return {};
  Shape shape = op.x[0].shape();
  Dims dims = op.dims(op.get("dimensions"), shape.rank());
  llvm::sort(dims);
  Shape kept = pick(shape, otherDims(shape.rank(), dims));
  if (!op.fits(kept))
    return {};
  if (std::optional combiner = op.combiner()) {
    // Devices would otherwise round their parts of a 16-bit sum.
    Expr terms = combiner == Combiner::Sum ? op.x[0].wide() : op.x[0],
         total = terms.reduce(*combiner, dims).to(op.x[0].dtype());
    return {initAddsNothing(op)
                ? total
                : total.combine(*combiner, op.x[1].broadcast(kept))};
  }
  if (Values found = op.x.size() == 4 ? argExtreme(op, dims) : Values();
      !found.empty())
    return found;

  Values all(op.x.begin(), op.x.begin() + op.op->getNumResults());
  Values inits =
      mapAll(op, all, [&](Expr, Expr init) { return init.broadcast(kept); });
  if (shape.elements() == 0)
    return inits;
  for (int64_t d : llvm::reverse(dims))
    for (int64_t size = shape[d]; size > 1 && op.ok(); size = (size + 1) / 2) {
      auto half = [&](int64_t start) {
        return mapAll(op, all, [&](Expr x, Expr) {
          return every(x, d, start, 2, size / 2);
        });
      };
      Values pairs = combine(op, half(0), half(1));
      for (auto [pair, x] : llvm::zip(pairs, all))
        x = size % 2 == 0 ? pair
                          : op.b.make<ConcatenateOp>(
                                op.b.typeFor(dtypeOf(x),
                                             shapeOf(x).with(d, size / 2 + 1)),
                                Values{pair, op.b(x).slice(d, size - 1, 1)}, d);
    }
  return op.ok()
             ? combine(op, inits,
                       mapAll(op, all,
                              [&](Expr x, Expr) { return x.reshape(kept); }))
             : Values();
}

/// By doubling: each round makes windows twice as long, and the bits of the
/// length say which of them make up the whole. A cumulative op has a window as
/// long as its dimension.
static Values slide(SourceOp &op, Values all, int64_t dim, int64_t length,
                    int64_t dilation, int64_t stride, int64_t count) {
  Values total;
  for (int64_t reach = 1, done = 0; reach <= length && op.ok(); reach *= 2) {
    auto from = [&](int64_t start, int64_t step, int64_t size) {
      return mapAll(op, all, [&](Expr x, Expr) {
        return every(x, dim, start * dilation, step, size);
      });
    };
    if (length & reach) {
      Values part = from(std::exchange(done, done + reach), stride, count);
      total = total.empty() ? part : combine(op, total, part);
    }
    if (int64_t size = shapeOf(all[0])[dim] - reach * dilation;
        2 * reach <= length)
      all = combine(op, from(0, 1, size), from(reach, 1, size));
  }
  return total;
}

/// Combines a window's elements one by one, in row-major order as XLA does.
/// That makes one kernel with no intermediates, so it suits pooling's small
/// windows.
static Values foldWindow(SourceOp &op, const Values &all, Values total,
                         const Dims &lengths, const Dims &dilations,
                         const Dims &strides) {
  Shape window(lengths.begin(), lengths.end());
  for (int64_t number = 0; number < window.elements() && op.ok(); ++number) {
    Dims starts;
    for (auto [length, inner, dilation] :
         llvm::zip(window, window.strides(), dilations))
      starts.push_back(number / inner % length * dilation);
    Values part = mapAll(op, all, [&](Expr x, Expr) {
      return x.slice(op.type.shape, starts, strides);
    });
    total = total.empty() ? part : combine(op, total, part);
  }
  return total;
}

/// JAX writes a cumsum as a window that is as long as its dimension, and padded
/// on one side. Returns null for any other window.
static Expr asPrefixSum(SourceOp &op, const Dims &lengths,
                        const Dims &padding) {
  Expr x = op.x[0];
  int64_t rank = x.shape().rank(), last = rank - 1;
  int64_t dim = llvm::max_element(lengths) - lengths.begin();
  if (rank == 0 || op.x.size() != 2 || op.combiner() != Combiner::Sum ||
      !initAddsNothing(op) || op.type != typeOf(x) || byteWidth(x.dtype()) < 4)
    return {};
  bool reverse = padding[2 * dim] == 0;
  Dims window(rank, 1), around(2 * rank, 0);
  window[dim] = x.shape()[dim];
  around[2 * dim + reverse] = window[dim] - 1;
  if (lengths != window || padding != around)
    return {};
  return buildLibraryOp(op.b, "weft.prefix_sum", x.move(dim, last),
                        {{"reverse", reverse}})
      ->move(last, dim);
}

static Values reduceWindow(SourceOp &op) {
  if (!hasInits(op))
    return {};
  Shape shape = op.x[0].shape(), wanted = op.type.shape;
  int rank = shape.rank();
  Dims lengths = op.each(op.get("window_dimensions"), rank, 1),
       strides = op.each(op.get("window_strides"), rank, 1),
       dilations = op.each(op.get("window_dilations"), rank, 1),
       padding = op.each(op.get("padding"), int64_t(2) * rank, 0);
  if (op.each(op.get("base_dilations"), rank, 1) != Dims(rank, 1) ||
      llvm::any_of(padding, [](int64_t size) { return size < 0; }))
    return op.refuse("a reduce_window with base dilation or negative padding");
  if (op.ok() && strides == Dims(rank, 1) && dilations == strides)
    if (Expr sums = asPrefixSum(op, lengths, padding))
      return {sums};
  Values all(op.x.begin(), op.x.begin() + op.op->getNumResults());
  Values inits =
      mapAll(op, all, [&](Expr, Expr init) { return init.broadcast(wanted); });
  if (wanted.elements() == 0)
    return inits;
  constexpr double SmallWindow = 16;
  bool isSmall = std::accumulate(lengths.begin(), lengths.end(), 1.0,
                                 std::multiplies<double>()) <= SmallWindow;
  for (int64_t d = 0; d < rank; ++d) {
    int64_t before = padding[2 * d], after = padding[2 * d + 1],
            size = before + shape[d] + after;
    if (!op.expect(
            wanted.rank() == rank &&
                std::min({lengths[d], strides[d], dilations[d]}) > 0 &&
                size > 0 && lengths[d] - 1 <= (size - 1) / dilations[d] &&
                wanted[d] ==
                    (size - 1 - (lengths[d] - 1) * dilations[d]) / strides[d] +
                        1,
            "windows that fit") ||
        !op.fits(shapeOf(all[0]).with(d, size)))
      return {};
    all = mapAll(op, all, [&](Expr x, Expr init) {
      return padded(op.b, x, init, d, before, after);
    });
    if (!isSmall)
      all = slide(op, all, d, lengths[d], dilations[d], strides[d], wanted[d]);
  }
  if (initAddsNothing(op))
    inits.clear();
  if (isSmall)
    return foldWindow(op, all, inits, lengths, dilations, strides);
  return inits.empty() ? all : combine(op, inits, all);
}

/// The gradient of pooling. Each window finds the number of its chosen element,
/// and each element then gathers from the windows that chose it, so nothing is
/// scattered.
static Values selectAndScatter(SourceOp &op) {
  constexpr int64_t MaxWindow = 1024;
  Builder &b = op.b;
  Expr x = op.x[0], source = op.x[1];
  Shape shape = x.shape(), windows = source.shape();
  int rank = shape.rank();
  Dims lengths = op.each(op.get("window_dimensions"), rank, 1),
       strides = op.each(op.get("window_strides"), rank, 1),
       padding = op.each(op.get("padding"), int64_t(2) * rank, 0), before,
       ones(rank, 1);
  Shape window(lengths.begin(), lengths.end()), padded;
  for (int64_t d = 0; d < rank; ++d) {
    before.push_back(padding[2 * d]);
    padded.push_back(before[d] + shape[d] + padding[2 * d + 1]);
    op.expect(windows.rank() == rank && std::min(lengths[d], strides[d]) > 0 &&
                  windows[d] ==
                      (padded[d] < lengths[d]
                           ? 0
                           : (padded[d] - lengths[d]) / strides[d] + 1),
              "a source for each window");
  }
  std::optional combiner = op.combiner(1);
  if (!op.expect(typeOf(op.x[2]) == TensorType{source.dtype()} &&
                     op.body().back().getNumOperands() == 1 &&
                     typeOf(op.body().back().getOperand(0)) ==
                         TensorType{DType::Bool},
                 "an initial value, and a region that chooses") ||
      !op.fits(padded) || !op.fits(window))
    return {};
  if (!combiner || window.elements() > MaxWindow ||
      llvm::any_of(padding, [](int64_t size) { return size < 0; }))
    return op.refuse(
        "a select_and_scatter with negative padding, windows of over 1,024 "
        "elements, or a region that is no sum, product, max or min",
        "for global pooling, use jnp.max");
  if (windows.elements() == 0)
    return {op.x[2].broadcast(shape)};

  auto startOf = [&](int64_t number) {
    Dims start;
    for (auto [length, inner] : llvm::zip(window, window.strides()))
      start.push_back(number / inner % length);
    return start;
  };
  auto inPadding = [&](Expr value) {
    return padded == shape
               ? value
               : b.make<PadOp>(b.typeFor(value.dtype(), padded), value,
                               b.constant({value.dtype()}, 0), before, ones);
  };
  Expr elements = inPadding(x),
       isReal = inPadding(b.constant({DType::Bool, shape}, 1)),
       best = elements.slice(windows, startOf(0), strides),
       none = b.constant({DType::I16, windows}, -1),
       chosen = isReal.slice(windows, startOf(0), strides)
                    .select(none.filled(0), none);
  for (int64_t number = 1; number < window.elements(); ++number) {
    Expr next = elements.slice(windows, startOf(number), strides);
    Values keeps = op.runOnEach({best, next});
    if (!op.ok())
      return {};
    Expr takes = b(keeps[0]).broadcast(windows).apply<NotOp>();
    if (padded != shape)
      takes =
          takes.apply<OrOp>(chosen.equals(none))
              .apply<AndOp>(isReal.slice(windows, startOf(number), strides));
    best = takes.select(next, best);
    chosen = takes.select(none.filled(double(number)), chosen);
  }

  Expr total = op.x[2].wide().broadcast(padded);
  for (int64_t number = 0; number < window.elements(); ++number) {
    auto spread = [&](Expr value, double fill) {
      return b.make<PadOp>(b.typeFor(value.dtype(), padded), value,
                           b.constant({value.dtype()}, fill), startOf(number),
                           strides);
    };
    Expr winner = spread(chosen, -1),
         wins = winner.equals(winner.filled(double(number)));
    total =
        wins.select(total.combine(*combiner, spread(source, 0).wide()), total);
  }
  return {total.slice(shape, before, ones).to(source.dtype())};
}

void addReductionRules(Rules &rules) {
  rules["select_and_scatter"] = {selectAndScatter, 3, Rule::Other, 1, 2};
  rules["reduce"] = {reduce, Rule::Any, Rule::Other, Rule::Any, 1};
  rules["reduce_window"] = {reduceWindow, Rule::Any, Rule::Other, Rule::Any, 1};
}

} // namespace weft::ir::hlo
