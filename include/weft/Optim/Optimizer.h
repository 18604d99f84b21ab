// Optimizers: transforms from gradients to what is added to the parameters,
// with state of their own. They run inside jit, and compose.

#ifndef WEFT_OPTIM_OPTIMIZER_H
#define WEFT_OPTIM_OPTIMIZER_H

#include "weft/Trace/Tree.h"

namespace weft {

/// An optimizer's tensors by name, such as "mean.layers.0.weight".
using OptimizerState = std::map<std::string, Tensor>;

template <class Params>
struct TrainState {
  Params params;
  OptimizerState optimizer;
  /// An i32: how often `apply` has run.
  Tensor step;
  WEFT_FIELDS(params, optimizer, step)
};

class Optimizer;

namespace detail {
/// Marks a transform as Weft's own. Its errors point at the call of `init` or
/// `apply`, and those of a user's transform at their own line.
struct LibraryTransform {};
} // namespace detail

/// What a transform works on.
class Updates {
public:
  struct Leaf {
    std::string path;
    /// The parameter as it is stored, and in at least f32.
    Tensor stored, param;
    /// The gradient at first, in at least f32; at the end, what is added to the
    /// parameter.
    Tensor value;
    MatrixDims matrix;
  };
  /// A leaf that is removed leaves its parameter as it is.
  std::vector<Leaf> leaves;

  /// A tensor that is kept from step to step. Assign its next value to the
  /// reference.
  Tensor &slot(const std::string &name, const Tensor &initial);
  /// A slot that starts as zeros in at least f32, and is sharded like the
  /// parameter.
  Tensor &moment(const std::string &name, const Leaf &leaf);
  /// How often this transform has run before, as an i32. Call it once.
  Tensor count();

  /// Runs another transform, whose slots' names start with `scope`.
  void run(const Optimizer &inner, const std::string &scope);
  /// The same, but if `condition` is false its slots stay and the updates are
  /// zero.
  void runIf(const Tensor &condition, const Optimizer &inner,
             const std::string &scope);

private:
  friend class Optimizer;
  OptimizerState current, initials;
  bool isInitializing = false;
  std::string prefix;
  /// The call of `init` or `apply`.
  Site site = detail::AttributeAnew::current({});
  /// The error for the first slot that the state lacks, which stands for all.
  Tensor missing;
};

/// A value: every optimizer can be held as this. Construct it directly for a
/// transform of your own.
class Optimizer {
public:
  explicit Optimizer(std::function<void(Updates &)> transform)
      : transform(std::move(transform)) {}
  Optimizer(detail::LibraryTransform, std::function<void(Updates &)> transform)
      : transform(std::move(transform)), isUsers(false) {}

  template <class Params>
  TrainState<Params> init(const Params &params, Site site = {}) const {
    AttributeTo caller(site);
    TrainState<Params> state{params};
    state.step = initialize(detail::FlatTree(params), state.optimizer);
    return state;
  }

  /// A parameter whose gradient is empty stays as it is. Parameters keep their
  /// dtype. Those of 16 bits are rounded up or down at random, so that small
  /// updates count on average. The draws depend on the path, the step and the
  /// element alone.
  template <class Params>
  TrainState<Params> apply(TrainState<Params> state, const Params &gradients,
                           Site site = {}) const {
    AttributeTo caller(site);
    state.step =
        update(detail::FlatTree(state.params), detail::FlatTree(gradients),
               state.optimizer, state.step);
    return state;
  }

private:
  friend class Updates;
  /// These two return the step.
  Tensor initialize(const detail::FlatTree &params,
                    OptimizerState &slots) const;
  Tensor update(const detail::FlatTree &params,
                const detail::FlatTree &gradients, OptimizerState &slots,
                const Tensor &step) const;

  std::function<void(Updates &)> transform;
  bool isUsers = true;
};

} // namespace weft

#endif // WEFT_OPTIM_OPTIMIZER_H
