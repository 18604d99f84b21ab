#include "SourceOp.h"

#include "Importer.h"
#include "Syntax.h"

namespace weft::ir::hlo {

ArrayRef<Attribute> entriesOf(Attribute list) {
  auto array = llvm::dyn_cast_if_present<mlir::ArrayAttr>(list);
  return array ? array.getValue() : ArrayRef<Attribute>();
}

Attribute fieldOf(Attribute list, StringRef key) {
  for (Attribute entry : entriesOf(list))
    if (auto named = dyn_cast<mlir::DictionaryAttr>(entry);
        named && named.contains(key))
      return named.get(key);
  return {};
}

StringRef wordOf(Attribute word) {
  auto text = llvm::dyn_cast_if_present<mlir::StringAttr>(word);
  return text ? text.getValue() : "";
}

Attribute attributeOf(Operation *op, ArrayRef<StringRef> names) {
  auto properties = llvm::dyn_cast_if_present<mlir::DictionaryAttr>(
      op->getPropertiesAsAttribute());
  for (StringRef name : names)
    if (Attribute found = properties && properties.contains(name)
                              ? properties.get(name)
                              : op->getDiscardableAttr(name))
      return found;
  return {};
}

StringRef targetOf(Operation *op) {
  if (kindOf(op) != "custom_call")
    return "";
  ArrayRef<Attribute> unnamed = entriesOf(op->getDiscardableAttr(Unnamed));
  return wordOf(unnamed.empty() ? attributeOf(op, {"call_target_name"})
                                : unnamed[0]);
}

std::pair<StringRef, StringRef> comparisonOf(Operation *compare) {
  SmallVector<Attribute> words(entriesOf(compare->getDiscardableAttr(Unnamed)));
  words.append({attributeOf(compare, {"comparison_direction"}),
                attributeOf(compare, {"compare_type"})});
  return {wordOf(words[0]), wordOf(words[1])};
}

SourceOp::SourceOp(Importer &importer, Operation *op, ValueRange operands,
                   TensorType type)
    : importer(importer), op(op), b(importer.b), type(std::move(type)) {
  for (Value operand : operands)
    x.push_back(b(operand));
}

bool SourceOp::ok() const { return !importer.hasFailed; }

bool SourceOp::expect(bool holds, const llvm::Twine &what) {
  if (!holds && ok())
    importer.fail(op) << "malformed " << op->getName().getStringRef()
                      << ": expected " << what.str();
  return ok();
}

Values SourceOp::refuse(const llvm::Twine &what, const llvm::Twine &help) {
  if (!ok())
    return {};
  mlir::InFlightDiagnostic error = importer.fail(op);
  error << "cannot import " << what.str();
  if (!help.isTriviallyEmpty())
    error.attachNote() << "help: " << help.str();
  return {};
}

int64_t SourceOp::number(Attribute value) {
  auto integer = llvm::dyn_cast_if_present<mlir::IntegerAttr>(value);
  int64_t found = integer
                      ? integer.getValue().trySExtValue().value_or(INT64_MAX)
                      : INT64_MAX;
  return expect(found >= -Shape::MaxElements && found <= Shape::MaxElements,
                "an integer of at most 48 bits")
             ? found
             : 0;
}

Dims SourceOp::numbers(Attribute list) {
  constexpr int64_t MaxCount = 1 << 21;
  SmallVector<Attribute> entries(entriesOf(list));
  if (auto array = llvm::dyn_cast_if_present<mlir::DenseI64ArrayAttr>(list))
    for (int64_t value : array.asArrayRef())
      entries.push_back(b.getI64IntegerAttr(value));
  else if (auto dense =
               llvm::dyn_cast_if_present<mlir::DenseIntElementsAttr>(list);
           dense && dense.size() <= MaxCount)
    llvm::append_range(entries, dense.getValues<Attribute>());
  else
    expect(!list || isa<mlir::ArrayAttr>(list), "a list of integers");
  return llvm::map_to_vector(entries,
                             [&](Attribute entry) { return number(entry); });
}

Dims SourceOp::dims(Attribute list, int64_t rank) {
  Dims found = numbers(list);
  return expect(checkDims(found, rank).ok(),
                "distinct dimensions below " + llvm::Twine(rank))
             ? found
             : Dims();
}

int64_t SourceOp::dim(Attribute value, int64_t rank) {
  int64_t found = number(value);
  return expect(found >= 0 && found < rank,
                "a dimension below " + llvm::Twine(rank))
             ? found
             : 0;
}

Dims SourceOp::each(Attribute list, int64_t rank, int64_t usual) {
  Dims found = numbers(list);
  return list && expect(std::ssize(found) == rank,
                        "a number for each dimension")
             ? found
             : Dims(rank, usual);
}

Values SourceOp::run(unsigned region, ValueRange arguments) {
  return importer.run(body(region), arguments);
}

Values SourceOp::runOnEach(ValueRange arguments, ValueRange wanted) {
  return importer.runOnEach(body(), arguments, wanted);
}

std::optional<Combiner> SourceOp::combiner(unsigned region) const {
  mlir::Block &block = body(region);
  if (block.getNumArguments() != 2 || block.back().getNumOperands() != 1)
    return std::nullopt;
  Operation *step = block.back().getOperand(0).getDefiningOp();
  if (kindOf(step) == "sharding_constraint" && step->getNumOperands() == 1)
    step = step->getOperand(0).getDefiningOp();
  if (!step || step->getNumOperands() != 2 ||
      !std::is_permutation(block.args_begin(), block.args_end(),
                           step->operand_begin()))
    return std::nullopt;
  bool isBool = dtypeOf(block.getArgument(0)) == DType::Bool;
  StringRef kind = kindOf(step);
  if (kind == "maximum" || (isBool && (kind == "or" || kind == "add")))
    return Combiner::Max;
  if (kind == "minimum" || (isBool && (kind == "and" || kind == "multiply")))
    return Combiner::Min;
  if (kind == "add" || kind == "multiply")
    return kind == "add" ? Combiner::Sum : Combiner::Product;
  return std::nullopt;
}

} // namespace weft::ir::hlo
