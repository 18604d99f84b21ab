#include "weft/Trace/Indexing.h"

#include "Tracer.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;
using Result = absl::StatusOr<Expr>;

namespace {

/// The checked arguments of a gather or scatter.
struct Lookup {
  llvm::SmallVector<mlir::Value> indices;
  ir::Dims dims, batch;
  /// The shape of the gathered or scattered values.
  Shape shape;

  static absl::StatusOr<Lookup> of(Expr x, ArrayRef<Expr> indices,
                                   ArrayRef<int64_t> dims,
                                   ArrayRef<int64_t> batch = {}) {
    Lookup lookup{.batch = ir::Dims(batch)};
    WEFT_ASSIGN_OR_RETURN(lookup.dims, normalizeDims(dims, x.shape().rank()));
    WEFT_ASSIGN_OR_RETURN(Shape positions, broadcastShapes(indices));
    for (Expr index : indices) {
      if (!isInteger(index.dtype()))
        return invalidArgument("expected integer indices, but found ",
                               toString(ir::typeOf(index)));
      bool narrow = index.dtype() == DType::I32 || byteWidth(index.dtype()) < 4;
      WEFT_ASSIGN_OR_RETURN(
          lookup.indices.emplace_back(),
          broadcastValue(index.to(narrow ? DType::I32 : DType::I64),
                         positions));
    }
    WEFT_ASSIGN_OR_RETURN(
        lookup.shape,
        ir::inferGather(x.shape(), lookup.indices, lookup.dims, batch));
    WEFT_RETURN_IF_ERROR(lookup.shape.validate());
    return lookup;
  }

  Expr gather(Builder &b, Expr x) const {
    return b.make<ir::GatherOp>(b.typeFor(x.dtype(), shape), x, indices, dims,
                                batch);
  }
};

} // namespace

static std::vector<Tensor> prepend(std::vector<Tensor> first,
                                   const std::vector<Tensor> &rest) {
  llvm::append_range(first, rest);
  return first;
}

/// The order that moves `count` dimensions from `from` to `to`, out of `rank`.
static ir::Dims moving(int64_t rank, int64_t from, int64_t count, int64_t to) {
  auto moved = llvm::to_vector(llvm::seq(from, from + count));
  ir::Dims order = ir::otherDims(rank, moved);
  order.insert(order.begin() + to, moved.begin(), moved.end());
  return order;
}

Tensor gather(const Tensor &x, const std::vector<Tensor> &indices,
              const std::vector<int64_t> &dims, Site site) {
  return traceOp("gather", prepend({x}, indices), site,
                 [&](Builder &b, ArrayRef<Expr> in) -> Result {
                   WEFT_ASSIGN_OR_RETURN(
                       Lookup lookup, Lookup::of(in[0], in.drop_front(), dims));
                   return lookup.gather(b, in[0]);
                 });
}

Tensor scatter(const Tensor &x, const std::vector<Tensor> &indices,
               const std::vector<int64_t> &dims, const Tensor &updates,
               Combiner combiner, Site site) {
  return traceOp(
      "scatter", prepend({x, updates}, indices), site,
      [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(Lookup lookup,
                              Lookup::of(in[0], in.drop_front(2), dims));
        WEFT_ASSIGN_OR_RETURN(auto promoted, promoteAll(b, in.take_front(2)));
        DType dtype = promoted[0].dtype();
        if (dtype != x.dtype())
          return invalidArgument("cannot write ", toString(updates.dtype()),
                                 " updates into ", toString(x.type()),
                                 "\nhelp: cast one with astype");
        bool isArithmetic =
            combiner == Combiner::Sum || combiner == Combiner::Product;
        if (isArithmetic && dtype == DType::Bool)
          return invalidArgument("cannot take the ", toString(combiner), " of ",
                                 toString(dtype), " updates");
        WEFT_ASSIGN_OR_RETURN(Expr values,
                              broadcastValue(promoted[1], lookup.shape));
        // A 16-bit sum would round after every update.
        DType working = isArithmetic ? accumulatorOf(dtype) : dtype;
        Expr operand = in[0].to(working);
        return b
            .make<ir::ScatterOp>(combiner, operand, values.to(working),
                                 lookup.indices, lookup.dims, lookup.batch)
            .to(dtype);
      });
}

Tensor take(const Tensor &x, const Tensor &indices, int64_t dim, Site site) {
  return traceOp(
      "take", {x, indices}, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(Lookup lookup, Lookup::of(in[0], in[1], dim));
        return lookup.gather(b, in[0]).transpose(
            moving(lookup.shape.rank(), 0, indices.rank(), lookup.dims[0]));
      });
}

Tensor takeAlong(const Tensor &x, const Tensor &indices, int64_t dim,
                 Site site) {
  return traceOp(
      "takeAlong", {x, indices}, site,
      [&](Builder &b, ArrayRef<Expr> in) -> Result {
        int64_t rank = x.rank();
        WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, rank));
        if (indices.shape().with(dim, 0) != x.shape().with(dim, 0))
          return invalidArgument("expected ", toString(x.type()),
                                 " and its indices ", toString(indices.type()),
                                 " to differ only in dimension ", dim);
        WEFT_ASSIGN_OR_RETURN(
            Lookup lookup,
            Lookup::of(in[0], in[1].transpose(moving(rank, dim, 1, rank - 1)),
                       dim, ir::otherDims(rank, dim)));
        return lookup.gather(b, in[0]).transpose(
            moving(rank, rank - 1, 1, dim));
      });
}

/// Normalizes `dim`, and returns the clamped start as an i32.
static Result startOf(Expr x, int64_t &dim, Expr start, int64_t size) {
  WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.shape().rank()));
  if (start.shape().rank() != 0 || !isInteger(start.dtype()))
    return invalidArgument(
        "expected the start to be an integer scalar, but found ",
        toString(ir::typeOf(start)));
  if (size < 0 || size > x.shape()[dim] || x.shape()[dim] > INT32_MAX)
    return invalidArgument("cannot fit ", size, " elements in dimension ", dim,
                           " of ", toString(ir::typeOf(x)));
  Expr wide = start.to(DType::F64);
  return wide.apply<ir::MaxOp>(wide.filled(0))
      .apply<ir::MinOp>(wide.filled(double(x.shape()[dim] - size)))
      .to(DType::I32);
}

Tensor dynamicSlice(const Tensor &x, int64_t dim, const Tensor &start,
                    int64_t size, Site site) {
  return traceOp(
      "dynamicSlice", {x, start}, site,
      [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(Expr first, startOf(in[0], dim, in[1], size));
        return b.make<ir::DynamicSliceOp>(
            b.typeFor(x.dtype(), x.shape().with(dim, size)), in[0], first, dim);
      });
}

Tensor dynamicUpdate(const Tensor &x, int64_t dim, const Tensor &start,
                     const Tensor &update, Site site) {
  return traceOp(
      "dynamicUpdate", {x, start, update}, site,
      [&](Builder &b, ArrayRef<Expr> in) -> Result {
        WEFT_ASSIGN_OR_RETURN(Expr first,
                              startOf(in[0], dim, in[1], update.shape()[dim]));
        if (update.type() !=
            TensorType{x.dtype(), x.shape().with(dim, update.shape()[dim])})
          return invalidArgument("expected ", toString(x.type()),
                                 " and its update ", toString(update.type()),
                                 " to differ only in dimension ", dim);
        auto inPlace = [&](Expr value) {
          return b.make<ir::DynamicSliceOp>(b.typeFor(value.dtype(), x.shape()),
                                            value, -first, dim);
        };
        return inPlace(b.constant({DType::Bool, update.shape()}, 1))
            .select(inPlace(in[2]), in[0]);
      });
}

Tensor flip(const Tensor &x, int64_t dim, Site site) {
  return traceOp("flip", x, site, [&](Builder &b, ArrayRef<Expr> in) -> Result {
    WEFT_ASSIGN_OR_RETURN(dim, normalizeDim(dim, x.rank()));
    return b.make<ir::ReverseOp>(in[0].getType(), in[0], dim);
  });
}

} // namespace weft
