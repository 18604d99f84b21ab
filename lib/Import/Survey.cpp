#include "Survey.h"

#include "llvm/ADT/MapVector.h"

namespace weft::ir::hlo {
namespace {

class Survey {
public:
  explicit Survey(Importer &importer) : importer(importer) {}

  LogicalResult run(FuncOp main) {
    functions.try_emplace(main, main.getLoc());
    for (size_t i = 0; i < functions.size(); ++i) {
      auto [function, call] = functions.getArrayRef()[i];
      if (failed(visitRegions(function, call)))
        return failure();
    }
    if (lacking.empty())
      return success();
    constexpr size_t MaxNotes = 12;
    mlir::InFlightDiagnostic error = mlir::emitError(lacking.front().second);
    error << "Weft cannot run "
          << llvm::join(llvm::make_first_range(lacking), ", ");
    for (const auto &[what, line] : lacking.getArrayRef().take_front(MaxNotes))
      error.attachNote(line) << "the first use of " << what;
    error.attachNote() << "help: leave these out of the function that is "
                          "lowered, or write them with other ops";
    return failure();
  }

private:
  /// The ops in JAX's own helpers have no line but their call's.
  static Location lineOf(Operation *op, Location call) {
    mlir::LocationAttr own = pythonLineOf(op->getLoc());
    return own ? Location(own) : call;
  }

  void noteTypes(mlir::TypeRange types, Location line) {
    for (Type type : types) {
      auto tensor = dyn_cast<mlir::RankedTensorType>(type);
      Type element = tensor ? tensor.getElementType() : type;
      std::string text;
      llvm::raw_string_ostream stream(text);
      if (fromMLIR(type))
        continue;
      if (tensor && !tensor.hasStaticShape())
        stream << "dynamic shapes";
      else if (!tensor || tensor.getEncoding())
        stream << "the type " << type;
      else if (!fromMLIR(tensor.clone(ArrayRef<int64_t>())))
        stream << "the type " << element;
      else
        stream << "the type " << type << " (the limits are " << Shape::MaxRank
               << " dimensions and 2^48 elements)";
      lacking.try_emplace(text, line);
    }
  }

  LogicalResult visitRegions(Operation *owner, Location call) {
    for (mlir::Region &region : owner->getRegions()) {
      if (!region.hasOneBlock() || region.front().empty() ||
          kindOf(&region.front().back()) != "return")
        return importer.fail(owner)
               << "expected a region of one block that ends in a return";
      noteTypes(region.getArgumentTypes(), lineOf(owner, call));
      for (Operation &op : llvm::drop_end(region.front())) {
        Location line = lineOf(&op, call);
        if (FuncOp callee = importer.calleeOf(&op))
          functions.try_emplace(callee, line);
        else if (!importer.choose(&op))
          lacking.try_emplace(describe(&op), line);
        noteTypes(op.getResultTypes(), line);
        if (failed(visitRegions(&op, line)))
          return failure();
      }
    }
    return success();
  }

  static std::string describe(Operation *op) {
    return kindOf(op) == "custom_call"
               ? "the custom call " + targetOf(op).str()
               : op->getName().getStringRef().str() +
                     (ruleFor(op) ? " of complex numbers" : "");
  }

  Importer &importer;
  /// Both with the line of their first use.
  llvm::MapVector<FuncOp, Location> functions;
  llvm::MapVector<std::string, Location, llvm::StringMap<unsigned>> lacking;
};

} // namespace

LogicalResult survey(Importer &importer, FuncOp main) {
  return Survey(importer).run(main);
}

} // namespace weft::ir::hlo
