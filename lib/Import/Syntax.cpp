#include "Syntax.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/OpImplementation.h"

namespace weft::ir::hlo {

using mlir::AsmParser;
using mlir::OpAsmParser;
using mlir::OperationState;
using mlir::ParseResult;
using Delimiter = AsmParser::Delimiter;
using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;

/// Null on failure, as are the others that return an attribute.
static Attribute parseEntry(AsmParser &p);

static Attribute parseAtom(AsmParser &p) {
  mlir::Builder &b = p.getBuilder();
  char next = *p.getCurrentLocation().getPointer();
  if (StringRef("[{<(").contains(next)) {
    SmallVector<Attribute> entries;
    auto add = [&] {
      return success(bool(entries.emplace_back(parseEntry(p))));
    };
    return p.parseCommaSeparatedList(next == '['   ? Delimiter::Square
                                     : next == '{' ? Delimiter::Braces
                                     : next == '<' ? Delimiter::LessGreater
                                                   : Delimiter::Paren,
                                     add)
               ? Attribute()
               : b.getArrayAttr(entries);
  }
  if (std::string word; succeeded(p.parseOptionalKeywordOrString(&word)))
    return b.getStringAttr(word);
  if (mlir::StringAttr symbol; succeeded(p.parseOptionalSymbolName(symbol)))
    return symbol;
  if (succeeded(p.parseOptionalQuestion()))
    return b.getUnitAttr();
  int64_t number = 0;
  return p.parseInteger(number) ? Attribute() : b.getI64IntegerAttr(number);
}

/// Atoms that `x`, `->` or, inside brackets, `:` join.
static Attribute parseChain(AsmParser &p, bool isInside) {
  SmallVector<Attribute> parts;
  do {
    if (!parts.emplace_back(parseAtom(p)))
      return {};
    // The size of a part of an axis, as in "x":(2)4, and a priority, as in
    // {"x"}p1.
    const char *next = p.getCurrentLocation().getPointer();
    if (isInside && llvm::isDigit(next[0]) && !parts.emplace_back(parseAtom(p)))
      return {};
    if (isInside && next[0] == 'p' && llvm::isDigit(next[1]) && !parseAtom(p))
      return {};
  } while (succeeded(p.parseOptionalKeyword("x")) ||
           succeeded(p.parseOptionalArrow()) ||
           (isInside && succeeded(p.parseOptionalColon())));
  return parts.size() == 1 ? parts[0] : p.getBuilder().getArrayAttr(parts);
}

static Attribute parseEntry(AsmParser &p, bool isInside) {
  Attribute first = parseChain(p, isInside);
  auto key = llvm::dyn_cast_if_present<mlir::StringAttr>(first);
  if (!key || key.empty() || failed(p.parseOptionalEqual()))
    return first;
  Attribute value = parseChain(p, isInside);
  return value ? p.getBuilder().getDictionaryAttr(
                     mlir::NamedAttribute(key, value))
               : Attribute();
}

static Attribute parseEntry(AsmParser &p) { return parseEntry(p, true); }

/// Operands, values and `key = value`, in any order, perhaps in parentheses.
static ParseResult parseItems(OpAsmParser &p, OperationState &op,
                              Operands &operands, StringRef stops = ":{") {
  SmallVector<Attribute> unnamed;
  for (char next = 0;
       !stops.contains(next = *p.getCurrentLocation().getPointer());) {
    if (next == '%') {
      if (p.parseOperand(operands.emplace_back()))
        return failure();
    } else if (failed(p.parseOptionalComma()) &&
               failed(p.parseOptionalLParen()) &&
               failed(p.parseOptionalRParen())) {
      Attribute entry = parseEntry(p, false);
      if (!entry)
        return failure();
      if (auto named = dyn_cast<mlir::DictionaryAttr>(entry))
        op.attributes.set(named.begin()->getName(), named.begin()->getValue());
      else
        unnamed.push_back(entry);
    }
  }
  op.attributes.set(Unnamed, p.getBuilder().getArrayAttr(unnamed));
  return success();
}

/// `(a, b) -> c` and `a, b -> c` give every type. A plain list gives the first
/// operands', and its last one serves for the rest and for one result.
static ParseResult parseTypes(OpAsmParser &p, OperationState &op,
                              const Operands &operands) {
  SmallVector<Type> types;
  llvm::SMLoc place = p.getCurrentLocation();
  if (p.parseColonTypeList(types) || p.parseOptionalArrowTypeList(op.types))
    return failure();
  if (auto function = dyn_cast<mlir::FunctionType>(types[0])) {
    op.types.assign(function.getResults().begin(), function.getResults().end());
    return p.resolveOperands(operands, function.getInputs(), place,
                             op.operands);
  }
  if (op.types.empty())
    op.addTypes(ArrayRef(types).take_back(p.getNumResults()));
  // This one op's operands hold the parts of its result's elements.
  if (auto tensor = dyn_cast<mlir::RankedTensorType>(types[0]);
      tensor && op.name.getStringRef() == "stablehlo.complex")
    if (auto complex = dyn_cast<mlir::ComplexType>(tensor.getElementType()))
      types[0] = tensor.clone(complex.getElementType());
  types.resize(operands.size(), Type(types.back()));
  return p.resolveOperands(operands, types, place, op.operands);
}

static ParseResult parseUsual(OpAsmParser &p, OperationState &op) {
  Operands operands;
  return failure(parseItems(p, op, operands) ||
                 p.parseOptionalAttrDict(op.attributes) ||
                 parseTypes(p, op, operands));
}

/// Parses the ops that may have no operands, and then have no types.
static ParseResult parseList(OpAsmParser &p, OperationState &op) {
  Operands operands;
  return failure(
      p.parseOptionalAttrDict(op.attributes) || p.parseOperandList(operands) ||
      p.parseOptionalAttrDict(op.attributes) ||
      (operands.empty() ? succeeded(p.parseOptionalLParen()) && p.parseRParen()
                        : failed(parseTypes(p, op, operands))));
}

static ParseResult parseConstant(OpAsmParser &p, OperationState &op) {
  mlir::TypedAttr value;
  if (p.parseOptionalAttrDict(op.attributes) ||
      p.parseAttribute(value, "value", op.attributes))
    return failure();
  op.addTypes(value.getType());
  return success();
}

static ParseResult parseMesh(OpAsmParser &p, OperationState &op) {
  mlir::StringAttr name;
  if (p.parseSymbolName(name, "sym_name", op.attributes) || p.parseEqual())
    return failure();
  Attribute mesh = parseAtom(p);
  if (!mesh)
    return failure();
  op.addAttribute("mesh", mesh);
  return p.parseOptionalAttrDict(op.attributes);
}

static ParseResult parseWhile(OpAsmParser &p, OperationState &op) {
  SmallVector<OpAsmParser::Argument> arguments;
  Operands operands;
  if (p.parseAssignmentList(arguments, operands) ||
      p.parseOptionalColonTypeList(op.types) ||
      p.resolveOperands(operands, op.types, p.getNameLoc(), op.operands))
    return failure();
  for (auto [argument, type] : llvm::zip(arguments, op.types))
    argument.type = type;
  return failure(
      p.parseOptionalAttrDictWithKeyword(op.attributes) ||
      p.parseKeyword("cond") || p.parseRegion(*op.addRegion(), arguments) ||
      p.parseKeyword("do") || p.parseRegion(*op.addRegion(), arguments));
}

static ParseResult parseReduce(OpAsmParser &p, OperationState &op) {
  Operands operands, inits;
  auto parsePair = [&] {
    return failure(p.parseLParen() || p.parseOperand(operands.emplace_back()) ||
                   p.parseKeyword("init") || p.parseColon() ||
                   p.parseOperand(inits.emplace_back()) || p.parseRParen());
  };
  StringRef applied;
  if (p.parseCommaSeparatedList(parsePair) ||
      (succeeded(p.parseOptionalKeyword("applies")) &&
       p.parseKeyword(&applied)) ||
      p.parseKeyword("across"))
    return failure();
  operands.append(inits);
  Operands none;
  if (parseItems(p, op, none) || p.parseOptionalAttrDict(op.attributes) ||
      parseTypes(p, op, operands))
    return failure();

  mlir::Region &region = *op.addRegion();
  if (!applied.empty()) {
    Type scalar = op.operands.back().getType();
    mlir::OpBuilder b(p.getContext());
    mlir::Block *body = b.createBlock(&region, {}, {scalar, scalar},
                                      {op.location, op.location});
    if (!applied.starts_with("stablehlo."))
      return p.emitError(p.getNameLoc(),
                         "expected a reduce to apply a stablehlo op");
    Operation *step = b.create(op.location, b.getStringAttr(applied),
                               body->getArguments(), scalar);
    b.create(op.location, b.getStringAttr("stablehlo.return"),
             step->getResults());
    return success();
  }
  // They are listed in pairs, but the block takes all the first ones first.
  SmallVector<OpAsmParser::Argument> firsts, seconds;
  if (p.parseKeyword("reducer"))
    return failure();
  while (succeeded(p.parseOptionalLParen()))
    if (p.parseArgument(firsts.emplace_back(), true) || p.parseComma() ||
        p.parseArgument(seconds.emplace_back(), true) || p.parseRParen())
      return failure();
  firsts.append(seconds);
  return p.parseRegion(region, firsts);
}

static ParseResult parseManual(OpAsmParser &p, OperationState &op) {
  Operands operands, none;
  SmallVector<OpAsmParser::Argument> arguments;
  return failure(p.parseOperandList(operands, Delimiter::Paren) ||
                 parseItems(p, op, none, "(") ||
                 p.parseArgumentList(arguments, Delimiter::Paren, true) ||
                 p.parseRegion(*op.addRegion(), arguments) ||
                 p.parseOptionalAttrDict(op.attributes) ||
                 parseTypes(p, op, operands));
}

static ParseResult parseOp(OpAsmParser &p, OperationState &op) {
  return llvm::StringSwitch<decltype(&parseUsual)>(op.name.stripDialect())
      .Case("constant", parseConstant)
      .Case("manual_computation", parseManual)
      .Case("mesh", parseMesh)
      .Case("optimization_barrier", parseList)
      .Case("reduce", parseReduce)
      .Case("return", parseList)
      .Case("while", parseWhile)
      .Default(parseUsual)(p, op);
}

namespace {

class Placeholder : public mlir::Dialect {
public:
  Placeholder(StringRef name, MLIRContext *context, mlir::TypeID id)
      : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(parseOp);
  }

  /// What follows the attribute's kind. Kinds that no rule reads need not fit
  /// the grammar.
  Attribute parseAttribute(mlir::DialectAsmParser &p, Type) const override {
    StringRef kind;
    if (p.parseKeyword(&kind))
      return {};
    return llvm::is_contained({"comparison_direction", "comparison_type",
                               "conv", "dot", "gather", "manual_axes", "mesh",
                               "ragged_dot", "rng_algorithm", "scatter",
                               "sharding", "sharding_per_value"},
                              kind)
               ? parseAtom(p)
               : p.getBuilder().getUnitAttr();
  }
};

constexpr std::array<llvm::StringLiteral, 5> Names = {"stablehlo", "chlo",
                                                      "sdy", "mhlo", "vhlo"};

} // namespace

void loadDialects(MLIRContext *context) {
  static std::array<mlir::SelfOwningTypeID, Names.size()> ids;
  for (auto [name, id] : llvm::zip(Names, ids))
    context->getOrLoadDialect(name, id, [&] {
      return std::make_unique<Placeholder>(name, context, id);
    });
}

} // namespace weft::ir::hlo
