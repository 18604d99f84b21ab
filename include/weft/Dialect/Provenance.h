// Which part of the traced program an op was made from. Stages, weight gathers
// and the dtype of gradient sums depend on it, so the IR states it:
//
//   %d = weft.dot ... {weft.phase = "backward", weft.position = array<i64: 7,
//   0>}

#ifndef WEFT_DIALECT_PROVENANCE_H
#define WEFT_DIALECT_PROVENANCE_H

#include "weft/Dialect/Ops.h"

namespace weft::ir {

namespace attr {
/// On an op of a gradient: the string "backward".
inline constexpr llvm::StringLiteral Phase = "weft.phase";
/// On an op of a pipeline: its Ordinal's number and `hasIterations`.
inline constexpr llvm::StringLiteral Position = "weft.position";
} // namespace attr

/// The value of weft.phase. Diagnostics find a location of this name around the
/// forward op's.
inline constexpr llvm::StringLiteral BackwardPhase = "backward";

/// An op's place in the traced program, which its gradient shares.
struct Ordinal {
  int64_t number = 0;
  /// Whether the op is a scan whose iterations may run on different stages.
  bool hasIterations = false;
};

/// While it lives, a new op inherits the provenance of the op whose location it
/// is built with, and provenance does not keep CSE from merging equal ops.
///
/// MLIR's builders and patterns pass on nothing but a location. So the scope
/// takes the attributes off the ops under `root`, lets locations carry them,
/// and at its end stamps every op again. Each pass runs in one.
class ProvenanceScope {
public:
  explicit ProvenanceScope(Operation *root);
  ~ProvenanceScope();
  ProvenanceScope(const ProvenanceScope &) = delete;
  ProvenanceScope &operator=(const ProvenanceScope &) = delete;

private:
  Operation *root;
};

// These need a ProvenanceScope.
bool isBackward(Operation *op);
std::optional<Ordinal> ordinalOf(Operation *op);
void setOrdinal(Operation *op, Ordinal ordinal);
/// The location to build the gradient of `op` with.
Location gradientLocation(Operation *op);

/// Removes the attributes under `root`, outside a scope.
void dropProvenance(Operation *root);

bool isProvenanceAttribute(StringRef name, Attribute value);

} // namespace weft::ir

#endif // WEFT_DIALECT_PROVENANCE_H
