#include "Tracer.h"
#include "weft/Trace/Contractions.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Layout.h"
#include "weft/Trace/Reductions.h"

#include <cmath>

namespace weft {

using namespace detail;

static Tensor attendWithScores(const Tensor &q, const Tensor &k,
                               const Tensor &v, double scale,
                               const AttentionOptions &options) {
  const Shape &size = q.shape();
  int64_t keys = k.shape()[1], keyHeads = k.shape()[2],
          group = size[2] / keyHeads;
  Shape full = {size[0], size[2], size[1], keys};
  Tensor grouped = reshape(q, {size[0], size[1], keyHeads, group, size[3]});
  Tensor scores = reshape(einsum("bqhgd,bkhd->bhgqk", {grouped, k},
                                 accumulatorOf(q.dtype())),
                          full) *
                  scale;
  if (!options.bias.empty())
    scores += broadcastTo(options.bias, full);

  Tensor visible = options.mask.empty() ? ones(full, DType::Bool)
                                        : broadcastTo(options.mask, full);
  if (options.causal)
    visible = where(visible, iota(full, 3) <= iota(full, 2), false);
  // A row that sees nothing keeps its scores, so that no NaN arises in it.
  Tensor hidden = where(any(visible, -1, KeepDims::Yes),
                        -std::numeric_limits<double>::infinity(), 0.0);
  Tensor weights = where(visible, softmax(where(visible, scores, hidden)), 0)
                       .astype(q.dtype());
  weights = reshape(weights, {size[0], keyHeads, group, size[1], keys});
  return reshape(einsum("bhgqk,bkhd->bqhgd", {weights, v}), size);
}

Tensor attention(const Tensor &q, const Tensor &k, const Tensor &v,
                 const AttentionOptions &options, Site site) {
  AttributeTo caller(site);
  double scale = options.scale.value_or(1 / std::sqrt(double(q.shape()[-1])));
  Tensor fused =
      traceOp("attention", {q, k, v}, site,
              [&](Builder &b, llvm::ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
                WEFT_ASSIGN_OR_RETURN(TensorType lse,
                                      ir::inferAttention(q.type(), k.type()));
                if (k.type() != v.type() || !isFloat(k.dtype()))
                  return invalidArgument(
                      "expected k and v to be floats of one type, but found ",
                      toString(k.type()), " and ", toString(v.type()));
                return b.make<ir::AttentionOp>(
                    in[0].getType(), b.typeFor(lse.dtype, lse.shape), in[0],
                    in[1], in[2], llvm::APFloat(scale), options.causal);
              });
  if (!fused.ok() || (options.mask.empty() && options.bias.empty()))
    return fused;
  return attendWithScores(q, k, v, scale, options);
}

} // namespace weft
