// Continues prompts with a decoder-only model, on any mesh.

#ifndef WEFT_MODELS_GENERATOR_H
#define WEFT_MODELS_GENERATOR_H

#include "weft/Models/Network.h"
#include "weft/Trace/Jit.h"

namespace weft::models {

using Tokens = std::vector<int32_t>;

/// None of these causes a new compile.
struct GenerateOptions {
  int64_t maxNewTokens = 50;
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// Draws from the fewest likeliest tokens that have this much probability.
  double topP = 1;
  /// A continuation ends with the first of these.
  Tokens stopTokens;
  uint64_t seed = 0;
  /// Only tokens below this are made; by default any.
  std::optional<int32_t> vocabulary;
};

/// The prompts and the whole loop over tokens run as one program, with a
/// key/value cache. It is compiled once for each number of prompts.
class Generator {
public:
  /// `length` is the most that a prompt and its continuation have together.
  /// `options` gives the mesh, rules, batch axes and context.
  static absl::StatusOr<Generator> create(Design design, ModelConfig config,
                                          int64_t length,
                                          JitOptions options = {});

  /// What follows each prompt. Their lengths may differ.
  absl::StatusOr<std::vector<Tokens>>
  generate(const Weights &weights, const std::vector<Tokens> &prompts,
           const GenerateOptions &options = {}) const;

  int64_t compileCount() const;

private:
  struct State;
  std::shared_ptr<const State> state;
};

} // namespace weft::models

#endif // WEFT_MODELS_GENERATOR_H
