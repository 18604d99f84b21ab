#include "LibraryEntries.h"

#include "llvm/ADT/StringSwitch.h"

namespace weft::ir {

Options::Options(mlir::DictionaryAttr attribute) {
  if (attribute)
    for (mlir::NamedAttribute option : attribute)
      values[option.getName().str()] =
          cast<mlir::IntegerAttr>(option.getValue()).getInt();
}

int64_t Options::operator[](const std::string &name) const {
  auto entry = values.find(name);
  return entry == values.end() ? 0 : entry->second;
}

mlir::DictionaryAttr Options::toAttribute(MLIRContext *context) const {
  mlir::NamedAttrList list;
  for (const auto &[name, value] : values)
    list.set(name, mlir::Builder(context).getI64IntegerAttr(value));
  return list.empty() ? nullptr : list.getDictionary(context);
}

const LibraryOp *findLibraryOp(StringRef name) {
  return llvm::StringSwitch<const LibraryOp *>(name)
#define WEFT_ENTRY(Stem, name) .Case(name, &get##Stem())
#include "Entries.inc"
#undef WEFT_ENTRY
      .Default(nullptr);
}

bool isLibraryProduct(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  const LibraryOp *library =
      composite ? findLibraryOp(composite.getCallee()) : nullptr;
  return library && library->isProduct();
}

absl::StatusOr<std::vector<TensorType>>
inferLibraryOp(StringRef name, ArrayRef<TensorType> operands,
               const Options &options) {
  const LibraryOp *op = findLibraryOp(name);
  if (!op)
    return invalidArgument("there is no library op '", name.str(), "'");
  WEFT_ASSIGN_OR_RETURN(NamedRule rule, NamedRule::parse(op->rule(options)));
  std::vector<Shape> shapes;
  for (const TensorType &operand : operands)
    shapes.push_back(operand.shape);
  WEFT_RETURN_IF_ERROR(rule.bind(shapes, {}).status());
  return op->infer(operands, options);
}

absl::StatusOr<Expr> buildLibraryOp(Builder &b, StringRef name,
                                    ValueRange operands,
                                    const Options &options) {
  WEFT_RETURN_IF_ERROR(
      inferLibraryOp(name, llvm::map_to_vector(operands, typeOf), options)
          .status());
  const LibraryOp &library = *findLibraryOp(name);
  CompositeOp op = buildComposite(
      b, name, *NamedRule::parse(library.rule(options)), operands,
      buildBlock(b, operands.getTypes(), [&](ValueRange arguments) {
        return library.define(b, arguments, options);
      }));
  op.setOptionsAttr(options.toAttribute(b.getContext()));
  return b(op.getResult(0));
}

} // namespace weft::ir
