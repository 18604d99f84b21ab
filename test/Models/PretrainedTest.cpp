// Against what Transformers computed, as record_transformers.py recorded it.

#include "weft/Models/Pretrained.h"
#include "Scratch.h"
#include "Tensors.h"
#include "weft/Models/Generator.h"
#include "weft/Models/Trainer.h"

#include "absl/strings/str_replace.h"

namespace weft::test {
namespace {

using namespace models;

constexpr const char *Recorded = "test/Models/transformers/";

JitOptions square() {
  return must(withStandardAxes(
      {.mesh = {{"fsdp", 2}, {"tensor", 2}}, .uneven = Uneven::Pad}));
}

Weights weightsIn(const Pretrained &model) {
  return must(model.load(must(Network::of(model.design, model.config)).shapes));
}

void expectAsRecorded(const std::string &folder, const std::string &name,
                      double tolerance) {
  SCOPED_TRACE(name);
  NamedTensors facts = must(readSafetensors(Recorded + name + ".safetensors"));
  Pretrained model = must(Pretrained::open(folder));
  model.config.dropout = 0;
  TokenBatch batch{Tensor(facts["inputs"]), Tensor(facts["targets"])};
  Trainer trainer = must(Trainer::create(
      {model.design, model.config, 4, batch.inputs.shape()[1]}, square()));
  Weights weights = weightsIn(model);
  Trainer::StepResult result =
      must(trainer.step(must(trainer.initFrom(weights)), batch));
  for (const auto &[key, found] :
       {std::pair("loss", result.loss), {"norm", result.gradientNorm}}) {
    EXPECT_TRUE(isNear(found, Tensor(facts[key]), tolerance)) << key;
    ::testing::Test::RecordProperty(
        name + "_" + key,
        absl::StrCat(valuesOf(found)[0] / facts[key].toVector<double>()[0] -
                     1));
  }
  if (model.design == Design::T5)
    return;
  Tokens prompt = facts["prompt"].toVector<int32_t>(),
         greedy = facts["greedy"].toVector<int32_t>();
  Generator generator = must(
      Generator::create(model.design, model.config,
                        std::ssize(prompt) + std::ssize(greedy), square()));
  EXPECT_THAT(must(generator.generate(weights, {prompt},
                                      {.maxNewTokens = std::ssize(greedy)})),
              ElementsAre(greedy));
}

constexpr std::array Small = {"gpt2",  "gpt-neo",    "gpt-j",
                              "llama", "llama-tied", "t5"};

TEST(Pretrained, EachDesignMatchesTransformers) {
  for (std::string name : Small)
    expectAsRecorded(Recorded + name, name, 1e-4);
}

TEST(Pretrained, TheRealGpt2AndT5MatchTransformers) {
  const char *models = std::getenv("WEFT_TEST_MODELS");
  if (!models)
    GTEST_SKIP() << "needs a download: run tools/check-pretrained";
  for (std::string name : {"gpt2", "t5-small"})
    expectAsRecorded(absl::StrCat(models, "/", name), "real-" + name, 1e-3);
}

TEST(Pretrained, AnExportHasTheSameSettingsAndWeights) {
  for (std::string name : {"gpt2", "gpt-neo", "llama"}) {
    Scratch folder;
    Pretrained model = must(Pretrained::open(Recorded + name));
    Weights weights = weightsIn(model);
    // All must come from the config, and nothing from the old file.
    model.folder = "";
    ASSERT_EQ(errorOf(model.save(folder.path, weights)), "no error");
    expectAsRecorded(folder.path, name, 1e-4);
  }
}

TEST(Pretrained, AStoredHeadMustEqualTheTableThatItIsTiedTo) {
  Scratch folder;
  Pretrained model = must(Pretrained::open(std::string(Recorded) + "gpt2"));
  NamedTensors file =
      must(readSafetensors(model.folder + "/model.safetensors"));
  model.folder = folder.path;
  HostTensor &head = file["lm_head.weight"] = file.at("transformer.wte.weight");
  for (const char *verdict : {"no error", "to which the model ties it"}) {
    ASSERT_TRUE(writeSafetensors(folder / "model.safetensors", file).ok());
    EXPECT_THAT(errorOf(model.load(
                    must(Network::of(model.design, model.config)).shapes)),
                HasSubstr(verdict));
    head.values<float>()[5] += 1;
  }
}

TEST(Pretrained, T5sFirstSentinelIsItsTokenizers) {
  Trainer trainer = must(Trainer::create(must(preset("t5-small")), {}));
  EXPECT_EQ(
      valuesOf(
          must(trainer.batchAt(Corpus::synthetic(1 << 16, 99), 0)).targets)[0],
      32099);
}

TEST(Pretrained, ASettingThatWeftLacksIsRefused) {
  Scratch folder;
  for (const auto &[type, setting] :
       std::vector<std::pair<std::string, std::string>>{
           {"gpt2", R"("tie_word_embeddings": false)"},
           {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)"},
           {"gpt2", R"("activation_function": "relu")"},
           {"gpt2", R"("attn_pdrop": 0.3)"},
           {"gpt2", R"("n_head": 0)"},
           {"gpt2", R"("n_layer": "twelve")"},
           {"gpt_neo", R"("attention_types": [[["global"], 24]])"},
           {"gptj", R"("quantization_config": {"bits": 4})"},
           {"llama", R"("attention_bias": true)"},
           {"llama", R"("rope_scaling": 3)"},
           {"t5", R"("feed_forward_proj": "gated-gelu")"},
           {"t5", R"("num_decoder_layers": 2)"}}) {
    put(folder / "config.json",
        absl::StrCat(R"({"model_type": ")", type, "\", ", setting, "}"));
    EXPECT_THAT(errorOf(Pretrained::open(folder.path)),
                HasSubstr("Weft needs '" +
                          setting.substr(1, setting.find('"', 1) - 1)));
  }
  put(folder / "config.json",
      R"({"model_type": "llama", "rope_scaling": {"type": "yarn"}})");
  EXPECT_THAT(errorOf(Pretrained::open(folder.path)),
              HasSubstr("linear or llama3, but it is \"yarn\""));
  put(folder / "config.json", R"({"model_type": "bert"})");
  EXPECT_THAT(errorOf(Pretrained::open(folder.path)), HasSubstr("llama or t5"));

  std::mt19937 random(0);
  for (std::string name : Small)
    for (int i = 0; i < cases(100); ++i) {
      put(folder / "config.json",
          mutate(must(readFile(Recorded + name + "/config.json")), random));
      absl::StatusOr model = Pretrained::open(folder.path);
      ASSERT_THAT(errorOf(model),
                  HasSubstr(model.ok() ? "no error" : "config.json"));
    }
}

} // namespace
} // namespace weft::test
