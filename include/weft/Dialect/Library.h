// Library ops: composites that Weft itself defines, with kernels of their own.
// Each file in lib/Dialect/Library holds one, and gives it its name.

#ifndef WEFT_DIALECT_LIBRARY_H
#define WEFT_DIALECT_LIBRARY_H

#include "weft/Dialect/Backward.h"
#include "weft/Dialect/Composite.h"

namespace weft::ir {

/// The numbers that choose among an op's variants. A missing one is 0.
class Options {
public:
  Options(
      std::initializer_list<std::pair<const std::string, int64_t>> values = {})
      : values(values) {}
  explicit Options(mlir::DictionaryAttr attribute);

  int64_t operator[](const std::string &name) const;
  mlir::DictionaryAttr toAttribute(MLIRContext *context) const;

  std::map<std::string, int64_t> values;
};

class LibraryOp {
public:
  virtual ~LibraryOp() = default;

  /// See NamedRule.h. The operands fit it before any other method is called.
  virtual std::string rule(const Options &options) const = 0;
  /// Returns the types of the results, or the error for the user.
  virtual absl::StatusOr<std::vector<TensorType>>
  infer(ArrayRef<TensorType> operands, const Options &options) const = 0;
  /// Builds the results from plain ops.
  virtual Values define(Builder &b, ValueRange operands,
                        const Options &options) const = 0;

  /// For the cost model. A kernel with no matrix product has only bytes.
  virtual Work work(CompositeOp op) const = 0;
  /// None unless the op rounds sums, which `verify` must then allow for.
  virtual SumOrder sumOrder() const = 0;
  /// Must be false for any dtype or size that the kernel lacks. The definition
  /// then runs.
  virtual bool hasKernel(CompositeOp op, bool isGpu) const = 0;

  /// Returns false to have the definition differentiated.
  virtual bool backward(CompositeOp /*op*/, Backward & /*b*/) const {
    return false;
  }
  /// Whether the op of a sum of operands is the sum of the ops.
  virtual bool isLinear() const { return false; }

  /// Whether it is a sum of products of its first two operands. Zeros then add
  /// nothing to it, and under the option `narrow` its kernel rounds the sums to
  /// the operands' dtype.
  virtual bool isProduct() const { return false; }

  /// A word of the rule that the definition works along, but that `localize`
  /// can split all the same, as it can the words that start with '~'.
  virtual StringRef shiftedWord() const { return {}; }
  /// Builds one device's results, if such a word is split. The op already has
  /// that device's types.
  virtual Values localize(CompositeOp /*op*/,
                          const Locality & /*where*/) const {
    return {};
  }
};

/// Null if there is none of this name.
const LibraryOp *findLibraryOp(StringRef name);
/// Whether it is a composite whose library op `isProduct`.
bool isLibraryProduct(Operation *op);

/// Checks the operands, and returns the types of the op's results.
absl::StatusOr<std::vector<TensorType>>
inferLibraryOp(StringRef name, ArrayRef<TensorType> operands,
               const Options &options);

/// Returns the op's first result. Its defining op has any others.
absl::StatusOr<Expr> buildLibraryOp(Builder &b, StringRef name,
                                    ValueRange operands,
                                    const Options &options = {});

} // namespace weft::ir

#endif // WEFT_DIALECT_LIBRARY_H
