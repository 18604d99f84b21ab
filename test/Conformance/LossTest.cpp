// A loss that runs in chunks of tokens, or on padded logits, gives what the
// interpreter does.

#include "Tensors.h"

namespace weft::test {
namespace {

/// Hidden values, a table, a bias, and labels of which some are negative.
Tensors inputsFor(int64_t batch, int64_t length, int64_t width,
                  int64_t classes) {
  std::mt19937 random(0);
  return {
      randomTensor(random, {DType::F32, {batch, length, width}}),
      randomTensor(random, {DType::F32, {classes, width}}),
      randomTensor(random, {DType::F32, {classes}}),
      randomTensor(random, {DType::I32, {batch, length}}, -3, double(classes))};
}

using Loss = std::function<Tensor(const Tensor &logits, const Tensor &labels)>;

Tensor maskedMean(const Tensor &logits, const Tensor &labels) {
  Tensor losses = nn::crossEntropy(logits, labels) +
                  where(labels >= 0, 0.01 * nn::zLoss(logits), 0);
  return sum(losses) / sum(labels >= 0);
}

/// The table is the head and an embedding at once.
Tensor logitsOf(const Tensors &in, const Tensor &labels, DType dtype) {
  Tensor x = tanh(in[0] + take(in[1], floorDivide(labels, 2), 0)).astype(dtype);
  endStage();
  return (einsum("bte,ve->btv", {x, in[1].astype(dtype)}, DType::F32) + in[2])
      .astype(dtype)
      .astype(DType::F32);
}

Function stepOf(const Loss &loss, DType dtype = DType::F32) {
  return [=](const Tensors &given) {
    auto [value, all] = valueAndGrad([&](const Tensors &in) {
      return loss(logitsOf(in, given[3], dtype), given[3]);
    })(Tensors(given.begin(), given.begin() + 3));
    all.push_back(value);
    return all;
  };
}

std::vector<MatmulStep> matmulsOf(const Executable &executable) {
  std::vector<MatmulStep> found;
  for (const Step &step : executable.steps)
    if (const auto *matmul = std::get_if<MatmulStep>(&step.work))
      found.push_back(*matmul);
  return found;
}

/// Each device must have 12 tokens at a time, which run in chunks of 5, 5
/// and 2.
void expectThreeChunks(const Function &fn, const Tensors &inputs,
                       JitOptions options = {}) {
  options.warnings = Warnings::AreErrors;
  options.lossChunkTokens = 5;
  std::vector<int64_t> rows;
  for (const MatmulStep &matmul :
       matmulsOf(must(jit(fn, onTarget(options)).compile(inputs)).executable()))
    if (matmul.k == inputs[0].shape()[-1])
      rows.push_back(matmul.m);
  EXPECT_THAT(rows, ElementsAre(5, 5, 2));
  expectMatchesReference(fn, inputs, 1e-5, options);
}

TEST(ChunkedLoss, CutsAcrossExamplesOrWithinOne) {
  expectThreeChunks(stepOf(maskedMean), inputsFor(3, 4, 8, 20));
  expectThreeChunks(stepOf(maskedMean), inputsFor(1, 12, 8, 20));
}

TEST(ChunkedLoss, NeedsNoGradient) {
  expectThreeChunks(
      [](const Tensors &in) {
        Tensor logits = logitsOf(in, in[3], DType::F32);
        return Tensors{maskedMean(logits, in[3]), argmax(logits, -1)};
      },
      inputsFor(3, 4, 8, 20));
}

TEST(ChunkedLoss, MayLookTheLabelsUp) {
  expectThreeChunks(stepOf([](const Tensor &logits, const Tensor &labels) {
                      return -mean(takeAlong(logSoftmax(logits, -1),
                                             expandDims(labels, -1), -1));
                    }),
                    inputsFor(3, 4, 8, 20));
}

TEST(ChunkedLoss, WorksOnASplitVocabulary) {
  expectThreeChunks(stepOf(maskedMean), inputsFor(6, 4, 8, 21),
                    {.mesh = {{"fsdp", 2}, {"tensor", 2}},
                     .shardings = {{"arg0.1", {"tensor", "fsdp"}}},
                     .batch = {{"arg0.0", "arg0.3"}, "fsdp"},
                     .uneven = Uneven::Pad});
}

TEST(ChunkedLoss, WorksInMicrobatchesAndStages) {
  for (int stages : {1, 2})
    expectThreeChunks(stepOf(maskedMean), inputsFor(9, 4, 8, 20),
                      {.mesh = {{"stage", stages}},
                       .batch = {{"arg0.0", "arg0.3"}, {}, 3},
                       .pipeline = {.schedule = PipelineSchedule::GPipe}});
}

TEST(ChunkedLoss, SaysWhenItCannot) {
  auto refusal = [](const Function &fn, int64_t tokens) {
    return errorOf(
        jit(fn, {.warnings = Warnings::AreErrors, .lossChunkTokens = tokens})
            .compile(inputsFor(3, 4, 8, 20)));
  };
  Function root = stepOf([](const Tensor &logits, const Tensor &labels) {
    return sqrt(maskedMean(logits, labels));
  });
  EXPECT_THAT(refusal(root, 5),
              AllOf(HasSubstr("cannot run the loss in chunks of 5 tokens"),
                    HasSubstr("needs every token")));
  EXPECT_EQ(refusal(root, 12), "no error");
  EXPECT_THAT(refusal(root, -1), HasSubstr("at least 0, but found -1"));
  EXPECT_THAT(refusal(stepOf([](const Tensor &hidden, const Tensor &) {
                        return sum(nn::silu(hidden));
                      }),
                      5),
              HasSubstr("no softmax of a matmul"));
}

/// What a GPU would run for 16,384 tokens.
Plan largePlan(int64_t classes) {
  Tensors inputs;
  for (const TensorType &type : {TensorType{DType::F32, {16, 1024, 64}},
                                 {DType::F32, {classes, 64}},
                                 {DType::F32, {classes}},
                                 {DType::I32, {16, 1024}}})
    inputs.push_back(Tensor::abstract(type));
  return must(jit(stepOf(maskedMean, DType::BF16), {})
                  .plan(must(Topology::find("h100-1")), inputs));
}

TEST(ChunkedLoss, CutsLargeLogitsByDefault) {
  for (int64_t classes : {50304, 50257}) {
    Plan plan = largePlan(classes);
    std::vector<MatmulStep> matmuls = matmulsOf(*plan.executable);
    ASSERT_EQ(matmuls.size(), 6);
    EXPECT_EQ(matmuls[0].m, 8192);
    EXPECT_EQ(matmuls[0].n, 50304);
  }
}

TEST(PaddedLoss, GivesTheSameValues) {
  Function step = stepOf(maskedMean, DType::BF16);
  Tensors inputs = inputsFor(2, 16, 21, 67);
  JitOptions options = onTarget();
  bool isGpu = options.context.options().target != Target::Cpu;
  MatmulStep first =
      matmulsOf(must(jit(step, options).compile(inputs)).executable())[0];
  EXPECT_EQ(first.n, isGpu ? 72 : 67);
  EXPECT_EQ(first.k, isGpu ? 24 : 21);
  expectMatchesReference(step, inputs, 1e-2);
}

} // namespace
} // namespace weft::test
