// Random layers of a transformer, for merged dots and for epilogues. Their
// sizes are mostly multiples of 8, which column ranges and pairs need.

#include "Generator.h"

namespace weft::test {
namespace {

constexpr int64_t Weights = 4;

/// The inputs are x, then each weight and its bias, and then the accumulator of
/// the first weight's gradient.
class Layer {
public:
  Layer(Generator draw, const Tensors &in) : draw(std::move(draw)), in(in) {}

  Tensor output() {
    Tensor x = narrow(in[0]), y = project(hidden(x), Weights - 1);
    if (draw.below(2))
      y += x.astype(DType::F32);
    if (draw.below(3) == 0)
      y *= max(stopGradient(in[0]), -1, KeepDims::Yes);
    return narrow(y).astype(DType::F32);
  }

private:
  /// Whole numbers round alike on every mesh, as long as f32 holds their sums.
  Tensor narrow(const Tensor &x) {
    Tensor y = Generator::tame(x).astype(draw.dtype);
    return draw.below(12) ? y : constrain(y, draw.spec(y.rank()));
  }

  Tensor project(const Tensor &x, int64_t number) {
    Tensor w = in[1 + 2 * number].astype(draw.dtype);
    Tensor y = number == Weights - 1 ? einsum("bth,eh->bte", {x, w}, DType::F32)
                                     : matmul(x, w, DType::F32);
    return hasBiases ? y + in[2 + 2 * number] : y;
  }

  /// As a rotary embedding does, it mixes the halves of each head.
  Tensor rotate(const Tensor &x) {
    int64_t width = x.shape()[-1],
            half = width % 32 == 0 && draw.below(2) ? 16 : 8;
    if (width % (2 * half) != 0)
      return x;
    Tensor heads = reshape(x, {x.shape()[0], x.shape()[1], -1, 2 * half});
    Tensor turns = (reshape(arange(x.shape()[1]), {-1, 1, 1}) + arange(half))
                       .astype(x.dtype());
    Tensor a = slice(heads, -1, 0, half), b = slice(heads, -1, half, 2 * half),
           cosine = turns % 3 - 1, sine = turns % 2;
    return reshape(
        concatenate({a * cosine - b * sine, b * cosine + a * sine}, -1),
        x.shape());
  }

  /// As an LSTM's cell does, each quarter of the result reads up to four.
  Tensor mixQuarters(const Tensor &x) {
    if (x.shape()[-1] % 4 != 0)
      return x;
    Tensors quarters = split(x, 4, -1), mixed;
    for (int i = 0; i < 4; ++i) {
      Tensor part = quarters[draw.below(4)];
      for (int64_t more = draw.below(4); more > 0; --more)
        part = more % 2 ? part + quarters[draw.below(4)]
                        : part * quarters[draw.below(4)];
      mixed.push_back(part);
    }
    return concatenate(mixed, -1);
  }

  Tensor hidden(const Tensor &x) {
    auto rounded = [&](int64_t number) {
      return project(x, number).astype(draw.dtype);
    };
    auto tamed = [](const Tensor &y) {
      return Generator::tame(y.astype(DType::F32));
    };
    Tensor a = tamed(rounded(0));
    switch (draw.below(6)) {
    case 0:
      return narrow(maximum(a, 0) * a);
    case 1:
      return narrow(where(a > 0, a, -1) * tamed(rounded(1)));
    case 2: {
      Tensor b = tamed(rounded(1)), c = tamed(rounded(2));
      // Like attention, a barrier reads all three from memory.
      Tensors kept = optimizationBarrier(
          Tensors{narrow(rotate(a)), narrow(rotate(b)), narrow(c)});
      return narrow(kept[0] * kept[1] + kept[2]);
    }
    case 3:
      return narrow(project(narrow(in[0] * 2), 1) + project(narrow(-in[0]), 2) +
                    a);
    case 4:
      return narrow(mixQuarters(a));
    default:
      int64_t half = a.shape()[-1] / 2;
      return narrow(
          concatenate({slice(a, -1, 0, half) * slice(a, -1, half, 2 * half),
                       slice(a, -1, half, a.shape()[-1])},
                      -1));
    }
  }

  Generator draw;
  const Tensors &in;
  bool hasBiases = draw.below(3) != 0;
};

} // namespace

RandomCase RandomCase::withLayers(int seed) {
  Generator draw(seed);
  draw.dtype = draw.below(4) ? DType::BF16 : DType::F32;
  auto size = [&] {
    return draw.below(8) ? 16 * (1 + draw.below(4)) : 3 + draw.below(40);
  };
  int64_t batch = 1 + draw.below(4), length = 1 + draw.below(12),
          width = size(), hidden = size();
  RandomCase test;
  test.options = {.mesh = draw.mesh,
                  .batch = {{"arg0.0"},
                            draw.spec(3).dims[0],
                            draw.below(3) ? 1 : 1 + draw.below(3)},
                  .uneven = Uneven::Pad,
                  .precision = {.roundActivations = draw.below(2) == 0},
                  .warnings = Warnings::Ignore};
  if (draw.below(3) == 0 &&
      onTarget().context.options().target == Target::Cuda) {
    static const Context library(
        {.target = Target::Cuda, .cuda = {.matmul = MatmulChoice::CublasLt}});
    test.options.context = library;
  }
  std::vector<Shape> shapes = {{batch, length, width}};
  PartitionSpec spec = draw.spec(2);
  for (int64_t i = 0; i < Weights; ++i) {
    if (draw.below(3) == 0)
      test.options.shardings.emplace_back(absl::StrCat("arg0.", shapes.size()),
                                          spec);
    shapes.push_back({width, hidden});
    shapes.push_back({i == Weights - 1 ? width : hidden});
  }
  shapes.push_back({width, hidden});
  for (const Shape &shape : shapes)
    test.inputs.push_back(
        randomTensor(draw.random, {DType::I32, shape}, -1, 2));

  test.fn = [draw, trains = draw.below(4) != 0](const Tensors &given) {
    Tensors floats =
        treeMap([](const Tensor &x) { return x.astype(DType::F32); }, given);
    auto layer = [&](const Tensors &in) { return Layer(draw, in).output(); };
    if (!trains)
      return Tensors{layer(floats)};
    auto [value, all] = valueAndGrad([&](const Tensors &in) {
      Tensor y = layer(in);
      return sum(y * stopGradient(y));
    })(floats);
    all.back() = floats.back() + all[1];
    for (int i : {1, 3})
      all.push_back(sum(square(all[i] % 7)));
    all.push_back(value);
    return all;
  };
  if (test.refusesMicrobatches())
    test.options.batch.microbatches = 1;
  return test;
}

} // namespace weft::test
