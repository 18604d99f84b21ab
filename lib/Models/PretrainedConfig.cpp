// Each design lists its settings once, for reading and for writing.

#include "PretrainedConfig.h"

namespace weft::models {

using nlohmann::json;

namespace {

class Settings {
public:
  Settings(json &all, bool isReading) : all(all), isReading(isReading) {}

  /// `usual` is Transformers' value for a setting that is absent.
  template <class T>
  void value(const char *key, T &field, std::type_identity_t<T> usual) {
    if (!isReading)
      return void(all[key] = field);
    const json &given = memberOf(all, key);
    bool fits = std::is_same_v<T, bool> ? given.is_boolean()
                : std::is_integral_v<T>
                    ? countOf(given) > 0 && countOf(given) <= 1 << 24
                    : given.is_number();
    field = fits ? given.get<T>() : usual;
    if (!fits && !given.is_null())
      refuse(key, std::is_same_v<T, bool> ? "true or false"
                  : std::is_integral_v<T> ? "a whole number from 1 to 2^24"
                                          : "a number");
  }
  /// `own` is the design's value for a field that is not set.
  template <class T>
  void value(const char *key, std::optional<T> &field,
             std::type_identity_t<T> usual, std::type_identity_t<T> own) {
    T plain = field.value_or(own);
    value(key, plain, usual);
    field = plain;
  }

  /// Weft has only these choices. The first is what it writes, and what an
  /// absent setting means.
  void only(const char *key, const std::vector<json> &choices) {
    const json &given = memberOf(all, key);
    if (isReading && !given.is_null() &&
        std::ranges::count(choices, given) == 0)
      refuse(key, toText(choices[0]));
    if (!isReading && !choices[0].is_null())
      all[key] = choices[0];
  }

  /// Transformers takes each first name for the second, and prefers it.
  void
  aliases(std::initializer_list<std::pair<const char *, const char *>> pairs) {
    for (auto [alias, key] : pairs) {
      if (json given = memberOf(all, alias); isReading && !given.is_null())
        all[key] = std::move(given);
      all.erase(alias);
    }
  }

  /// Weft has one rate for all.
  void dropout(ModelConfig &config, const std::vector<const char *> &keys,
               double usual) {
    if (replacesDropout)
      return;
    value(keys[0], config.dropout, usual);
    for (double rate = config.dropout; const char *key : keys)
      if (value(key, rate, usual); rate != config.dropout)
        refuse(key, absl::StrCat(config.dropout, ", as ", keys[0], " is"),
               "\n  help: --dropout sets one rate for all");
  }

  /// For a design whose heads share the width equally.
  void plainHeads(ModelConfig &config) {
    if (isReading) {
      config.keyHeads = config.heads;
      config.headSize = config.width / config.heads;
    }
    if (config.keyHeads != config.heads ||
        config.heads * config.headSize != config.width)
      status.Update(invalidArgument("this design needs heads that share the "
                                    "width equally, each with its own keys"));
  }

  void refuse(const char *key, const std::string &expected,
              const char *help = "") {
    status.Update(invalidArgument(
        "Weft needs '", key, "' to be ", expected, ", but it is ",
        toText(memberOf(all, key)).substr(0, 80), help));
  }

  json &all;
  const bool isReading;
  bool replacesDropout = false;
  absl::Status status;
};

void describeGpt(Settings &s, ModelConfig &c, bool isTied) {
  s.value("layer_norm_epsilon", c.normEpsilon, 1e-5, 1e-5);
  s.only("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  s.only("tie_word_embeddings", {isTied});
  s.plainHeads(c);
  c.biases = true;
}

void readGptAliases(Settings &s) {
  s.aliases({{"hidden_size", "n_embd"},
             {"max_position_embeddings", "n_positions"},
             {"num_attention_heads", "n_head"},
             {"num_hidden_layers", "n_layer"}});
}

void describeGpt2(Settings &s, ModelConfig &c) {
  readGptAliases(s);
  s.value("n_layer", c.layers, 12);
  s.value("n_embd", c.width, 768);
  s.value("n_head", c.heads, 12);
  s.value("n_inner", c.mlp, 4 * c.width);
  s.value("vocab_size", c.vocabulary, 50257);
  s.value("n_positions", c.context, 1024);
  s.dropout(c, {"resid_pdrop", "embd_pdrop", "attn_pdrop"}, 0.1);
  s.only("scale_attn_weights", {true});
  s.only("scale_attn_by_inverse_layer_idx", {false});
  describeGpt(s, c, true);
}

void describeGptNeo(Settings &s, ModelConfig &c) {
  s.aliases({{"num_attention_heads", "num_heads"},
             {"num_hidden_layers", "num_layers"}});
  s.value("num_layers", c.layers, 24);
  s.value("hidden_size", c.width, 2048);
  s.value("num_heads", c.heads, 16);
  s.value("intermediate_size", c.mlp, 4 * c.width);
  s.value("vocab_size", c.vocabulary, 50257);
  s.value("max_position_embeddings", c.context, 2048);
  s.value("window_size", c.window, 256);
  s.dropout(c, {"resid_dropout", "embed_dropout", "attention_dropout"}, 0);
  json kinds = json::array();
  for (int64_t i = 0; i < std::min(c.layers, ModelConfig::MaxLayers); ++i)
    kinds.push_back(i % 2 ? "local" : "global");
  auto repeated = [](const json &list, int64_t times) {
    return json::array({json::array({list, times})});
  };
  std::vector<json> spellings = {repeated(kinds, 1)};
  if (c.layers % 2 == 0)
    spellings.insert(spellings.begin(),
                     repeated(json::array({"global", "local"}), c.layers / 2));
  s.only("attention_types", spellings);
  s.only("attention_layers", std::vector<json>(1, kinds));
  describeGpt(s, c, true);
}

void describeGptJ(Settings &s, ModelConfig &c) {
  readGptAliases(s);
  s.value("n_layer", c.layers, 28);
  s.value("n_embd", c.width, 4096);
  s.value("n_head", c.heads, 16);
  s.value("n_inner", c.mlp, 4 * c.width);
  s.value("vocab_size", c.vocabulary, 50400);
  s.value("n_positions", c.context, 2048);
  s.value("rotary_dim", c.rotarySize, 64,
          2 * std::max<int64_t>(c.headSize / 8, 1));
  s.dropout(c, {"resid_pdrop", "embd_pdrop", "attn_pdrop"}, 0);
  describeGpt(s, c, false);
}

/// Transformers 4 has rope_theta and rope_scaling, and 5 has rope_parameters
/// for both. Where a config has both objects, rope_scaling replaces the other.
void describeRotary(Settings &s, ModelConfig &c) {
  json merged = json::object();
  for (const char *key : {"rope_parameters", "rope_scaling"})
    if (const json &given = memberOf(s.all, key);
        s.isReading && given.is_object())
      merged = given.empty() ? merged : given;
    else if (s.isReading && !given.is_null())
      s.refuse(key, "an object");
  Settings inner(merged, s.isReading);
  s.value("rope_theta", c.rotaryBase, 10000, 500000);
  inner.value("rope_theta", c.rotaryBase, c.rotaryBase.value_or(0), 0);

  nn::RotaryScaling &scaling = c.rotaryScaling;
  const char *key = merged.contains("type") && !merged.contains("rope_type")
                        ? "type"
                        : "rope_type";
  if (!s.isReading)
    merged[key] = scaling.originalContext ? "llama3"
                  : scaling.factor != 1   ? "linear"
                                          : "default";
  std::string type = merged.contains(key) ? stringOf(merged[key]) : "default";
  if (type == "linear" || type == "llama3")
    inner.value("factor", scaling.factor, 1);
  else if (type != "default")
    inner.refuse(key, "default, linear or llama3");
  if (type == "llama3") {
    inner.value("original_max_position_embeddings", scaling.originalContext,
                c.context);
    // Transformers prefers one at the top level.
    if (s.isReading)
      s.value("original_max_position_embeddings", scaling.originalContext,
              scaling.originalContext);
    s.all.erase("original_max_position_embeddings");
    inner.value("low_freq_factor", scaling.lowTurns, 1);
    inner.value("high_freq_factor", scaling.highTurns, 4);
  }
  if (s.isReading)
    for (Settings *place : {&s, &inner})
      place->only("partial_rotary_factor", {1.0});
  s.status.Update(inner.status);
  s.all.erase("rope_parameters");
  s.all["rope_scaling"] = type == "default" ? json() : merged;
}

/// A negative one counts from the end, as in PyTorch.
void describePadToken(Settings &s, ModelConfig &c) {
  constexpr const char *Key = "pad_token_id";
  const json &given = memberOf(s.all, Key);
  std::optional<int64_t> token;
  if (given.is_number_integer() &&
      std::abs(given.get<double>() + 0.5) < double(c.vocabulary))
    token = (given.get<int64_t>() + c.vocabulary) % c.vocabulary;
  if (s.isReading && !token && !given.is_null())
    s.refuse(Key, "a token of the vocabulary");
  if (s.isReading)
    c.padToken = token;
  else if (c.padToken && c.padToken != token)
    s.all[Key] = *c.padToken;
}

void describeLlama(Settings &s, ModelConfig &c) {
  s.value("num_hidden_layers", c.layers, 32);
  s.value("hidden_size", c.width, 4096);
  s.value("num_attention_heads", c.heads, 32);
  s.value("num_key_value_heads", c.keyHeads, c.heads);
  s.value("head_dim", c.headSize, c.width / c.heads);
  s.value("intermediate_size", c.mlp, 11008);
  s.value("vocab_size", c.vocabulary, 32000);
  s.value("max_position_embeddings", c.context, 2048);
  s.value("rms_norm_eps", c.normEpsilon, 1e-6, 1e-5);
  s.value("tie_word_embeddings", c.tiedHead, false);
  s.only("hidden_act", {"silu", "swish"});
  s.only("attention_bias", {false});
  s.only("mlp_bias", {false});
  if (!s.replacesDropout)
    s.only("attention_dropout", {0.0});
  describePadToken(s, c);
  describeRotary(s, c);
}

void describeT5(Settings &s, ModelConfig &c) {
  // The decoder's depth defaults to what num_layers said before any alias.
  if (s.isReading && s.all.contains("num_hidden_layers") &&
      memberOf(s.all, "num_decoder_layers").is_null())
    s.all["num_decoder_layers"] = s.all.value("num_layers", json(6));
  s.aliases({{"hidden_size", "d_model"},
             {"num_attention_heads", "num_heads"},
             {"num_hidden_layers", "num_layers"},
             {"head_dim", "d_kv"}});
  s.value("num_layers", c.layers, 6);
  s.value("d_model", c.width, 512);
  s.value("num_heads", c.heads, 8);
  s.value("d_kv", c.headSize, 64);
  s.value("d_ff", c.mlp, 2048);
  s.value("vocab_size", c.vocabulary, 32128);
  s.value("n_positions", c.context, 512);
  s.value("layer_norm_epsilon", c.normEpsilon, 1e-6, 1e-6);
  s.dropout(c, {"dropout_rate"}, 0.1);
  s.only("num_decoder_layers", {c.layers});
  s.only("feed_forward_proj", {"relu"});
  s.only("dense_act_fn", {"relu"});
  s.only("is_gated_act", {false});
  s.only("tie_word_embeddings", {true});
  s.only("scale_decoder_outputs", {true});
  // Transformers takes a null for false here.
  if (s.all.value("scale_decoder_outputs", json(true)).is_null())
    s.refuse("scale_decoder_outputs", "true");
  s.only("relative_attention_num_buckets", {32});
  s.only("relative_attention_max_distance", {128});
  s.only("decoder_start_token_id", {0});
  s.only("is_encoder_decoder", {true});
  if (!s.isReading)
    s.all["pad_token_id"] = 0;
  describePadToken(s, c);
  if (!s.isReading && c.keyHeads != c.heads)
    s.status.Update(invalidArgument("T5 needs keys for each head"));
  c.keyHeads = c.heads;
}

struct Kind {
  Design design;
  const char *type, *architecture;
  void (*describe)(Settings &, ModelConfig &);
};

constexpr std::array Kinds = {
    Kind{Design::Gpt2, "gpt2", "GPT2LMHeadModel", describeGpt2},
    Kind{Design::GptNeo, "gpt_neo", "GPTNeoForCausalLM", describeGptNeo},
    Kind{Design::GptJ, "gptj", "GPTJForCausalLM", describeGptJ},
    Kind{Design::Llama, "llama", "LlamaForCausalLM", describeLlama},
    Kind{Design::T5, "t5", "T5ForConditionalGeneration", describeT5}};

} // namespace

absl::Status readConfig(const json &given, std::optional<double> dropout,
                        Pretrained &model) {
  json all = given;
  Settings settings(all, /*isReading=*/true);
  settings.replacesDropout = dropout.has_value();
  model.config.dropout = dropout.value_or(0);
  const auto *kind = std::ranges::find(
      Kinds, stringOf(memberOf(all, "model_type")), &Kind::type);
  if (kind == Kinds.end()) {
    settings.refuse("model_type", "gpt2, gpt_neo, gptj, llama or t5");
    return settings.status;
  }
  model.design = kind->design;
  kind->describe(settings, model.config);
  settings.only("add_cross_attention", {false});
  settings.only("is_causal", {true});
  for (const char *key : {"pruned_heads", "per_layer_config"})
    settings.only(key, std::vector<json>(1, json::object()));
  for (const char *key : {"quantization_config", "auto_map", "fusion_config"})
    settings.only(key, {nullptr});
  settings.only("transformers_weights",
                {"model.safetensors", "model.safetensors.index.json"});
  WEFT_RETURN_IF_ERROR(settings.status);
  return model.config.validate();
}

absl::Status writeConfig(const Pretrained &model, json &all) {
  const auto *kind = std::ranges::find(Kinds, model.design, &Kind::design);
  if (kind == Kinds.end())
    return invalidArgument("Transformers has no model of this design");
  all["model_type"] = kind->type;
  all["architectures"] = {kind->architecture};
  all.erase("transformers_weights");
  Settings settings(all, /*isReading=*/false);
  ModelConfig config = model.config;
  kind->describe(settings, config);
  return settings.status;
}

} // namespace weft::models
