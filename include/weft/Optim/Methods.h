// Complete optimizers. Each matches optax's of the same name, and keeps its
// state in at least f32 whatever the parameters' dtype.

#ifndef WEFT_OPTIM_METHODS_H
#define WEFT_OPTIM_METHODS_H

#include "weft/Optim/Optimizer.h"
#include "weft/Optim/Schedule.h"

namespace weft {

/// Chooses parameters. One that is not set chooses all.
using Mask = std::function<bool(const std::string &path, const Tensor &param)>;

struct SgdOptions {
  Schedule learningRate = 1e-2;
  double momentum = 0;
};

struct Sgd : Optimizer {
  explicit Sgd(const SgdOptions &options);
};

struct AdamOptions {
  Schedule learningRate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
};

struct Adam : Optimizer {
  explicit Adam(const AdamOptions &options);
};

struct AdamWOptions {
  Schedule learningRate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  double weightDecay = 0.01;
  Mask decays;
  /// Whether the mean looks one step ahead, as in NAdam.
  bool nesterov = false;
};

/// Adam with decoupled weight decay.
struct AdamW : Optimizer {
  explicit AdamW(const AdamWOptions &options);
};

struct AdafactorOptions {
  Schedule learningRate = 1e-2;
  /// A parameter with two dimensions of at least this size keeps only the means
  /// of its squared gradient along each.
  int64_t minFactoredSize = 128;
  double decayRate = 0.8, epsilon = 1e-30;
  /// The largest root mean square of each parameter's update, before the rate.
  double clippingThreshold = 1;
  /// Whether an update is relative to the parameter's own root mean square.
  bool scaleByParameter = true;
};

struct Adafactor : Optimizer {
  explicit Adafactor(const AdafactorOptions &options);
};

struct MuonOptions {
  Schedule learningRate = 2e-2;
  double momentum = 0.95, weightDecay = 0;
  /// If not 0, each matrix's update has about this root mean square before the
  /// rate. With 0.2, it can share AdamW's rate.
  double consistentRms = 0;
  int newtonSchulzSteps = 5;
  /// For the other parameters. By default NAdam, at the same rate.
  std::optional<Optimizer> others;
  /// Adds to, or overrides, what the tree's layers say. See treeMatrices.
  std::map<std::string, MatrixDims> matrices;
};

/// Orthogonalizes the momentum of each layer's weight, unless that has the
/// logical axis "vocab". Matrices of one shape are shared out among the
/// devices.
struct Muon : Optimizer {
  explicit Muon(const MuonOptions &options);
};

} // namespace weft

#endif // WEFT_OPTIM_METHODS_H
