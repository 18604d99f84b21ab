#include "Tracer.h"
#include "weft/Dialect/Products.h"
#include "weft/Trace/Contractions.h"

namespace weft {

using namespace detail;

static absl::Status checkShapes(const Tensor &x, const Tensor &weights,
                                const Tensor &sizes) {
  const Shape &rows = x.shape(), &matrices = weights.shape();
  bool hasShards = matrices.rank() == 4;
  if ((hasShards || matrices.rank() == 3) &&
      rows.rank() >= matrices.rank() - 1 && rows[-1] == matrices[-2] &&
      (!hasShards || rows[-3] == matrices[0]) && isInteger(sizes.dtype()) &&
      sizes.shape() == ir::splice(rows, rows.rank() - 2, 2, matrices[-3]))
    return absl::OkStatus();
  return invalidArgument("expected x [..., rows, in], weights [groups, in, "
                         "out] and integer sizes [..., groups], but found ",
                         toString(x.type()), ", ", toString(weights.type()),
                         " and ", toString(sizes.type()));
}

Tensor raggedDot(const Tensor &x, const Tensor &weights, const Tensor &sizes,
                 const RaggedDotOptions &options, Site site) {
  return traceOp(
      "raggedDot", {x, weights, sizes}, site,
      [&](Builder &b, llvm::ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
        WEFT_RETURN_IF_ERROR(checkShapes(x, weights, sizes));
        WEFT_ASSIGN_OR_RETURN(auto operands, promoteAll(b, in.take_front(2)));
        // The op always has a dimension of shards.
        auto sharded = [&](Expr value, int64_t after) {
          Shape shape = value.shape();
          return weights.rank() == 4 ? value
                                     : value.reshape(ir::splice(
                                           shape, shape.rank() - after, 0, 1));
        };
        Expr counts = sharded(in[2], 1).to(DType::I32);
        counts = counts.apply<ir::MaxOp>(counts.filled(0));
        WEFT_ASSIGN_OR_RETURN(Expr ends,
                              ir::buildLibraryOp(b, "weft.prefix_sum", counts));
        Expr rows = sharded(operands[0], 2), matrices = sharded(operands[1], 3);
        WEFT_ASSIGN_OR_RETURN(Expr sums,
                              ir::buildRaggedDot(b, ProductForm::Outputs, rows,
                                                 matrices, ends - counts, ends,
                                                 options.balancedRows));
        return sums.reshape(x.shape().with(x.rank() - 1, weights.shape()[-1]))
            .to(options.dtype.value_or(rows.dtype()));
      });
}

} // namespace weft
