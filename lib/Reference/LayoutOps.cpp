#include "Array.h"

namespace weft::ir::reference {

/// `fn(op, operands, index)` is the result's element.
template <class Op, class Fn>
static void picking(OpTable &table, Fn fn) {
  table.define<Op>([=](Op op, Operands x, Results y) {
    forEachIndex(y[0].type.shape, [&](const Index &index) {
      y[0].at(index) = fn(op, x, index);
    });
  });
}

template <class... Ops>
static void keepingOrder(OpTable &table) {
  (table.define<Ops>(
       [](auto, Operands x, Results y) { y[0].values = x[0]->values; }),
   ...);
}

template <class Op>
static Index strided(Op op, Index index) {
  for (auto [i, start, stride] :
       llvm::zip(index, op.getStart(), op.getStride()))
    i = start + i * stride;
  return index;
}

/// The place in the operand for the gathered or scattered value at `index`.
template <class Op>
static Index lookUp(Op op, int rank, Operands indices,
                    ArrayRef<int64_t> index) {
  ArrayRef<int64_t> position = index.take_front(indices[0]->type.shape.rank());
  const int64_t *window = position.end();
  Index place;
  for (int64_t d = 0; d < rank; ++d) {
    if (const auto *found = llvm::find(op.getDims(), d);
        found != op.getDims().end())
      place.push_back(
          indices[found - op.getDims().begin()]->at(position).whole);
    else if (found = llvm::find(op.getBatch(), d); found != op.getBatch().end())
      place.push_back(position[found - op.getBatch().begin()]);
    else
      place.push_back(*window++);
  }
  return place;
}

void defineLayoutOps(OpTable &table) {
  keepingOrder<ReshapeOp, GradInputOp, StopGradientOp, ConstraintOp,
               ShardLikeOp, ReshardOp, CopyOp, NameOp, TapOp, PinOp>(table);
  table.define<ConstantOp>([](ConstantOp op, Operands, Results y) {
    y[0] = Array(toHost(cast<mlir::DenseElementsAttr>(op.getValue())));
  });
  picking<IotaOp>(table, [](IotaOp op, Operands, const Index &index) {
    return Number{.whole = index[op.getDim()]};
  });
  picking<BroadcastOp>(table, [](BroadcastOp op, Operands x,
                                 const Index &index) {
    return x[0]->at(
        llvm::map_to_vector(op.getDims(), [&](int64_t d) { return index[d]; }));
  });
  picking<TransposeOp>(table,
                       [](TransposeOp op, Operands x, const Index &index) {
                         Index source(index.size());
                         for (auto [d, i] : llvm::zip(op.getDims(), index))
                           source[d] = i;
                         return x[0]->at(source);
                       });
  picking<SliceOp>(table, [](SliceOp op, Operands x, const Index &index) {
    return x[0]->at(strided(op, index));
  });
  picking<DynamicSliceOp>(
      table, [](DynamicSliceOp op, Operands x, Index index) {
        index[op.getDim()] += x[1]->values[0].whole;
        return x[0]->contains(index) ? x[0]->at(index) : Number();
      });
  picking<ConcatenateOp>(table, [](ConcatenateOp op, Operands x, Index index) {
    for (; !x[0]->contains(index); x = x.drop_front())
      index[op.getDim()] -= x[0]->type.shape[op.getDim()];
    return x[0]->at(index);
  });
  picking<ReverseOp>(table, [](ReverseOp op, Operands x, Index index) {
    index[op.getDim()] = x[0]->type.shape[op.getDim()] - 1 - index[op.getDim()];
    return x[0]->at(index);
  });
  picking<ReorderOp>(table, [](ReorderOp op, Operands x, Index index) {
    index[op.getDim()] = op.getOrder()[index[op.getDim()]];
    return x[0]->at(index);
  });
  picking<GatherOp>(table, [](GatherOp op, Operands x, const Index &index) {
    Index place = lookUp(op, x[0]->type.shape.rank(), x.drop_front(), index);
    return x[0]->contains(place) ? x[0]->at(place) : Number();
  });
  table.define<PadOp>([](PadOp op, Operands x, Results y) {
    llvm::fill(y[0].values, x[1]->values[0]);
    forEachIndex(x[0]->type.shape, [&](const Index &index) {
      y[0].at(strided(op, index)) = x[0]->at(index);
    });
  });
  table.define<ScatterOp>([](ScatterOp op, Operands x, Results y) {
    Array &result = y[0] = *x[0];
    DType dtype = result.type.dtype;
    forEachIndex(x[1]->type.shape, [&](const Index &index) {
      Index place =
          lookUp(op, result.type.shape.rank(), x.drop_front(2), index);
      if (result.contains(place))
        result.at(place) = fit(
            combine(op.getCombiner(), dtype, result.at(place), x[1]->at(index)),
            dtype);
    });
  });
}

} // namespace weft::ir::reference
