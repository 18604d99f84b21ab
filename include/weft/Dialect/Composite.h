// Builds, inspects and resizes weft.composite ops.

#ifndef WEFT_DIALECT_COMPOSITE_H
#define WEFT_DIALECT_COMPOSITE_H

#include "weft/Dialect/ControlFlow.h"
#include "weft/Sharding/NamedRule.h"

namespace weft::ir {

/// It has no kernel yet.
CompositeOp buildComposite(Builder &b, StringRef callee, const NamedRule &rule,
                           ValueRange inputs,
                           std::unique_ptr<mlir::Block> body);

NamedRule namedRuleOf(CompositeOp op);
/// Binds the rule to the shapes of these tensors.
absl::StatusOr<BoundRule> bindRule(const NamedRule &rule,
                                   mlir::TypeRange operands,
                                   mlir::TypeRange results);
bool maySplit(CompositeOp op, StringRef word);

/// Returns how many blocks a user's kernel is launched with, or why it cannot
/// be launched.
absl::StatusOr<int64_t>
countBlocks(CudaKernelAttr kernel, const std::map<std::string, int64_t> &sizes);

/// Whether the op runs as a kernel on such a target, and not as its body.
bool runsKernel(CompositeOp op, bool isGpu, bool isDeterministic);

/// Replaces the op by its body.
void inlineBody(CompositeOp op);

/// Whether running the body on parts of a factor of `bound` gives the parts of
/// its results, or terms of those that lack the factor.
bool canSplit(CompositeOp op, const BoundRule &bound, int factor);

/// Mends a constant's value or a composite's body, after the op's tensors have
/// been cut along factors that its rule allows. Other ops need nothing.
void adoptTypes(Operation *op);

} // namespace weft::ir

#endif // WEFT_DIALECT_COMPOSITE_H
