#include "weft/Dialect/Attributes.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weft {

// The attribute uniquer finds these by argument-dependent lookup.
template <class T>
  requires llvm::is_one_of<T, Mesh, PartitionSpec, AxisNames>::value
static llvm::hash_code hash_value(const T &value) { // NOLINT(*-naming)
  return llvm::hash_value(toString(value));
}

} // namespace weft

#include "weft/Dialect/Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "weft/Dialect/Attributes.cpp.inc"

namespace weft::ir {

using mlir::AsmParser;
using mlir::AsmPrinter;
using mlir::ParseResult;

void WeftDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "weft/Dialect/Attributes.cpp.inc"
      >();
}

/// `name`, or for a part, `name:(major)size`
static ParseResult parseAxis(AsmParser &parser, AxisNames &axes,
                             bool allowPart) {
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  AxisName &axis = axes.names.emplace_back(name.str());
  if (!allowPart || parser.parseOptionalColon())
    return success();
  return failure(parser.parseLParen() || parser.parseInteger(axis.major) ||
                 parser.parseRParen() || parser.parseInteger(axis.size));
}

/// `-`, a name, or `(axis, ...)`
static ParseResult parseValue(AsmParser &parser, AxisNames &axes) {
  if (succeeded(parser.parseOptionalMinus()))
    return success();
  if (parser.parseOptionalLParen())
    return parseAxis(parser, axes, false);
  return failure(parser.parseCommaSeparatedList([&] {
    return parseAxis(parser, axes, true);
  }) || parser.parseRParen());
}

static ParseResult parseValue(AsmParser &parser, Combiner &combiner) {
  llvm::SMLoc location = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  std::optional<Combiner> parsed = parseCombiner(name);
  if (!parsed)
    return parser.emitError(location,
                            "expected sum, product, min, max or replace");
  combiner = *parsed;
  return success();
}

static ParseResult parseValue(AsmParser &parser, PartitionSpec &spec) {
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parseValue(parser, spec.dims.emplace_back());
      }))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("partial")) &&
      (parseValue(parser, spec.combiner) || parseValue(parser, spec.partial)))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("padded")))
    spec.uneven = Uneven::Pad;
  return success();
}

static ParseResult parseValue(AsmParser &parser, Mesh &mesh) {
  llvm::SMLoc location = parser.getCurrentLocation();
  std::vector<Mesh::Dimension> axes;
  StringRef name;
  while (succeeded(parser.parseOptionalKeyword(&name))) {
    axes.push_back({name.str()});
    if (parser.parseEqual() || parser.parseInteger(axes.back().size))
      return failure();
    if (parser.parseOptionalComma())
      break;
  }
  mesh = Mesh(std::move(axes));
  if (absl::Status status = mesh.validate(); !status.ok())
    return parser.emitError(location, std::string(status.message()));
  return success();
}

template <class Attr>
static ParseResult parseInto(AsmParser &parser, Attr &attribute) {
  std::remove_cvref_t<decltype(attribute.getValue())> value{};
  if (parseValue(parser, value))
    return failure();
  attribute = Attr::get(parser.getContext(), value);
  return success();
}

ParseResult parseBare(AsmParser &parser, ShardingAttr &attribute) {
  return parseInto(parser, attribute);
}
ParseResult parseBare(AsmParser &parser, AxesAttr &attribute) {
  return parseInto(parser, attribute);
}
ParseResult parseBare(AsmParser &parser, CombinerAttr &attribute) {
  return parseInto(parser, attribute);
}

#define WEFT_DEFINE_SYNTAX(Attr)                                               \
  Attribute Attr::parse(AsmParser &parser, Type) {                             \
    Attr attribute;                                                            \
    if (parser.parseLess() || parseInto(parser, attribute) ||                  \
        parser.parseGreater())                                                 \
      return {};                                                               \
    return attribute;                                                          \
  }                                                                            \
  void Attr::print(AsmPrinter &printer) const {                                \
    printer << '<' << toString(getValue()) << '>';                             \
  }

WEFT_DEFINE_SYNTAX(MeshAttr)
WEFT_DEFINE_SYNTAX(ShardingAttr)
WEFT_DEFINE_SYNTAX(AxesAttr)
WEFT_DEFINE_SYNTAX(CombinerAttr)

} // namespace weft::ir
