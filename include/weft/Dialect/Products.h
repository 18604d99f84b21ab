// Builds the library ops that Executable/Products.h describes.

#ifndef WEFT_DIALECT_PRODUCTS_H
#define WEFT_DIALECT_PRODUCTS_H

#include "weft/Dialect/Library.h"
#include "weft/Executable/Products.h"

namespace weft::ir {

/// It reads the form, the strides, dilations and padding, and the result's
/// spatial sizes from `sizes`. The operands give the rest.
absl::StatusOr<Expr> buildConvolution(Builder &b, const Convolution &sizes,
                                      Value first, Value second);

absl::StatusOr<Expr> buildRaggedDot(Builder &b, ProductForm form, Value first,
                                    Value second, Value starts, Value ends,
                                    int64_t balancedRows = 0);

/// What the two share. `Sizes` is the op's struct there.
template <class Sizes>
class ProductOp : public LibraryOp {
protected:
  static absl::StatusOr<Sizes> sizesOf(ArrayRef<TensorType> operands,
                                       const Options &options) {
    return Sizes::of({operands.data(), operands.size()},
                     [&](const char *name) { return options[name]; });
  }
  static Sizes sizesOf(ValueRange operands, const Options &options) {
    return *sizesOf(llvm::map_to_vector(operands, typeOf), options);
  }
  static Sizes sizesOf(CompositeOp op) {
    return sizesOf(op.getInputs(), Options(op.getOptionsAttr()));
  }

  /// From the words of the outputs, inputs and weights, and of any further
  /// operands.
  static std::string ruleOf(const Options &options,
                            std::vector<std::string> tensors) {
    auto result = tensors.begin() + std::clamp<int64_t>(options["form"], 0, 2);
    std::string last = std::move(*result);
    tensors.erase(result);
    return llvm::join(tensors, ", ") + " -> " + last;
  }

  /// Builds the op with the sizes and further operands of `op`.
  virtual Expr buildForm(Builder &b, CompositeOp op, ProductForm form,
                         Value first, Value second) const = 0;

private:
  bool isProduct() const final { return true; }

  absl::StatusOr<std::vector<TensorType>>
  infer(ArrayRef<TensorType> operands, const Options &options) const final {
    absl::StatusOr sizes = sizesOf(operands, options);
    if (!sizes.ok())
      return sizes.status();
    return std::vector{sizes->resultType()};
  }

  bool backward(CompositeOp op, Backward &b) const final {
    Sizes sizes = sizesOf(op);
    Values tensors = op.getInputs().take_front(2);
    tensors.insert(tensors.begin() + int(sizes.form),
                   b.incoming(op.getResult(0)).to(sizes.dtype));
    for (int wanted = 0; wanted < 3; ++wanted)
      if (wanted != int(sizes.form))
        b.add(tensors[wanted], [&] {
          Values others = tensors;
          others.erase(others.begin() + wanted);
          return buildForm(b, op, ProductForm(wanted), others[0], others[1]);
        });
    return true;
  }
};

/// Finishes the weights' sums, of which the devices along `axes` have terms.
inline Expr sumOverDevices(Builder &b, Expr terms, const Mesh &mesh,
                           const Axes &axes) {
  return b.make<AllReduceOp>(terms.getType(), terms,
                             describe(sortedByStride(axes), mesh),
                             Combiner::Sum);
}

} // namespace weft::ir

#endif // WEFT_DIALECT_PRODUCTS_H
