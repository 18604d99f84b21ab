// Traces a user's op as a composite, with a custom_vjp around it if the op has
// its own gradient.

#include "weft/Trace/CustomOp.h"

#include "RegionOp.h"
#include "weft/Dialect/Library.h"
#include "weft/Trace/Transforms.h"
#include "llvm/ADT/ScopeExit.h"

namespace weft {

using namespace detail;
using namespace ir;
using Tensors = OpDefinition::Tensors;

CustomOp defineOp(OpDefinition definition, Site site) {
  return {std::move(definition), site};
}

static absl::StatusOr<NamedRule> checkDefinition(const OpDefinition &op) {
  if (!isIdentifier(op.name))
    return invalidArgument("expected a name that a C function can have, but "
                           "found '",
                           op.name, "'");
  if (!op.reference)
    return invalidArgument(
        "'", op.name, "' needs a reference, which defines it in plain ops");
  if (op.tolerance && !(*op.tolerance >= 0))
    return invalidArgument("expected a tolerance of at least 0, but found ",
                           *op.tolerance);
  if (op.cuda.source.empty() && !op.cuda.blocks.empty())
    return invalidArgument("the CUDA kernel of '", op.name,
                           "' has blocks, but its source is empty");
  WEFT_ASSIGN_OR_RETURN(NamedRule rule, NamedRule::parse(op.rule));
  if (rule.mapCount() > 0)
    return invalidArgument("only vmap may put a '#' in a rule");
  return rule;
}

static std::vector<Shape> shapesOf(const Tensors &tensors) {
  std::vector<Shape> shapes;
  for (const Tensor &tensor : tensors)
    shapes.push_back(tensor.shape());
  return shapes;
}

/// Constants are made at the start of the function, so the body takes copies.
/// Returns false if it uses any other outer value.
static bool isolate(mlir::Block &body) {
  mlir::IRMapping copies;
  auto builder = mlir::OpBuilder(body.back().getContext());
  builder.setInsertionPointToStart(&body);
  bool isIsolated = true;
  body.walk([&](Operation *user) {
    for (mlir::OpOperand &operand : user->getOpOperands()) {
      Value value = operand.get();
      mlir::Block *block = value.getParentBlock();
      while (block != &body && block && block->getParentOp())
        block = block->getParentOp()->getBlock();
      if (block == &body)
        continue;
      auto constant = value.getDefiningOp<ConstantOp>();
      isIsolated &= bool(constant);
      if (constant && !copies.contains(value))
        builder.clone(*constant, copies);
      operand.set(copies.lookupOrDefault(value));
    }
  });
  return isIsolated;
}

static CudaKernelAttr toAttribute(Builder &b, const CudaKernel &kernel) {
  return kernel.source.empty()
             ? nullptr
             : b.getAttr<CudaKernelAttr>(kernel.source, kernel.blocks,
                                         kernel.threads, kernel.sharedBytes,
                                         kernel.usesAtomics);
}

/// Checks what is known once the reference has been traced.
static absl::Status checkBody(Builder &b, const OpDefinition &op,
                              const NamedRule &rule, mlir::Block &body) {
  if (yieldsOf(body).empty())
    return invalidArgument("its reference returns no tensor");
  WEFT_ASSIGN_OR_RETURN(BoundRule bound, bindRule(rule, body.getArgumentTypes(),
                                                  yieldsOf(body).getTypes()));
  if (!isolate(body))
    return invalidArgument("its reference uses a tensor that is not among its "
                           "inputs\nhelp: pass that tensor as an input");
  CudaKernelAttr kernel = toAttribute(b, op.cuda);
  return kernel ? countBlocks(kernel, bound.sizes()).status()
                : absl::OkStatus();
}

static Tensors traceComposite(const std::shared_ptr<const OpDefinition> &shared,
                              const NamedRule &rule, const Tensors &inputs,
                              Site site) {
  const OpDefinition &definition = *shared;
  RegionOp op(definition.name.c_str(), site);
  Values operands;
  for (const Tensor &input : inputs)
    operands.push_back(op.use(input));
  if (absl::Status fits = rule.bind(shapesOf(inputs), {}).status(); !fits.ok())
    op.fail(std::string(fits.message()));
  if (op.ok() && definition.cpu &&
      Tracer::current()
              ->hostOps.try_emplace(definition.name, shared)
              .first->second != shared)
    op.fail("another op in this program has that name and a host function\n"
            "help: call defineOp once and keep the op, or give each a name of "
            "its own");

  Tensors outputs;
  std::unique_ptr<mlir::Block> body;
  // The reference counts on having its inputs.
  if (op.ok())
    body = op.trace(ValueRange(operands).getTypes(), [&](ValueRange given) {
      Tensors arguments(inputs.begin(), inputs.end());
      op.fill(FlatTree(arguments), given);
      outputs = definition.reference(arguments);
      Values yields;
      for (const Tensor &output : outputs)
        if (Value value = op.use(output))
          yields.push_back(value);
      return yields;
    });
  if (op.ok())
    if (absl::Status valid = checkBody(op.builder(), definition, rule, *body);
        !valid.ok())
      op.fail(std::string(valid.message()));
  if (!op.ok()) {
    op.finish(body, {});
    return Tensors(rule.results.size(), op.error());
  }

  Builder &b = op.builder();
  CompositeOp made =
      buildComposite(b, definition.name, rule, operands, std::move(body));
  Options whole;
  for (const auto &[name, size] :
       bindRule(rule, made->getOperandTypes(), made->getResultTypes())->sizes())
    whole.values[CallStep::WholePrefix + name] = size;
  made.setOptionsAttr(whole.toAttribute(b.getContext()));
  made.setCudaAttr(toAttribute(b, definition.cuda));
  made.setHost(bool(definition.cpu));
  made.setUnchecked(!definition.checksKernels);
  if (definition.tolerance)
    made.setToleranceAttr(b.getF64FloatAttr(*definition.tolerance));
  op.fill(FlatTree(outputs), made.getResults());
  return outputs;
}

static absl::Status checkGradients(const Tensors &gradients,
                                   const Tensors &inputs) {
  if (gradients.size() != inputs.size())
    return invalidArgument(
        "expected `backward` to return ", inputs.size(),
        " gradients, but found ", gradients.size(),
        "\nhelp: return an empty tensor for an input that has none");
  for (auto [i, gradient, input] : llvm::enumerate(gradients, inputs))
    if (isFloat(input.dtype()) && !gradient.empty() && gradient.ok() &&
        gradient.type() != input.type())
      return invalidArgument("expected `backward` to give input ", i,
                             " a gradient of ", toString(input.type()),
                             ", but found ", toString(gradient.type()));
  return absl::OkStatus();
}

/// `outputs`, with the op's own gradient.
static Tensors withGradient(const OpDefinition &op, const Tensors &inputs,
                            const Tensors &outputs, Site site, Site definedAt) {
  return customVjp(
      [&](const Tensors &) { return std::pair(outputs, 0); },
      [&](int, const Tensors &cotangents) {
        Tensors gradients = op.backward(inputs, outputs, cotangents);
        absl::Status valid = checkGradients(gradients, inputs);
        return valid.ok()
                   ? gradients
                   : Tensors(inputs.size(),
                             Tensor::invalid(
                                 absl::StrCat(op.name, ": ", valid.message()),
                                 definedAt));
      },
      inputs, site);
}

Tensors CustomOp::operator()(const Tensors &inputs, Site site) const {
  // Through a std::function, the caller is a line of the standard library.
  if (StringRef(site.location.function_name()).contains("__invoke"))
    site = definedAt;
  absl::StatusOr<NamedRule> rule = checkDefinition(*shared);
  // A rule that does not parse has at most this many outputs.
  if (!rule.ok())
    return Tensors(
        std::ranges::count(shared->rule, ',') + 1,
        Tensor::invalid(absl::StrCat("defineOp: ", rule.status().message()),
                        definedAt));
  Tensors outputs = traceComposite(shared, *rule, inputs, site);
  // A gradient that uses its own op differentiates the reference there.
  if (!shared->backward || !outputs[0].ok() ||
      !Tracer::current()->opsInBackward.insert(shared.get()).second)
    return outputs;
  llvm::scope_exit leave(
      [&] { Tracer::current()->opsInBackward.erase(shared.get()); });
  Tensors results = withGradient(*shared, inputs, outputs, site, definedAt);
  // If `backward` reads an output, a second derivative goes through that, which
  // must then have the op's own gradient too.
  bool readsOutputs = llvm::any_of(outputs, [&](const Tensor &output) {
    return isFloat(output.dtype()) &&
           Tracer::current()->use(output, site).hasNUsesOrMore(2);
  });
  return readsOutputs && results[0].ok()
             ? withGradient(*shared, inputs, results, site, definedAt)
             : results;
}

} // namespace weft
