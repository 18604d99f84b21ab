// The sizes of convolutions and ragged dots, as the compiler and the kernels
// read them from an op's tensors and options.
//
// Each op ties three tensors together: outputs, inputs and weights. It makes
// one of them from the other two, which it takes in that order. So its
// gradients are the same op in its other two forms.

#ifndef WEFT_EXECUTABLE_PRODUCTS_H
#define WEFT_EXECUTABLE_PRODUCTS_H

#include "weft/Executable/Step.h"

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace weft {

/// Which tensor is the result. It is the option `form`.
enum class ProductForm : uint8_t { Outputs, Inputs, Weights };

/// The position of a tensor among the operands, which the result follows.
constexpr int slotOf(ProductForm tensor, ProductForm form, int operands = 2) {
  return tensor == form ? operands : int(tensor) - (tensor > form);
}

/// Gives 0 for an option that is missing.
using OptionReader = absl::FunctionRef<int64_t(const char *name)>;

/// The outputs are [..., height, width, groups, outputs], the inputs [...,
/// height, width, groups, inputs], and the weights [groups, outputs, height,
/// width, inputs].
struct Convolution {
  static constexpr const char *Name = "weft.convolution";

  /// Output p and weight t meet input p * stride + t * dilation - before. An
  /// input out of range counts as zero.
  struct Axis {
    int64_t output = 0, input = 0, kernel = 0;
    int64_t stride = 1, dilation = 1, before = 0;

    int64_t extent() const { return (kernel - 1) * dilation + 1; }
    /// Negative if the last inputs are not read.
    int64_t after() const {
      return (output - 1) * stride + extent() - input - before;
    }
    /// Whether each input meets exactly one output and one weight.
    bool isTiling() const {
      return before == 0 && extent() == kernel && input == output * kernel &&
             (stride == kernel || output == 1);
    }
    /// Whether libraries would give the same number of outputs, from padding
    /// that no window lies wholly in.
    bool isUsual() const {
      return before >= 0 && before < extent() && after() > -stride &&
             after() < extent();
    }
  };

  static absl::StatusOr<Convolution> of(absl::Span<const TensorType> operands,
                                        OptionReader option);
  /// Nothing unless it is a valid call of this op.
  static std::optional<Convolution> of(const CallStep &call);

  /// All but `narrow`. Of the spatial sizes, they hold the result's.
  std::vector<CallStep::Option> options() const;
  Shape shapeOf(ProductForm tensor) const;
  TensorType resultType() const { return {resultDType, shapeOf(form)}; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel; }
  double flops() const;

  ProductForm form = ProductForm::Outputs;
  DType dtype = DType::F32, resultDType = DType::F32;
  Shape batch;
  int64_t groups = 1, outputs = 0, inputs = 0;
  std::array<Axis, 2> axes;
};

/// The outputs are [..., shards, rows, outputs], the inputs [..., shards, rows,
/// inputs], and the weights [shards, groups, inputs, outputs]. Two more
/// operands, i32 [..., shards, groups], give the first row of each group and
/// the one after its last. Groups follow each other without overlap, and rows
/// outside them are zero.
struct RaggedDot {
  static constexpr const char *Name = "weft.ragged_dot";
  static constexpr int StartsSlot = 2, EndsSlot = 3, Operands = 4;

  static absl::StatusOr<RaggedDot> of(absl::Span<const TensorType> operands,
                                      OptionReader option);
  /// Nothing unless it is a valid call of this op.
  static std::optional<RaggedDot> of(const CallStep &call);

  Shape shapeOf(ProductForm tensor) const;
  TensorType resultType() const { return {resultDType, shapeOf(form)}; }
  /// If so many of each block's rows lie in groups.
  double flops(int64_t usedRows) const;

  ProductForm form = ProductForm::Outputs;
  DType dtype = DType::F32, resultDType = DType::F32;
  Shape batch;
  int64_t shards = 1, groups = 1, rows = 0, inputs = 0, outputs = 0;
  /// How many rows are expected to lie in groups: the option `balanced_rows`,
  /// or else all.
  int64_t balancedRows = 0;
};

} // namespace weft

#endif // WEFT_EXECUTABLE_PRODUCTS_H
