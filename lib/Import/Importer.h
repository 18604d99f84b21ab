// Builds a weft function from a StableHLO one, op by op, with calls inlined.

#ifndef WEFT_IMPORT_IMPORTER_H
#define WEFT_IMPORT_IMPORTER_H

#include "PerDevice.h"
#include "mlir/IR/SymbolTable.h"

namespace weft::ir::hlo {

/// The line of the user's own Python that made the op, or else the nearest to
/// it; or null.
mlir::LocationAttr pythonLineOf(Location location);

/// Whether JAX made the op under the transform called `name`, such as "jvp".
/// Only debug_info tells.
bool isInTransform(Location location, StringRef name);

/// Null if Weft has none.
const Rule *ruleFor(StringRef kind);
const Rule *ruleFor(Operation *op);

class Importer {
public:
  explicit Importer(ModuleOp source)
      : b(source.getLoc(), source.getContext()), source(source),
        symbols(source) {}

  /// Gives the source's complex numbers and tokens the types that they will
  /// have.
  void retype();
  /// The op's rule, for the types that it has; or null.
  const Rule *choose(Operation *op) const;

  /// Imports the block's ops where the builder is. Returns what it yields, or
  /// `wanted` if that is not empty, or nothing on failure.
  Values run(mlir::Block &block, ValueRange arguments, ValueRange wanted = {});
  Values runOnEach(mlir::Block &block, ValueRange arguments, ValueRange wanted);

  /// What a value of an enclosing block has become, or null.
  Value lookUp(Value value) const { return values.lookup(value); }
  mlir::InFlightDiagnostic fail(Operation *op);
  /// The function that a call or a composite runs, or null.
  FuncOp calleeOf(Operation *op) const;

  Builder b;
  ModuleOp source;
  mlir::SymbolTable symbols;
  /// The program's, and that of the enclosing shard_maps.
  Mesh mesh, manualMesh;
  /// The axes of those.
  std::vector<ManualAxis> manualAxes;
  /// The source's values that were complex, and those that were tokens.
  llvm::DenseSet<Value> complex, tokens;
  /// The imported values that JAX read while it took a gradient.
  llvm::DenseSet<Value> differentiated;
  /// A rising number for each enclosing loop, and last for the op at hand.
  Dims place;
  bool hasFailed = false;

private:
  void import(Operation *op);
  Values build(Operation *op, ValueRange operands);
  /// Verifies what a rule has made, and marks it if it is part of a gradient.
  void finish(llvm::iterator_range<mlir::Block::iterator> made);

  Values operandsOf(Operation *op, ValueRange originals);
  bool haveTypes(ValueRange made, ValueRange originals) const;

  DenseMap<Value, Value> values;
  /// In a region of scalars: the shape that they stand for.
  std::optional<Shape> lanes;
  llvm::DenseSet<mlir::Block *> open;
  int64_t count = 0;
  bool isBackward = false;
};

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_IMPORTER_H
