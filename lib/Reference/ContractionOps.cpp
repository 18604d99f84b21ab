#include "Array.h"

#include <cmath>

namespace weft::ir::reference {

static Index pickIndex(const Index &index, ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [&](int64_t d) { return index[d]; });
}

static void reduce(ReduceOp op, Operands x, Results y) {
  y[0] = Array(toHost(identityOf(op.getType(), op.getCombiner())));
  Dims kept = otherDims(x[0]->type.shape.rank(), op.getDims());
  forEachIndex(x[0]->type.shape, [&](const Index &index) {
    Number &total = y[0].at(pickIndex(index, kept));
    total = combine(op.getCombiner(), y[0].type.dtype, total, x[0]->at(index));
  });
}

static void dot(DotOp op, Operands x, Results y) {
  std::string all;
  Shape sizes;
  auto dimsOf = [&](const std::string &labels, const Array &array) {
    Dims dims;
    for (auto [label, size] : llvm::zip(labels, array.type.shape)) {
      if (!llvm::is_contained(all, label)) {
        all += label;
        sizes.push_back(size);
      }
      dims.push_back(int64_t(all.find(label)));
    }
    return dims;
  };
  DotLabels labels = op.labels();
  Dims lhs = dimsOf(labels.lhs, *x[0]), rhs = dimsOf(labels.rhs, *x[1]),
       result = dimsOf(labels.result, y[0]);
  DType dtype = y[0].type.dtype;
  forEachIndex(sizes, [&](const Index &index) {
    Number &sum = y[0].at(pickIndex(index, result));
    sum = combine(Combiner::Sum, dtype, sum,
                  combine(Combiner::Product, dtype,
                          x[0]->at(pickIndex(index, lhs)),
                          x[1]->at(pickIndex(index, rhs))));
  });
}

namespace {

/// One query of one head, and a key that it sees.
struct Pair {
  Index query, key;
  int64_t size;
  Index bias;
  /// What dropout multiplies its weight by.
  double kept = 1;

  static Index with(Index row, int64_t column) {
    row.push_back(column);
    return row;
  }
  double dot(const Array &queries, const Array &keys) const {
    double sum = 0;
    for (int64_t d = 0; d < size; ++d)
      sum += queries.at(with(query, d)).real * keys.at(with(key, d)).real;
    return sum;
  }
  void addRow(Array &to, const Index &toRow, double weight, const Array &from,
              const Index &fromRow) const {
    for (int64_t d = 0; d < size; ++d)
      to.at(with(toRow, d)).real += weight * from.at(with(fromRow, d)).real;
  }
};

} // namespace

template <class Op>
static void
forEachPair(Op op, Operands x,
            llvm::function_ref<void(const Pair &, double score)> visit) {
  const Shape &q = x[0]->type.shape, &k = x[1]->type.shape;
  forEachIndex({q[0], q[1], q[2], k[1]}, [&](const Index &i) {
    Pair pair{{i[0], i[1], i[2]}, {i[0], i[3], i[2] / (q[2] / k[2])}, q[3]};
    if (!op.getCausal() || i[3] <= i[1])
      visit(pair, op.getScale().convertToDouble() * pair.dot(*x[0], *x[1]));
  });
}

static void attention(AttentionOp op, Operands x, Results y) {
  Array &out = y[0], &lse = y[1];
  llvm::fill(lse.values, Number{-std::numeric_limits<double>::infinity()});
  forEachPair(op, x, [&](const Pair &pair, double score) {
    double &total = lse.at(pair.query).real;
    total =
        std::max(total, score) + std::log1p(std::exp(-std::abs(total - score)));
  });
  forEachPair(op, x, [&](const Pair &pair, double score) {
    pair.addRow(out, pair.query, std::exp(score - lse.at(pair.query).real),
                *x[2], pair.key);
  });
}

static void attentionGrad(AttentionGradOp op, Operands x, Results y) {
  const Array &q = *x[0], &k = *x[1], &v = *x[2], &dOut = *x[3], &lse = *x[4],
              &delta = *x[5];
  forEachPair(op, x, [&](const Pair &pair, double score) {
    double weight = std::exp(score - lse.at(pair.query).real);
    double slope = weight * (pair.dot(dOut, v) - delta.at(pair.query).real) *
                   op.getScale().convertToDouble();
    pair.addRow(y[0], pair.query, slope, k, pair.key);
    pair.addRow(y[1], pair.key, slope, q, pair.query);
    pair.addRow(y[2], pair.key, weight, dOut, pair.query);
  });
}

void defineContractionOps(OpTable &table) {
  table.define<ReduceOp>(reduce);
  table.define<DotOp>(dot);
  table.define<ArgsortOp>(argsort);
  table.define<AttentionOp>(attention);
  table.define<AttentionGradOp>(attentionGrad);
}

} // namespace weft::ir::reference
