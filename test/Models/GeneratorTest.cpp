#include "weft/Models/Generator.h"
#include "Tensors.h"

namespace weft::test {
namespace {

using namespace models;

struct Toy {
  explicit Toy(Design design, const char *mesh = "")
      : network(must(Network::of(design, {.layers = 2,
                                          .width = 16,
                                          .keyHeads = 2,
                                          .headSize = 8,
                                          .mlp = 16,
                                          .vocabulary = 12,
                                          .context = 16,
                                          .remat = true,
                                          .window = 3}))),
        weights(must(jit([&] {
          return treeMap(
              [](const Tensor &w) { return w.rank() > 1 ? w * 20 : w; },
              network.create(randomKey(3)));
        })())),
        generator(must(Generator::create(
            design, network.config, 16,
            must(withStandardAxes({.mesh = must(Mesh::parse(mesh))}))))) {}

  /// Without a cache, in the reference interpreter.
  std::vector<double> probabilitiesAfter(const Tokens &tokens,
                                         double temperature = 1) const {
    return valuesOf(must(jit(
        [&](const Weights &w, const Tensor &inputs) {
          return softmax(
              slice(network.logits(w, Forward(network.config), {inputs}), 1, -1,
                    inputs.shape()[1]) /
              temperature);
        },
        {.engine = Engine::Reference})(
        weights, Tensor::from(tokens, {1, std::ssize(tokens)}))));
  }

  Network network;
  Weights weights;
  Generator generator;
};

TEST(Generator, TheCacheGivesWhatWholePassesWouldForPromptsOfAnyLength) {
  for (Design design : {Design::Gpt2, Design::GptNeo, Design::GptJ,
                        Design::Llama, Design::MaxText}) {
    Toy toy(design, "data=2,tensor=4");
    std::vector<Tokens> prompts = {{1},
                                   {2, 3, 4, 5, 6, 7, 8, 9, 10},
                                   {11, 0, 5}},
                        results = must(toy.generator.generate(
                            toy.weights, prompts, {.maxNewTokens = 7}));
    for (size_t i = 0; i < prompts.size(); ++i) {
      ASSERT_EQ(results[i].size(), 7U);
      for (int32_t token : results[i]) {
        std::vector all = toy.probabilitiesAfter(prompts[i]);
        EXPECT_EQ(token, std::ranges::max_element(all) - all.begin())
            << int(design) << " " << i;
        prompts[i].push_back(token);
      }
    }
  }
}

TEST(Generator, TemperatureAndTopPShapeTheDraws) {
  constexpr int Draws = 2000;
  Toy toy(Design::Llama, "tensor=2");
  std::vector expected = toy.probabilitiesAfter({4}, 3), sorted = expected;
  std::ranges::sort(sorted, std::greater());
  double mass = sorted[0] + sorted[1] + sorted[2];
  std::vector<Tokens> drawn = must(toy.generator.generate(
      toy.weights, std::vector(Draws, Tokens{4}),
      {.maxNewTokens = 1, .temperature = 3, .topP = mass - 1e-3}));
  for (int32_t token = 0; token < 12; ++token) {
    bool isKept = expected[token] >= sorted[2];
    EXPECT_NEAR(double(std::ranges::count(drawn, Tokens{token})) / Draws,
                isKept ? expected[token] / mass : 0, isKept ? 0.04 : 0);
  }
}

TEST(Generator, StopsAtAStopTokenCompilesOnceAndDrawsTheSameOnAnyMesh) {
  Toy one(Design::Gpt2), split(Design::Gpt2, "fsdp=2,tensor=2");
  GenerateOptions options{.maxNewTokens = 12, .temperature = 5, .seed = 1};
  std::vector<Tokens> prompts = {{1, 2}, {3}},
                      whole = must(one.generator.generate(one.weights, prompts,
                                                          options));
  options.stopTokens = {whole[0][3]};
  std::vector<Tokens> stopped =
      must(split.generator.generate(split.weights, prompts, options));
  for (Tokens &row : whole)
    row.resize(std::min<size_t>(std::ranges::find(row, options.stopTokens[0]) -
                                    row.begin() + 1,
                                row.size()));
  EXPECT_EQ(stopped, whole);
  EXPECT_THAT(must(split.generator.generate(
                  split.weights, {{5, 6, 7}},
                  {.maxNewTokens = 2, .topP = 0.5, .vocabulary = 1})),
              ElementsAre(Tokens{0, 0}));
  EXPECT_EQ(split.generator.compileCount(), 1);

  EXPECT_THAT(
      errorOf(one.generator.generate(one.weights, {{1}}, {.maxNewTokens = 16})),
      HasSubstr("length of 16"));
  EXPECT_THAT(errorOf(one.generator.generate(one.weights, {{12}}, options)),
              HasSubstr("outside the vocabulary"));
  EXPECT_THAT(errorOf(one.generator.generate(one.weights, {{1}}, {.topP = 0})),
              HasSubstr("topP"));
}

} // namespace
} // namespace weft::test
