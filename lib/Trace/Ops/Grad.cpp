#include "weft/Trace/Grad.h"

#include "Tracer.h"
#include "weft/Trace/Creation.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;

Tensor stopGradient(const Tensor &x, Site site) {
  return traceOp("stopGradient", x, site,
                 [](Builder &, ArrayRef<Expr> in) {
                   return in[0].apply<ir::StopGradientOp>();
                 })
      .named(x.logicalAxes(), site);
}

static std::string nameOf(const Leaf &leaf) {
  return (leaf.path.empty() ? "" : "'" + leaf.path + "', ") +
         toString(leaf.tensor->type());
}

void detail::watch(const FlatTree &inputs, Site site) {
  for (const Leaf &leaf : inputs.leaves) {
    Tensor &input = *leaf.tensor;
    input = traceOp("grad", input, site,
                    [&](Builder &, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
                      if (!isFloat(input.dtype()))
                        return invalidArgument(
                            "cannot differentiate by ", nameOf(leaf),
                            "\nhelp: pass it in a later argument, or leave it "
                            "out with treeSelect");
                      return in[0].apply<ir::GradInputOp>();
                    })
                .named(input.logicalAxes(), site);
  }
}

/// `operands` holds the outputs and then as many seeds.
static void emitGrad(std::vector<Tensor> operands, const FlatTree &inputs,
                     Site site) {
  if (inputs.leaves.empty())
    return;
  size_t outputs = operands.size() / 2;
  for (const Leaf &leaf : inputs.leaves)
    operands.push_back(*leaf.tensor);
  ir::GradOp op;
  Tensor first = traceOp(
      "grad", operands, site,
      [&](Builder &b, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
        if (Expr(in.back()).getParentBlock() != b.getBlock())
          return invalidArgument("a pullback cannot be called inside a branch, "
                                 "loop or vmap that its vjp is outside of");
        auto storage = llvm::to_vector_of<mlir::Value>(in);
        mlir::ValueRange values = storage, by = values.drop_front(2 * outputs);
        op = ir::GradOp::create(b, by.getTypes(), values.take_front(outputs),
                                values.slice(outputs, outputs), by);
        return b(op.getResult(0));
      });
  for (auto [i, leaf] : llvm::enumerate(inputs.leaves))
    *leaf.tensor = op ? Tracer::current()->wrap(op.getResult(i), site,
                                                leaf.tensor->logicalAxes())
                      : first;
}

void detail::differentiate(const FlatTree &outputs, const FlatTree &inputs,
                           Site site) {
  Tensor loss = outputs.leaves.empty() ? Tensor() : *outputs.leaves[0].tensor;
  if (loss.ok() && (loss.rank() != 0 || !isFloat(loss.dtype())))
    loss = Tensor::invalid("grad: expected the function to return a float "
                           "scalar first, but found " +
                               nameOf(outputs.leaves[0]) +
                               "\nhelp: take its sum or mean, or use vjp",
                           site);
  emitGrad({loss, loss.ok() ? ones({}, loss.dtype(), site) : loss}, inputs,
           site);
}

void detail::pullBack(const FlatTree &outputs, const FlatTree &seeds,
                      const FlatTree &inputs, Site site) {
  std::vector<Tensor> operands(2 * seeds.leaves.size());
  for (auto [i, seed] : llvm::enumerate(seeds.leaves)) {
    const Tensor *output = outputs.find(seed.path, i);
    Tensor &slot = operands[i] = output ? *output : Tensor();
    if (!output ||
        (output->ok() && seed.tensor->ok() &&
         (output->type() != seed.tensor->type() || !isFloat(output->dtype()))))
      slot = Tensor::invalid(
          "vjp: expected the cotangent " + nameOf(seed) +
              " to match a float output, but found " +
              (output ? toString(output->type()) : "none there"),
          site);
    operands[seeds.leaves.size() + i] = *seed.tensor;
  }
  emitGrad(std::move(operands), inputs, site);
}

} // namespace weft
