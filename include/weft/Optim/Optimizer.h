// Updates parameters from their gradients, inside jit.

#ifndef WEFT_OPTIM_OPTIMIZER_H
#define WEFT_OPTIM_OPTIMIZER_H

#include "weft/Optim/Schedule.h"
#include "weft/Trace/Tree.h"

namespace weft {

template <class Params>
struct TrainState {
  Params params;
  /// The optimizer's, by name. They are in at least f32, and sharded like
  /// `params`.
  std::map<std::string, Params> moments;
  /// An i32: the number of updates made.
  Tensor step;
  WEFT_FIELDS(params, moments, step);
};

/// A value: the optimizers below can be held as this. Construct it directly for
/// a rule of your own.
class Optimizer {
public:
  /// One parameter, with everything in at least f32.
  struct Update {
    const std::string &path;
    Tensor param, gradient;
    /// In the order of their names.
    std::vector<Tensor> moments;
    /// An i32: the number of updates before this one.
    Tensor step;
    Tensor learningRate;
  };
  /// Replaces `param` and `moments` with their next values.
  using Rule = std::function<void(Update &)>;

  Optimizer(Schedule learningRate, std::vector<std::string> momentNames,
            Rule rule)
      : learningRate(std::move(learningRate)),
        momentNames(std::move(momentNames)), rule(std::move(rule)) {}

  template <class Params>
  TrainState<Params> init(const Params &params, Site site = {}) const {
    AttributeTo caller(site);
    TrainState<Params> state{params, {}, firstStep()};
    for (const std::string &name : momentNames)
      state.moments.emplace(name, treeMap(firstMoment, params));
    return state;
  }

  /// A parameter whose gradient is empty stays as it is.
  template <class Params>
  TrainState<Params> apply(TrainState<Params> state, const Params &gradients,
                           Site site = {}) const {
    AttributeTo caller(site);
    std::map<std::string, detail::FlatTree> moments;
    for (const auto &[name, tree] : state.moments)
      moments.emplace(name, detail::FlatTree(tree));
    state.step = update(detail::FlatTree(state.params), moments,
                        detail::FlatTree(gradients), state.step);
    return state;
  }

private:
  static Tensor firstStep();
  static Tensor firstMoment(const Tensor &param);
  /// Returns the next step.
  Tensor update(const detail::FlatTree &params,
                const std::map<std::string, detail::FlatTree> &moments,
                const detail::FlatTree &gradients, const Tensor &step) const;

  Schedule learningRate;
  std::vector<std::string> momentNames;
  Rule rule;
};

struct SgdOptions {
  Schedule learningRate = 1e-2;
  double momentum = 0;
};

struct Sgd : Optimizer {
  explicit Sgd(const SgdOptions &options);
};

struct AdamWOptions {
  Schedule learningRate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  double weightDecay = 0.01;
  /// Which parameters decay; if it is not set, all do.
  std::function<bool(const std::string &path, const Tensor &param)> decays;
};

/// Adam with decoupled weight decay, as in PyTorch.
struct AdamW : Optimizer {
  explicit AdamW(const AdamWOptions &options);
};

} // namespace weft

#endif // WEFT_OPTIM_OPTIMIZER_H
