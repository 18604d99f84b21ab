// Builds a weft function from a StableHLO one, op by op, with calls inlined.

#ifndef WEFT_IMPORT_IMPORTER_H
#define WEFT_IMPORT_IMPORTER_H

#include "SourceOp.h"
#include "mlir/IR/SymbolTable.h"

namespace weft::ir::hlo {

/// The line of the user's own Python that made the op, or else the nearest to
/// it; or null.
mlir::LocationAttr pythonLineOf(Location location);

/// Null if Weft has none.
const Rule *ruleFor(Operation *op);

class Importer {
public:
  explicit Importer(ModuleOp source)
      : b(source.getLoc(), source.getContext()), source(source),
        symbols(source) {}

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
  Mesh mesh;
  /// The axes of the enclosing per-device regions.
  std::vector<std::string> deviceAxes;
  bool hasFailed = false;

private:
  void import(Operation *op);

  Values operandsOf(Operation *op, ValueRange originals);
  bool haveTypes(ValueRange made, ValueRange originals) const;

  DenseMap<Value, Value> values;
  /// In a region of scalars: the shape that they stand for.
  std::optional<Shape> lanes;
  llvm::DenseSet<mlir::Block *> open;
  int64_t count = 0;
};

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_IMPORTER_H
