// The layers of convolutional networks. Channels are the last dimension.

#ifndef WEFT_NN_VISION_H
#define WEFT_NN_VISION_H

#include "weft/NN/Layers.h"
#include "weft/Trace/Convolution.h"

namespace weft::nn {

struct ConvLayerOptions {
  ConvOptions window;
  bool isTransposed = false;
  /// The logical axes of the input's channels, and of the output's.
  std::string inputName, outputName;
  bool bias = true;
  Initializer initializer = lecunNormal();
  DType dtype = DType::F32;
};

/// `conv` or `convTranspose`, plus a bias.
struct Conv {
  /// `bias` may be empty.
  Tensor weight, bias;
  ConvOptions options;
  bool isTransposed = false;
  int spatialRank = 2;
  WEFT_FIELDS(weight, bias, options, isTransposed, spatialRank)
  MatrixDims weftMatrix() const {
    return {weight.rank() - spatialRank - 2, spatialRank + 1};
  }

  /// `window` has one size or two.
  static Conv create(const Tensor &key, int64_t in, int64_t out,
                     const Shape &window, const ConvLayerOptions &options = {},
                     Site site = {});
  Tensor operator()(const Tensor &x, Site site = {}) const;
};

/// Gives each group of channels of each example mean 0 and variance 1, in at
/// least f32.
struct GroupNorm {
  Tensor scale, bias;
  int64_t groups = 1;
  double epsilon = 1e-5;
  WEFT_FIELDS(scale, bias, groups, epsilon)

  static GroupNorm create(int64_t channels, int64_t groups,
                          const NormOptions &options = {.name = ""},
                          Site site = {});
  Tensor operator()(const Tensor &x, Site site = {}) const;
};

/// Gives each channel mean 0 and variance 1 over the whole batch, however that
/// is sharded. So a step that takes the statistics cannot have microbatches.
struct BatchNorm {
  /// They are not parameters: keep their running average beside the model.
  struct Statistics {
    Tensor mean, variance;
    WEFT_FIELDS(mean, variance)

    /// Those to start an average from.
    static Statistics create(int64_t channels, Site site = {});
    static Statistics of(const Tensor &x, Site site = {});
    /// The average after a step with the statistics `batch`.
    Statistics updated(const Statistics &batch, double momentum = 0.99,
                       Site site = {}) const;
  };

  Tensor scale, bias;
  double epsilon = 1e-5;
  WEFT_FIELDS(scale, bias, epsilon)

  static BatchNorm create(int64_t channels,
                          const NormOptions &options = {.name = ""},
                          Site site = {});
  /// In training, pass the statistics of `x`; afterwards, their average.
  Tensor operator()(const Tensor &x, const Statistics &statistics,
                    Site site = {}) const;
  Tensor operator()(const Tensor &x, Site site = {}) const {
    return (*this)(x, Statistics::of(x, site), site);
  }
};

} // namespace weft::nn

#endif // WEFT_NN_VISION_H
