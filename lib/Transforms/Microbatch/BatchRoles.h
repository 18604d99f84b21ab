// What each value becomes when the batch is cut into microbatches.

#ifndef WEFT_TRANSFORMS_MICROBATCH_BATCHROLES_H
#define WEFT_TRANSFORMS_MICROBATCH_BATCHROLES_H

#include "weft/Dialect/Program.h"

namespace weft::ir {

struct Role {
  enum Kind : uint8_t {
    /// The same for every microbatch.
    Plain,
    /// Each microbatch has its own part of `dim`, whose major factor is the
    /// batch.
    Split,
    /// Each microbatch has a term, and the value is their combination.
    Partial
  };
  Kind kind = Plain;
  int dim = 0;
  Combiner combiner = Combiner::Sum;

  bool operator==(const Role &) const = default;
};

/// Whether the op can run on parts of `factor`, and that is the major factor of
/// each dimension that has it.
bool canCutMajor(Operation *op, const FactorRule &rule, int factor);

/// When an op of the function's own block runs.
enum class Phase : uint8_t { Before, During, After };

/// What can be computed from the batch alone, such as a token count, runs whole
/// before the loop. What needs the weights too runs in it, and what needs a sum
/// from the loop runs after it.
class BatchRoles {
public:
  /// Fails, with an error at the op, if the step cannot be cut.
  static std::optional<BatchRoles> analyze(FuncOp function, int64_t batch);

  Role of(Value value) const { return roles.lookup(value); }
  Phase phaseOf(Operation *op) const {
    return phases.lookup_or(op, Phase::Before);
  }
  /// The factor that the op is cut along, if any of its operands is Split.
  std::optional<int> factorOf(Operation *op, const FactorRule &rule) const;
  /// Whether it can, and the factor is a multiple of the batch.
  bool canCut(Operation *op, const FactorRule &rule, int factor) const;

  /// The dimension that starts with `factor`.
  static std::optional<int> dimOf(const FactorRule::Dims &dims, int factor);

private:
  /// Whether it is complete only after the loop.
  bool isLate(Value value) const {
    return phaseOf(value.getDefiningOp()) == Phase::After ||
           of(value).kind == Role::Partial;
  }
  LogicalResult placeInPhase(Operation *op);
  LogicalResult visit(Operation *op);
  LogicalResult visitEdges(DataFlowOpInterface op);
  bool followRule(Operation *op);

  int64_t batch = 0;
  DenseMap<Value, Role> roles;
  DenseMap<Operation *, Phase> phases;
  /// Values that no weight goes into.
  llvm::DenseSet<Value> data;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_MICROBATCH_BATCHROLES_H
