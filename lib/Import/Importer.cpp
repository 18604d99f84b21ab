#include "Importer.h"

#include "Complex.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/SaveAndRestore.h"

namespace weft::ir::hlo {

/// Calls can multiply a short text.
constexpr int64_t MaxOps = 2'000'000, MaxDepth = 128;

mlir::LocationAttr pythonLineOf(Location location) {
  mlir::LocationAttr found;
  // The innermost frame comes first.
  location->walk([&](Location part) {
    auto place = dyn_cast<mlir::FileLineColRange>(part);
    bool isOwn =
        place && !place.getFilename().getValue().contains("-packages/");
    if (isOwn || (place && !found))
      found = mlir::FileLineColLoc::get(
          place.getFilename(), place.getStartLine(), place.getStartColumn());
    return isOwn ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  });
  return found;
}

bool isInTransform(Location location, StringRef name) {
  // The names come before the frames, as in "jit(f)/transpose(jvp(layer))/mul".
  std::string opening = (name + "(").str();
  for (auto named = dyn_cast<mlir::NameLoc>(location); named;
       named = dyn_cast<mlir::NameLoc>(named.getChildLoc())) {
    StringRef text = named.getName();
    for (size_t at = text.find(opening); at != StringRef::npos;
         at = text.find(opening, at + 1))
      if (at == 0 || text[at - 1] == '/' || text[at - 1] == '(')
        return true;
  }
  return false;
}

const Rule *ruleFor(StringRef kind) {
  static const Rules All = [] {
    Rules rules;
    for (auto add :
         {addAnnotationRules, addCollectiveRules, addCustomCallRules,
          addElementwiseRules, addFunctionRules, addLayoutRules, addLookupRules,
          addLoopRules, addPerDeviceRules, addProductRules, addRandomRules,
          addReductionRules, addSortingRules})
      add(rules);
    return rules;
  }();
  auto found = All.find(kind);
  return found == All.end() ? nullptr : &found->second;
}

const Rule *ruleFor(Operation *op) {
  return op->isRegistered()            ? nullptr
         : kindOf(op) == "custom_call" ? ruleFor(("@" + targetOf(op)).str())
                                       : ruleFor(kindOf(op));
}

const Rule *Importer::choose(Operation *op) const {
  auto isComplex = [&](Value value) { return complex.contains(value); };
  return llvm::any_of(op->getOperands(), isComplex) ||
                 llvm::any_of(op->getResults(), isComplex)
             ? complexRuleFor(op)
             : ruleFor(op);
}

void Importer::retype() {
  auto visit = [&](Value value) {
    auto tensor = dyn_cast<mlir::RankedTensorType>(value.getType());
    auto pair =
        tensor ? dyn_cast<mlir::ComplexType>(tensor.getElementType()) : nullptr;
    if (pair && isa<mlir::FloatType>(pair.getElementType())) {
      Dims sizes(tensor.getShape());
      sizes.push_back(2);
      value.setType(tensor.clone(sizes, pair.getElementType()));
      complex.insert(value);
    } else if (auto opaque = dyn_cast<mlir::OpaqueType>(value.getType());
               opaque && opaque.getTypeData() == "token") {
      value.setType(b.typeFor(DType::Bool, {}));
      tokens.insert(value);
    }
  };
  source.walk([&](Operation *op) {
    llvm::for_each(op->getResults(), visit);
    for (mlir::Region &region : op->getRegions())
      llvm::for_each(region.getArguments(), visit);
    if (auto function = dyn_cast<FuncOp>(op);
        function && !function.empty() && !function.front().empty())
      function.setType(
          b.getFunctionType(function.front().getArgumentTypes(),
                            function.front().back().getOperandTypes()));
  });
}

mlir::InFlightDiagnostic Importer::fail(Operation *op) {
  hasFailed = true;
  mlir::LocationAttr line = pythonLineOf(op->getLoc());
  return mlir::emitError(line ? Location(line) : b.getLoc());
}

bool Importer::haveTypes(ValueRange made, ValueRange originals) const {
  return made.size() == originals.size() &&
         llvm::all_of_zip(made, originals, [&](Value value, Value original) {
           TensorType wanted = typeOf(original);
           return typeOf(value) == wanted ||
                  (lanes && wanted.shape.rank() == 0 &&
                   typeOf(value) == TensorType{wanted.dtype, *lanes});
         });
}

Values Importer::operandsOf(Operation *op, ValueRange originals) {
  Values operands;
  for (Value original : originals) {
    Value value = values.lookup(original);
    if (!value || (lanes && shapeOf(original).rank() > 0)) {
      fail(op) << (value ? "cannot import a region of scalars that uses a "
                           "larger tensor"
                         : "a value is used before it is made");
      return {};
    }
    operands.push_back(lanes ? b(value).broadcast(*lanes) : value);
  }
  return operands;
}

Values Importer::run(mlir::Block &block, ValueRange arguments,
                     ValueRange wanted) {
  Operation *owner = block.getParentOp();
  if (hasFailed)
    return {};
  if (!haveTypes(arguments, block.getArguments()))
    fail(owner) << "malformed " << owner->getName().getStringRef()
                << ": its region does not take what it is given";
  else if (!open.insert(&block).second || open.size() > MaxDepth)
    fail(owner) << "calls and regions nest past the limit of " << MaxDepth;
  if (hasFailed)
    return {};

  for (auto [original, value] : llvm::zip(block.getArguments(), arguments))
    values[original] = value;
  for (Operation &op : llvm::drop_end(block))
    if (!hasFailed)
      import(&op);
  Values results =
      hasFailed
          ? Values()
          : operandsOf(&block.back(),
                       wanted.empty() ? block.back().getOperands() : wanted);
  for (Value argument : block.getArguments())
    values.erase(argument);
  for (Operation &op : block)
    for (Value result : op.getResults())
      values.erase(result);
  open.erase(&block);
  return results;
}

Values Importer::runOnEach(mlir::Block &block, ValueRange arguments,
                           ValueRange wanted) {
  llvm::SaveAndRestore restore(lanes, std::optional(shapeOf(arguments[0])));
  return run(block, arguments, wanted);
}

FuncOp Importer::calleeOf(Operation *op) const {
  auto call = dyn_cast<mlir::func::CallOp>(op);
  auto name = call ? call.getCalleeAttr()
              : kindOf(op) == "composite"
                  ? llvm::dyn_cast_if_present<mlir::FlatSymbolRefAttr>(
                        attributeOf(op, {"decomposition"}))
                  : nullptr;
  return name ? symbols.lookup<FuncOp>(name.getAttr()) : nullptr;
}

Values Importer::build(Operation *op, ValueRange operands) {
  if (FuncOp callee = calleeOf(op))
    return run(callee.front(), operands);
  TensorType type =
      op->getNumResults() > 0 ? typeOf(op->getResult(0)) : TensorType();
  if (lanes && !operands.empty())
    type.shape = *lanes;
  SourceOp source(*this, op, operands, type);
  const Rule &rule = *choose(op);
  auto has = [](int wanted, unsigned found) {
    return wanted == Rule::Any || wanted == int(found);
  };
  if (!source.expect(has(rule.operands, op->getNumOperands()) &&
                         has(rule.results, op->getNumResults()) &&
                         has(rule.regions, op->getNumRegions()),
                     "other numbers of operands, results or regions"))
    return {};
  if (lanes && rule.kind == Rule::Moves)
    return operands;
  if (lanes && rule.kind != Rule::Elementwise)
    return source.refuse("a region of scalars that holds a " + kindOf(op));

  mlir::Block *block = b.getInsertionBlock();
  Operation *before = block->empty() ? nullptr : &block->back();
  bool isPlace = kindOf(op) == "while" || kindOf(op) == "custom_call";
  if (isPlace)
    place.push_back(count);
  Values results = rule.build(source);
  place.pop_back_n(isPlace);
  finish({before ? std::next(before->getIterator()) : block->begin(),
          block->end()});
  return results;
}

/// What follows may then trust every op's types. Those in regions have had
/// their turn, and those that name axes must wait until their block is in the
/// module.
void Importer::finish(llvm::iterator_range<mlir::Block::iterator> made) {
  for (Operation &op : made) {
    if (!hasFailed && op.getNumRegions() == 0 && !op.hasAttr("axes") &&
        !isa<ConstraintOp>(op))
      hasFailed = failed(op.getName().verifyInvariants(&op));
    // A constant may come to serve both passes.
    if (isBackward && !isa<ConstantOp>(op))
      op.setAttr(attr::Phase, b.getStringAttr(BackwardPhase));
  }
}

void Importer::import(Operation *op) {
  Location outer = b.getLoc();
  if (mlir::LocationAttr line = pythonLineOf(op->getLoc()))
    b.setLoc(line);
  if (++count > MaxOps) {
    fail(op) << "with its calls inlined, the program is past the limit of "
             << MaxOps << " ops";
    return;
  }
  llvm::SaveAndRestore restore(
      isBackward, isBackward || isInTransform(op->getLoc(), "transpose"));
  Values operands = operandsOf(op, op->getOperands());
  if (isInTransform(op->getLoc(), "jvp"))
    differentiated.insert_range(
        llvm::make_filter_range(operands, llvm::IsaPred<mlir::BlockArgument>));
  Values results = hasFailed ? Values() : build(op, operands);
  if (!hasFailed &&
      SourceOp(*this, op, {}, {})
          .expect(haveTypes(results, op->getResults()), "other result types"))
    for (auto [original, value] : llvm::zip(op->getResults(), results))
      values[original] = value;
  b.setLoc(outer);
}

} // namespace weft::ir::hlo
