#include "weft/Import/StableHlo.h"

#include "Annotations.h"
#include "Importer.h"
#include "Syntax.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/MapVector.h"

namespace weft::ir {

using namespace hlo;

bool isStableHlo(std::string_view whole) {
  for (StringRef text = whole; !text.empty();) {
    if (text.starts_with("//")) {
      text = text.split('\n').second;
      continue;
    }
    // Of strings, only the name of an op in the generic form counts.
    StringRef word = text.take_while(
        [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
    size_t length = std::max<size_t>(word.size(), 1);
    if (text.front() == '"') {
      while (length < text.size() && text[length] != '"')
        length += 1 + (text[length] == '\\');
      word =
          text.substr(++length).starts_with("(") ? text.slice(1, length) : "";
    }
    auto [dialect, rest] = word.split('.');
    if (!rest.empty() &&
        llvm::is_contained({"weft", "stablehlo", "chlo", "sdy", "mhlo", "jax"},
                           dialect))
      return dialect != "weft";
    text = text.substr(length);
  }
  return false;
}

/// Newer versions of MLIR print a byte for each bool of a long constant, where
/// this one reads a bit.
static std::string packBools(StringRef text) {
  std::string packed;
  constexpr llvm::StringLiteral Start = "dense<\"0x";
  while (text.contains(Start)) {
    auto [before, rest] = text.split(Start);
    StringRef digits = rest.take_while(llvm::isHexDigit),
              type = text = rest.substr(digits.size());
    int64_t elements = 1;
    bool isBools = type.consume_front("\"> : tensor<");
    for (int64_t size = 0; isBools && !type.starts_with("i1>");)
      isBools = !type.consumeInteger(10, size) && type.consume_front("x") &&
                !llvm::MulOverflow(elements, size, elements);
    packed += before.str() + Start.str();
    if (!isBools || elements < 2 || int64_t(digits.size() / 2) != elements) {
      packed += digits;
      continue;
    }
    std::vector<uint8_t> bits((elements + 7) / 8);
    for (int64_t i = 0; i < elements; ++i)
      bits[i / 8] |= (digits.substr(2 * i, 2) != "00") << i % 8;
    packed += llvm::toHex(bits);
  }
  return packed + text.str();
}

namespace {

/// Finds all that the functions in use hold and Weft lacks.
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
      if (isa<mlir::ComplexType>(element))
        stream << "complex numbers";
      else if (tensor && !tensor.hasStaticShape())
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
        else if (kindOf(&op) == "custom_call")
          lacking.try_emplace("the custom call " + targetOf(&op).str(), line);
        else if (!ruleFor(&op))
          lacking.try_emplace(op.getName().getStringRef().str(), line);
        noteTypes(op.getResultTypes(), line);
        if (failed(visitRegions(&op, line)))
          return failure();
      }
    }
    return success();
  }

  static StringRef targetOf(Operation *call) {
    ArrayRef<Attribute> unnamed = entriesOf(call->getDiscardableAttr(Unnamed));
    return wordOf(unnamed.empty() ? attributeOf(call, {"call_target_name"})
                                  : unnamed[0]);
  }

  Importer &importer;
  /// Both with the line of their first use.
  llvm::MapVector<FuncOp, Location> functions;
  llvm::MapVector<std::string, Location, llvm::StringMap<unsigned>> lacking;
};

} // namespace

mlir::OwningOpRef<ModuleOp> importStableHlo(const std::string &text,
                                            const std::string &fileName,
                                            MLIRContext *context) {
  loadDialects(context);
  auto source =
      mlir::parseSourceString<ModuleOp>(packBools(text), context, fileName);
  if (!source)
    return {};
  Importer importer(*source);
  auto main = importer.symbols.lookup<FuncOp>("main");
  if (!main) {
    mlir::emitError(source->getLoc(), "expected a function called main");
    return {};
  }
  if (failed(Survey(importer).run(main)) || failed(readMesh(importer)))
    return {};

  Builder &b = importer.b;
  mlir::LocationAttr line = pythonLineOf(main.getLoc());
  b.setLoc(line ? Location(line)
                : mlir::FileLineColLoc::get(context, fileName, 1, 1));
  mlir::OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  (*module)->setAttr(attr::Mesh, MeshAttr::get(context, importer.mesh));
  b.setInsertionPointToEnd(module->getBody());
  auto function = FuncOp::create(b, "main", main.getFunctionType());
  b.setInsertionPointToEnd(function.addEntryBlock());
  mlir::func::ReturnOp::create(
      b, importer.run(main.front(), function.getArguments()));
  if (!importer.hasFailed)
    annotatePorts(importer, main, function);
  if (importer.hasFailed || failed(mlir::verify(*module)))
    return {};
  return module;
}

} // namespace weft::ir
