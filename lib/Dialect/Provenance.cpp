#include "weft/Dialect/Provenance.h"

namespace weft::ir {
namespace {

/// A location within a scope: the debug location, and the attributes that ride
/// on it. A FusedLoc's dictionary holds them.
struct Carried {
  explicit Carried(Location location) : debug(location) {
    auto fused = dyn_cast<mlir::FusedLoc>(location);
    auto riders = llvm::dyn_cast_if_present<mlir::DictionaryAttr>(
        fused ? fused.getMetadata() : Attribute());
    if (!riders || fused.getLocations().size() != 1)
      return;
    debug = fused.getLocations()[0];
    phase = riders.get(attr::Phase);
    position = riders.get(attr::Position);
  }

  SmallVector<mlir::NamedAttribute, 2> attributes() const {
    SmallVector<mlir::NamedAttribute, 2> list;
    if (phase)
      list.emplace_back(attr::Phase, phase);
    if (position)
      list.emplace_back(attr::Position, position);
    return list;
  }

  Location location() const {
    MLIRContext *context = debug.getContext();
    if (!phase && !position)
      return debug;
    return mlir::FusedLoc::get(
        context, ArrayRef(debug),
        mlir::DictionaryAttr::getWithSorted(context, attributes()));
  }

  Location debug;
  Attribute phase, position;
};

} // namespace

static void forEachArgument(Operation *op,
                            llvm::function_ref<void(Value)> visit) {
  for (mlir::Region &region : op->getRegions())
    llvm::for_each(region.getArguments(), visit);
}

ProvenanceScope::ProvenanceScope(Operation *root) : root(root) {
  root->walk([](Operation *op) {
    Attribute phase = op->getDiscardableAttr(attr::Phase),
              position = op->getDiscardableAttr(attr::Position);
    // Only the attributes count, whatever a parsed location holds.
    auto carry = [&](Location location) {
      Carried carried(location);
      carried.phase = phase;
      carried.position = position;
      return carried.location();
    };
    op->setLoc(carry(op->getLoc()));
    forEachArgument(op,
                    [&](Value value) { value.setLoc(carry(value.getLoc())); });
    if (phase)
      op->removeDiscardableAttr(attr::Phase);
    if (position)
      op->removeDiscardableAttr(attr::Position);
  });
}

ProvenanceScope::~ProvenanceScope() {
  root->walk([](Operation *op) {
    Carried carried(op->getLoc());
    op->setLoc(carried.debug);
    for (mlir::NamedAttribute attribute : carried.attributes())
      op->setDiscardableAttr(attribute.getName(), attribute.getValue());
    forEachArgument(
        op, [](Value value) { value.setLoc(Carried(value.getLoc()).debug); });
  });
}

bool isBackward(Operation *op) { return bool(Carried(op->getLoc()).phase); }

std::optional<Ordinal> ordinalOf(Operation *op) {
  auto numbers = llvm::cast_if_present<mlir::DenseI64ArrayAttr>(
      Carried(op->getLoc()).position);
  if (!numbers)
    return std::nullopt;
  return Ordinal{numbers[0], numbers[1] != 0};
}

void setOrdinal(Operation *op, Ordinal ordinal) {
  Carried carried(op->getLoc());
  carried.position = mlir::DenseI64ArrayAttr::get(
      op->getContext(), {ordinal.number, ordinal.hasIterations});
  op->setLoc(carried.location());
}

Location gradientLocation(Operation *op) {
  auto backward = mlir::StringAttr::get(op->getContext(), BackwardPhase);
  Carried carried(op->getLoc());
  carried.debug = mlir::NameLoc::get(backward, carried.debug);
  carried.phase = backward;
  return carried.location();
}

void dropProvenance(Operation *root) {
  root->walk([](Operation *op) {
    op->removeDiscardableAttr(attr::Phase);
    op->removeDiscardableAttr(attr::Position);
  });
}

bool isProvenanceAttribute(StringRef name, Attribute value) {
  if (auto text = dyn_cast<mlir::StringAttr>(value))
    return name == attr::Phase && text == BackwardPhase;
  auto numbers = dyn_cast<mlir::DenseI64ArrayAttr>(value);
  return name == attr::Position && numbers && numbers.size() == 2 &&
         numbers[0] >= 0 && numbers[0] < INT32_MAX &&
         (numbers[1] == 0 || numbers[1] == 1);
}

} // namespace weft::ir
