#include "Importer.h"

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

const Rule *ruleFor(Operation *op) {
  static const Rules All = [] {
    Rules rules;
    for (auto add : {addAnnotationRules, addElementwiseRules, addFunctionRules,
                     addLayoutRules, addLookupRules, addLoopRules,
                     addPerDeviceRules, addReductionRules, addSortingRules})
      add(rules);
    return rules;
  }();
  auto found = All.find(kindOf(op));
  return found == All.end() || op->isRegistered() ? nullptr : &found->second;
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

void Importer::import(Operation *op) {
  Location outer = b.getLoc();
  if (mlir::LocationAttr line = pythonLineOf(op->getLoc()))
    b.setLoc(line);
  if (++count > MaxOps) {
    fail(op) << "with its calls inlined, the program is past the limit of "
             << MaxOps << " ops";
    return;
  }
  Values operands = operandsOf(op, op->getOperands()), results;
  TensorType type =
      op->getNumResults() > 0 ? typeOf(op->getResult(0)) : TensorType();
  if (lanes && !operands.empty())
    type.shape = *lanes;
  SourceOp source(*this, op, operands, type);
  const Rule *rule = ruleFor(op);
  auto has = [](int wanted, unsigned found) {
    return wanted == Rule::Any || wanted == int(found);
  };
  mlir::Block *block = b.getInsertionBlock();
  Operation *before = block->empty() ? nullptr : &block->back();

  if (hasFailed)
    return;
  if (!rule)
    results = run(calleeOf(op).front(), operands);
  else if (!source.expect(has(rule->operands, op->getNumOperands()) &&
                              has(rule->results, op->getNumResults()) &&
                              has(rule->regions, op->getNumRegions()),
                          "other numbers of operands, results or regions"))
    return;
  else if (lanes && rule->kind == Rule::Moves)
    results = operands;
  else if (lanes && rule->kind != Rule::Elementwise)
    source.refuse("a region of scalars that holds a " + kindOf(op));
  else
    results = rule->build(source);

  // What follows may then trust every op's types. Those in regions have had
  // their turn, and those that name axes must wait until their block is in the
  // module.
  for (Operation &made : llvm::make_range(
           before ? std::next(before->getIterator()) : block->begin(),
           block->end()))
    if (rule && !hasFailed && made.getNumRegions() == 0 &&
        !made.hasAttr("axes") && !isa<ConstraintOp>(made))
      hasFailed = failed(made.getName().verifyInvariants(&made));
  if (!hasFailed &&
      source.expect(haveTypes(results, op->getResults()), "other result types"))
    for (auto [original, value] : llvm::zip(op->getResults(), results))
      values[original] = value;
  b.setLoc(outer);
}

} // namespace weft::ir::hlo
