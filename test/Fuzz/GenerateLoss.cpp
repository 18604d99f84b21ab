// Random losses over the product of a head, for chunked logits and padded
// matmuls. Their softmax is rounded to 0 or 1, which keeps every number whole.

#include "Generator.h"

namespace weft::test {

static Tensor lossOf(Generator &draw, const Tensors &in, const Tensor &labels) {
  auto maybeConstrain = [&](const Tensor &x) {
    return draw.below(6) ? x : constrain(x, draw.spec(x.rank()));
  };
  Tensor x =
      Generator::tame(in[0] + max(stopGradient(in[2]))).astype(draw.dtype);
  if (draw.below(4) != 0)
    endStage();
  Tensor w = in[1].astype(draw.dtype);
  Tensor logits = draw.below(2) ? einsum("bte,ve->btv", {x, w}, DType::F32)
                                : matmul(x, transpose(w, {1, 0}), DType::F32);
  if (draw.below(2))
    logits += in[2];
  if (draw.below(2))
    logits = logits.astype(draw.dtype).astype(DType::F32);
  logits = maybeConstrain(logits);
  int64_t classes = logits.shape()[-1];
  Tensor targets = labels;
  if (draw.below(4) == 0) {
    logits = reshape(logits, {-1, classes});
    targets = reshape(labels, {-1});
  }

  Tensor best =
      stopGradient(round(exp(logits - max(logits, -1, KeepDims::Yes))));
  Tensor at = expandDims(targets, -1);
  Tensor picked = draw.below(2) ? takeAlong(logits, at, -1)
                                : where(at == arange(classes), logits, 0);
  Tensor losses = sum(best * logits, -1) - sum(picked, -1);
  switch (draw.below(6)) {
  case 0:
    // Padding would show in the sum and the least.
    losses += sum(logits + 1, -1) + stopGradient(min(abs(logits), -1));
    break;
  case 1:
    losses *= sum(best, -1) % 3;
    break;
  case 2:
    // The gradient waits for a whole example, or for all of them.
    losses *= stopGradient(sum(losses, -1, KeepDims::Yes) % 3);
    break;
  default:
    break;
  }
  if (draw.below(2))
    losses = where(targets < 0, 0, losses) * (sum(labels >= 0) % 2 + 1);
  Tensor loss = sum(maybeConstrain(losses));
  // As with a tied embedding, the head's gradient gets a scatter.
  return draw.below(3) ? loss : loss + sum(take(in[1], labels, 0));
}

RandomCase RandomCase::withLoss(int seed) {
  Generator draw(seed);
  draw.dtype = draw.below(4) ? DType::BF16 : DType::F32;
  int64_t batch = 1 + draw.below(6), length = 2 + draw.below(40),
          width = 9 + draw.below(32), classes = 9 + draw.below(190);
  RandomCase test;
  std::vector<Mesh::Dimension> axes = draw.mesh.axes();
  if (draw.below(5) == 0)
    axes.emplace_back("stage", 2);
  test.options = {.mesh = Mesh(axes),
                  .batch = {{"arg0.0", "arg0.3"},
                            draw.spec(2).dims[0],
                            draw.below(3) ? 1 : 1 + draw.below(3)},
                  .pipeline = {.schedule = PipelineSchedule(draw.below(2))},
                  .uneven = Uneven::Pad,
                  // Some of these losses cannot be cut.
                  .warnings = Warnings::Ignore};
  if (draw.below(4) != 0)
    test.options.lossChunkTokens =
        1 + batch * length / (2 + draw.below(2 + draw.mesh.deviceCount()));
  if (draw.below(2))
    test.options.shardings.emplace_back("arg0.1", draw.spec(2));
  for (const Shape &shape :
       {Shape{batch, length, width}, {classes, width}, {classes}})
    test.inputs.push_back(
        randomTensor(draw.random, {DType::I32, shape}, -2, 3));
  test.inputs.push_back(randomTensor(draw.random, {DType::I32, {batch, length}},
                                     -1, double(classes)));

  test.fn = [draw, trains = draw.below(5) != 0](const Tensors &given) {
    Generator copy = draw;
    Tensors floats =
        treeMap([](const Tensor &x) { return x.astype(DType::F32); },
                Tensors(given.begin(), given.begin() + 3));
    auto loss = [&](const Tensors &in) { return lossOf(copy, in, given[3]); };
    if (!trains)
      return Tensors{loss(floats)};
    auto [value, all] = valueAndGrad(loss)(floats);
    all.push_back(value);
    return all;
  };
  if (test.refusesMicrobatches())
    test.options.batch.microbatches = 1;
  return test;
}

} // namespace weft::test
