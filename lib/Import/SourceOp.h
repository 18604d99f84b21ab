// One op that is being imported, as its rule sees it.

#ifndef WEFT_IMPORT_SOURCEOP_H
#define WEFT_IMPORT_SOURCEOP_H

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Program.h"
#include "llvm/ADT/StringMap.h"

namespace weft::ir::hlo {

class Importer;

/// The entries of a list that Syntax.h describes; none if it is something else.
ArrayRef<Attribute> entriesOf(Attribute list);
/// The value of `key = value` in such a list, or null.
Attribute fieldOf(Attribute list, StringRef key);
StringRef wordOf(Attribute word);
/// The first of these attributes or properties that the op has, or null.
Attribute attributeOf(Operation *op, ArrayRef<StringRef> names);
/// The op's name without its dialect.
inline StringRef kindOf(Operation *op) {
  return op ? op->getName().stripDialect() : "";
}
/// Empty unless it is a custom call.
StringRef targetOf(Operation *op);
/// "GT", and "TOTALORDER" or the like if it says so.
std::pair<StringRef, StringRef> comparisonOf(Operation *compare);

/// Nothing about it has been verified but its types and its numbers of
/// operands, results and regions. A check that fails reports itself, and a rule
/// must then build nothing on what was checked. The ops that it builds are
/// verified afterward.
class SourceOp {
public:
  SourceOp(Importer &importer, Operation *op, ValueRange operands,
           TensorType type);

  bool ok() const;
  /// Returns whether all checks so far held.
  bool expect(bool holds, const llvm::Twine &what);
  /// For what is valid, but beyond Weft.
  Values refuse(const llvm::Twine &what, const llvm::Twine &help = "");

  /// An attribute has one name in the generic form, and may have another in the
  /// op's own.
  Attribute get(StringRef name, StringRef other = "") const {
    return attributeOf(op, {name, other});
  }
  /// A missing list is empty. No number is past Shape::MaxElements either way.
  Dims numbers(Attribute list);
  int64_t number(Attribute value);
  /// Distinct, and below `rank`.
  Dims dims(Attribute list, int64_t rank);
  int64_t dim(Attribute value, int64_t rank);
  /// One for each of `rank` dimensions; `usual` if the list is missing.
  Dims each(Attribute list, int64_t rank, int64_t usual);
  /// Whether `shape` is within Weft's limits.
  bool fits(const Shape &shape) {
    return expect(shape.validate().ok(), "sizes within the limits of a shape");
  }

  mlir::Block &body(unsigned region = 0) const {
    return op->getRegion(region).front();
  }
  /// Imports a region where the builder is. On failure it returns nothing.
  Values run(unsigned region, ValueRange arguments);
  /// Applies a region of scalars to each element of tensors of one shape.
  /// `wanted` are values of that region to return in place of its results.
  Values runOnEach(ValueRange arguments, ValueRange wanted = {});
  /// What the region does, if it only combines its two arguments in one of
  /// Weft's ways.
  std::optional<Combiner> combiner(unsigned region = 0) const;

  Importer &importer;
  Operation *op;
  Builder &b;
  SmallVector<Expr> x;
  /// The type of the first result.
  TensorType type;
};

struct Rule {
  enum Kind : uint8_t {
    Other,
    /// Its operands have one shape, or are scalars; so it can be in a region of
    /// scalars.
    Elementwise,
    /// It leaves a scalar as it is.
    Moves
  };
  static constexpr int Any = -1;

  std::function<Values(SourceOp &)> build;
  int operands = 1;
  Kind kind = Other;
  int results = 1, regions = 0;
};

/// By the op's name without its dialect, or by "@" and a custom call's target.
using Rules = llvm::StringMap<Rule>;

void addAnnotationRules(Rules &rules);
void addCollectiveRules(Rules &rules);
void addCustomCallRules(Rules &rules);
void addElementwiseRules(Rules &rules);
void addFunctionRules(Rules &rules);
void addLayoutRules(Rules &rules);
void addLookupRules(Rules &rules);
void addLoopRules(Rules &rules);
void addPerDeviceRules(Rules &rules);
void addProductRules(Rules &rules);
void addRandomRules(Rules &rules);
void addReductionRules(Rules &rules);
void addSortingRules(Rules &rules);

/// The same bits as an integer. A bool becomes 0 or 1.
Expr bitsOf(Builder &b, Expr x, bool isSigned = false);
/// The way back.
Expr fromBits(Builder &b, Expr bits, DType dtype);
/// Integers in the order of IEEE's totalOrder, for floats.
Expr totalOrderOf(Builder &b, Expr x);
/// The elements of each of `from` at the `count` largest keys along the last
/// dimension. A null one stands for their positions.
Values takeLargest(SourceOp &op, Expr key, int64_t count, ArrayRef<Expr> from);
/// An i32 from 0 to `limit`, or an i64 if that needs one.
Expr clampIndex(Expr index, int64_t limit);

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_SOURCEOP_H
