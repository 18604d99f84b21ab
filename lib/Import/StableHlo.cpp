#include "weft/Import/StableHlo.h"

#include "Meshes.h"
#include "Ports.h"
#include "Survey.h"
#include "Syntax.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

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

mlir::OwningOpRef<ModuleOp> importStableHlo(const std::string &text,
                                            const std::string &fileName,
                                            MLIRContext *context,
                                            const Mesh &mesh) {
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
  importer.retype();
  importer.manualMesh = largestMesh(importer);
  importer.mesh = mesh.axes().empty() ? importer.manualMesh : mesh;
  if (importer.hasFailed || failed(survey(importer, main)))
    return {};

  Builder &b = importer.b;
  mlir::LocationAttr line = pythonLineOf(main.getLoc());
  b.setLoc(line ? Location(line)
                : mlir::FileLineColLoc::get(context, fileName, 1, 1));
  mlir::OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  (*module)->setAttr(attr::Mesh, MeshAttr::get(context, importer.mesh));
  (*module)->setAttr(attr::RaiseAttention, b.getUnitAttr());
  b.setInsertionPointToEnd(module->getBody());
  unsigned tokens = countTokens(main);
  auto function = FuncOp::create(
      b, "main",
      b.getFunctionType(main.getArgumentTypes().drop_front(tokens),
                        main.getResultTypes().drop_front(tokens)));
  b.setInsertionPointToEnd(function.addEntryBlock());
  Values arguments;
  while (arguments.size() < tokens)
    arguments.push_back(b.constant({DType::Bool}, 0));
  llvm::append_range(arguments, function.getArguments());
  Values results = importer.run(main.front(), arguments);
  mlir::func::ReturnOp::create(
      b, ValueRange(results).drop_front(importer.hasFailed ? 0 : tokens));
  if (!importer.hasFailed)
    annotatePorts(importer, main, function);
  if (importer.hasFailed || failed(mlir::verify(*module)))
    return {};
  return module;
}

} // namespace weft::ir
