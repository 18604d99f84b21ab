// Ops that slide a window along one or two dimensions. Their input is [batch,
// length, channels] or [batch, height, width, channels]. They can be split
// along any of those.

#ifndef WEFT_TRACE_CONVOLUTION_H
#define WEFT_TRACE_CONVOLUTION_H

#include "weft/Trace/Tree.h"

namespace weft {

enum class Padding : uint8_t {
  /// None, or the options' `pads`.
  Valid,
  /// Enough that the result's size is the input's over the stride, rounded up.
  /// Any odd element comes at the end.
  Same
};

/// Each list has an entry for each spatial dimension, or one for all, or none.
struct ConvOptions {
  std::vector<int64_t> strides;
  Padding padding = Padding::Valid;
  /// The zeros before and after.
  std::vector<std::pair<int64_t, int64_t>> pads;
  /// The distance between the inputs that neighbouring weights meet.
  std::vector<int64_t> dilations;
  /// Each group of output channels reads only its own group of input channels.
  int64_t groups = 1;
  /// The result's; by default that of the promoted operands.
  std::optional<DType> dtype;
  WEFT_FIELDS(strides, padding, pads, dilations, groups, dtype)
};

/// `kernel` is [window..., input channels / groups, output channels]. It is not
/// flipped. Products of 16-bit floats are summed in f32.
Tensor conv(const Tensor &x, const Tensor &kernel,
            const ConvOptions &options = {}, Site site = {});

/// The transpose of `conv` with the same kernel and options: it takes that
/// one's output channels, and gives its input channels. Under Padding::Same,
/// the result's size is the input's times the stride.
Tensor convTranspose(const Tensor &x, const Tensor &kernel,
                     const ConvOptions &options = {}, Site site = {});

struct PoolOptions {
  /// By default the window's sizes.
  std::vector<int64_t> strides;
  Padding padding = Padding::Valid;
  std::vector<std::pair<int64_t, int64_t>> pads;
};

/// The gradient goes to each window's first largest element. Padding never
/// wins.
Tensor maxPool(const Tensor &x, const std::vector<int64_t> &window,
               const PoolOptions &options = {}, Site site = {});
/// Padding counts as zeros.
Tensor averagePool(const Tensor &x, const std::vector<int64_t> &window,
                   const PoolOptions &options = {}, Site site = {});

} // namespace weft

#endif // WEFT_TRACE_CONVOLUTION_H
