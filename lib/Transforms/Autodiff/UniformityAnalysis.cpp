#include "UniformityAnalysis.h"

#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

UniformityAnalysis::UniformityAnalysis(mlir::Block &body, ValueRange varying,
                                       AxisNames axes)
    : axes(std::move(axes)) {
  for (Value value : varying)
    causes[value] = value;
  for (size_t known = SIZE_MAX;
       std::exchange(known, causes.size()) != causes.size();)
    body.walk<mlir::WalkOrder::PreOrder>([&](Operation *op) { visit(op); });
}

bool UniformityAnalysis::usesAxis(Operation *op) const {
  auto named = op->getAttrOfType<AxesAttr>("axes");
  return named && !axes.names.empty() && named.getValue() == axes &&
         !isa<PinOp>(op);
}

Value UniformityAnalysis::varyingControlOf(Operation *op) const {
  Value control = isa<SwitchOp>(op)  ? op->getOperand(0)
                  : isa<WhileOp>(op) ? op->getResult(0)
                                     : Value();
  return control && varies(control) ? control : Value();
}

void UniformityAnalysis::pass(ValueRange targets, ValueRange sources) {
  for (auto [target, source] : llvm::zip(targets, sources))
    markAll(target, source);
}

void UniformityAnalysis::markAll(ValueRange targets, Value source) {
  if (Value origin = causes.lookup(source))
    for (Value target : targets)
      causes.try_emplace(target, origin);
}

void UniformityAnalysis::visit(Operation *op) {
  ValueRange results = op->getResults();
  mlir::Block *body =
      op->getNumRegions() > 0 ? &op->getRegion(0).front() : nullptr;
  if (usesAxis(op)) {
    if (!isa<AllReduceOp, AllGatherOp>(op))
      causes.try_emplace(results[0], results[0]);
  } else if (Value control = varyingControlOf(op)) {
    // Whatever is computed under it is selected from afterward.
    op->walk([&](Operation *inner) {
      if (inner->getNumRegions() == 0 && !isa<BarrierOp, GradOp>(inner))
        return;
      markAll(inner->getResults(), control);
      for (mlir::Region &region : inner->getRegions())
        markAll(region.getArguments(), control);
    });
  } else if (auto flows = dyn_cast<DataFlowOpInterface>(op)) {
    for (const Edge &edge : flows.edges())
      for (mlir::OpOperand *source : edge.sources)
        markAll(edge.targets, source->get());
  } else if (isa<RematOp, MapOp>(op)) {
    pass(body->getArguments(), op->getOperands());
    pass(results, yieldsOf(*body));
  } else if (auto grad = dyn_cast<GradOp>(op)) {
    pass(results, grad.getInputs());
  } else {
    // Devices that hold the same value share its cotangent; examples do not.
    if (auto custom = dyn_cast<CustomVjpOp>(op); custom && !axes.names.empty())
      pass(results, custom.getValues());
    else
      for (Value input : inputsOf(op))
        markAll(results, input);
    if (body)
      pass(body->getArguments(),
           isa<CompositeOp>(op) ? ValueRange(op->getOperands()) : results);
  }
}

} // namespace weft::ir
