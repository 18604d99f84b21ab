// The kernels that a GPU gets for groups of fusions, rows and transposes.

#include "Simulated.h"

namespace weft::test {
namespace {

Executable executableOf(const Function &fn, const Tensors &inputs) {
  return must(jit(fn, {.context = gpus()}).compile(inputs)).executable();
}

/// Runs on a GPU, and returns what the simulator has counted.
gpusim::Counts expectMatchesInterpreter(const Function &fn,
                                        const Tensors &inputs,
                                        double tolerance) {
  Tensors expected = must(jit(fn, {.engine = Engine::Reference})(inputs));
  simulation().counts = {};
  Tensors actual = must(jit(fn, {.context = gpus()})(inputs));
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(isNear(actual[i], expected[i], tolerance)) << "result " << i;
  return simulation().counts;
}

/// Weights and their gradients, in turn.
Tensors weightsOf(int layers) {
  std::mt19937 random(1);
  Tensors all;
  for (int i = 0; i < 2 * layers; ++i)
    for (const Shape &shape : {Shape{7}, Shape{90, 100}})
      all.push_back(randomTensor(random, {DType::F32, shape}));
  return all;
}

Tensors clipAndUpdate(const Tensors &in) {
  auto half = std::ssize(in) / 2;
  Tensors weights(in.begin(), in.begin() + half),
      gradients(in.begin() + half, in.end());
  Tensor norm = globalNorm(gradients);
  return treeMap([&](const Tensor &w, const Tensor &g) { return w - g / norm; },
                 weights, gradients);
}

TEST(FusionGroup, UpdatesEveryWeightInAFewLaunches) {
  Tensors inputs = weightsOf(3);
  expectMatchesInterpreter(clipAndUpdate, inputs, 1e-6);
  // Two levels of sums, the norm, and the update.
  EXPECT_LE(executableOf(clipAndUpdate, inputs).steps.size(), 4U);
}

TEST(FusionGroup, MoreMembersTakeNoMoreCode) {
  auto halve = [](const Tensors &in) {
    return treeMap([](const Tensor &x) { return x / 2; }, in);
  };
  auto linesFor = [&](int layers) {
    Executable executable = executableOf(halve, weightsOf(layers));
    EXPECT_EQ(executable.steps.size(), 1U);
    return std::ranges::count(executable.gpu.kernels.at(0).ptx, '\n');
  };
  EXPECT_LE(linesFor(32), linesFor(2));
}

TEST(FusionGroup, KeepsToTheLimitOnParameters) {
  Tensors inputs;
  for (int i = 0; i < 2100; ++i)
    inputs.push_back(Tensor::from({float(i), 1.f}, {2}));
  auto negate = [](const Tensors &in) {
    return treeMap([](const Tensor &x) { return -x; }, in);
  };
  expectMatchesInterpreter(negate, inputs, 0);
  EXPECT_EQ(executableOf(negate, inputs).steps.size(), 2U);
}

/// From x, dy, the residual's gradient, the scale and the bias, to the
/// gradients of x, the scale and the bias.
Tensors normGradient(const Tensors &in) {
  auto norm = [](const Tensors &at) {
    nn::LayerNorm layer;
    layer.scale = at[1];
    layer.bias = at[2];
    return layer(at[0]);
  };
  auto [y, pullback] = vjp(norm, Tensors{in[0], in[3], in[4]});
  Tensors gradients = pullback(in[1]);
  gradients[0] = gradients[0] + in[2];
  return gradients;
}

Tensors normInputs(DType dtype, const Shape &shape) {
  std::mt19937 random(2);
  Tensors inputs;
  for (int i = 0; i < 5; ++i)
    inputs.push_back(
        randomTensor(random, i < 3 ? TensorType{dtype, shape}
                                   : TensorType{DType::F32, {shape[-1]}}));
  return inputs;
}

using RowKernel = WithoutConflicts;

TEST_F(RowKernel, SumsColumnsForTeamsOfEverySize) {
  for (const Shape &shape : {Shape{2, 16, 8}, Shape{3, 7, 50}, Shape{1, 17, 33},
                             Shape{2, 9, 776}, Shape{17, 1, 6400}}) {
    SCOPED_TRACE(shape);
    Tensors inputs = normInputs(DType::F32, shape);
    expectMatchesInterpreter(normGradient, inputs, 1e-5);
    EXPECT_EQ(executableOf(normGradient, inputs).steps.size(), 2U);
  }
}

TEST_F(RowKernel, ANormsGradientTouchesEachActivationOnce) {
  constexpr int64_t Rows = 32, Columns = 256, Sector = 32;
  Tensors inputs = normInputs(DType::BF16, {2, Rows / 2, Columns});
  gpusim::Counts counts = expectMatchesInterpreter(normGradient, inputs, 1e-2);
  // It reads three activations and writes one. Eight f32s take a thread two
  // accesses, which each touch all sectors. The rest is less than one more
  // pass.
  int64_t activation = Rows * Columns * 2 / Sector,
          floats = Columns * 4 / Sector, scales = 2 * Rows * floats,
          partialSums = floats * 2 * 2 * (2 + 1);
  EXPECT_LT(counts.sectors, 5 * activation + scales + partialSums);
  EXPECT_LT(executableOf(normGradient, inputs).stages[0].arenaBytes,
            Rows * Columns * 2);
}

using TileKernel = WithoutConflicts;

Tensors turn(const Tensors &in) { return {-transpose(in[0], {2, 1, 0})}; }

TEST_F(TileKernel, TouchesEachSectorOnce) {
  std::mt19937 random(3);
  for (DType dtype : {DType::BF16, DType::F32, DType::F64}) {
    SCOPED_TRACE(dtype);
    Tensor x = randomTensor(random, {dtype, {64, 3, 96}});
    gpusim::Counts counts = expectMatchesInterpreter(turn, {x}, 0);
    EXPECT_EQ(counts.sectors, 2 * x.type().bytes() / 32);
    EXPECT_EQ(counts.wideAccesses, counts.accesses);
  }
}

TEST_F(TileKernel, TakesRaggedTilesAndOtherOperands) {
  std::mt19937 random(4);
  auto fn = [](const Tensors &in) {
    Tensor a = transpose(in[0], {2, 1, 0}), b = transpose(in[1] > 0, {2, 1, 0});
    Tensor y = reshape(where(b, a, 1), {-1}) * reshape(in[0], {-1});
    return Tensors{y, y + 1};
  };
  for (const Shape &shape : {Shape{33, 1, 18}, Shape{20, 2, 45}}) {
    TensorType type{DType::F32, shape};
    expectMatchesInterpreter(
        fn, {randomTensor(random, type), randomTensor(random, type)}, 1e-6);
  }
}

} // namespace
} // namespace weft::test
