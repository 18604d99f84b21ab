// Changes the size of one factor throughout a composite's body, which is also
// the proof that the op can be split along it.
//
// The factor is followed from the body's arguments through each op's own factor
// rule. It must reach each result where the composite's rule says. A value that
// no argument reaches, such as a broadcast, is made again in the new size.

#include "weft/Dialect/Composite.h"
#include "weft/Dialect/OpFacts.h"

namespace weft::ir {
namespace {

/// What the factor is to a value.
struct Role {
  enum Kind : uint8_t {
    Plain,
    /// The factor is a digit of the index along `dim`, with the place value
    /// `stride`. A reshape can put other digits on both sides of it.
    Split,
    /// The value is a sum over the factor.
    Partial
  };
  Kind kind = Plain;
  int64_t dim = 0, stride = 1;

  bool operator==(const Role &) const = default;
};

/// The roles of an op's operands, followed by those of its results.
using Roles = SmallVector<Role>;

/// Parts of a sum would each be rounded to a narrow dtype.
bool holdsSums(Value value) {
  return accumulatorOf(dtypeOf(value)) == dtypeOf(value);
}

Role roleIn(const FactorRule &rule, const FactorRule::Dims &dims, int factor,
            int64_t stride) {
  for (auto [d, dim] : llvm::enumerate(dims)) {
    int64_t minor = 1;
    for (int own : llvm::reverse(dim)) {
      if (own == factor)
        return {Role::Split, int64_t(d), stride * minor};
      minor *= rule.factors[own].size;
    }
  }
  return {};
}

/// The role of the same elements, stacked or sliced into `to`.
Role alongEdge(Role role, Value from, Value to) {
  if (role.kind == Role::Split)
    role.dim += shapeOf(to).rank() - shapeOf(from).rank();
  return role;
}

class Resizer {
public:
  Resizer(mlir::Block &body, const FactorRule &rule, int factor)
      : body(body), rule(rule), factor(factor),
        size(rule.factors[factor].size) {}

  /// Finds every value's role. It only adds ops, which leave the body as valid
  /// as it was.
  bool analyze() {
    for (auto [argument, dims] : llvm::zip(body.getArguments(), rule.operands))
      assign(argument, roleIn(rule, dims, factor, 1));
    for (size_t known = 0; std::exchange(known, roles.size()) != roles.size();)
      follow(body);
    return fit(body) &&
           llvm::all_of_zip(
               body.back().getOpOperands(), rule.results,
               [&](mlir::OpOperand &yield, const FactorRule::Dims &dims) {
                 Role role = roleIn(rule, dims, factor, 1);
                 return provide(yield, role.kind == Role::Split
                                           ? role
                                           : Role{Role::Partial});
               });
  }

  void resize(int64_t wanted) {
    for (auto [value, role] : roles)
      if (Shape shape = shapeOf(value); role.kind == Role::Split)
        value.setType(
            toMLIR(value.getContext(),
                   {dtypeOf(value),
                    shape.with(role.dim, shape[role.dim] / size * wanted)}));
    body.walk<mlir::WalkOrder::PreOrder>([](Operation *op) {
      adoptTypes(op);
      return isa<CompositeOp>(op) ? mlir::WalkResult::skip()
                                  : mlir::WalkResult::advance();
    });
  }

private:
  void assign(Value value, Role role) {
    if (role.kind != Role::Plain)
      roles[value] = role;
  }

  /// Finds the one of `sizes`, major first, that holds the digit at `stride`.
  std::optional<Role> locate(ArrayRef<int64_t> sizes, int64_t stride) const {
    int64_t minor = 1;
    for (int64_t d = std::ssize(sizes) - 1;
         d >= 0 && sizes[d] > 0 && stride > 0; minor *= sizes[d--])
      if (stride % minor == 0 && minor * sizes[d] % (stride * size) == 0)
        return Role{Role::Split, d, stride / minor};
    return std::nullopt;
  }

  /// What follows from the Split role of the op's tensor number `known`.
  std::optional<Roles> rolesOfSplit(Operation *op, size_t known,
                                    Role role) const {
    size_t operands = op->getNumOperands();
    if (isa<ReshapeOp>(op)) {
      std::array shapes = {shapeOf(op->getOperand(0)),
                           shapeOf(op->getResult(0))};
      Roles both(2, role);
      std::optional other =
          locate(llvm::to_vector(shapes[1 - known]),
                 role.stride * shapes[known].strides()[role.dim]);
      if (!other)
        return std::nullopt;
      both[1 - known] = *other;
      return both;
    }
    auto shardable = dyn_cast<Shardable>(op);
    if (!shardable)
      return std::nullopt;
    FactorRule own = shardable.factorRule();
    const FactorRule::Dim &dim =
        (known < operands ? own.operands[known]
                          : own.results[known - operands])[role.dim];
    std::optional digit = locate(
        llvm::map_to_vector(dim, [&](int f) { return own.factors[f].size; }),
        role.stride);
    if (!digit || !canRunOnParts(op, own, dim[digit->dim]))
      return std::nullopt;

    Roles all;
    for (const FactorRule::Dims &dims :
         llvm::concat<FactorRule::Dims>(own.operands, own.results))
      all.push_back(roleIn(own, dims, dim[digit->dim], digit->stride));
    for (mlir::OpResult result : op->getResults()) {
      Role &made = all[operands + result.getResultNumber()];
      if (made.kind == Role::Split)
        continue;
      if (own.combiner != Combiner::Sum || !holdsSums(result))
        return std::nullopt;
      made = {Role::Partial};
      // What a scatter adds to would be counted in every part.
      for (mlir::OpOperand &operand : op->getOpOperands())
        if (Role &given = all[operand.getOperandNumber()];
            given.kind == Role::Plain && isLinearIn(operand))
          given = {Role::Partial};
    }
    return all;
  }

  /// What follows from the Partial role of the operand number `known`.
  static std::optional<Roles> rolesOfSum(Operation *op, size_t known) {
    // Integers must wrap before they become floats.
    if (!llvm::all_of(op->getResults(), holdsSums) ||
        isFloat(dtypeOf(op->getOperand(known))) !=
            isFloat(dtypeOf(op->getResult(0))))
      return std::nullopt;
    Roles all(op->getNumOperands() + op->getNumResults(), {Role::Partial});
    for (mlir::OpOperand &operand : op->getOpOperands())
      if (op->hasTrait<trait::Bilinear>() ? operand.getOperandNumber() != known
                                          : !isLinearIn(operand))
        all[operand.getOperandNumber()] = {};
    return all;
  }

  /// All are Plain if the factor does not reach the op.
  std::optional<Roles> rolesOf(Operation *op) const {
    for (auto [i, operand] : llvm::enumerate(op->getOperands()))
      if (Role role = roles.lookup(operand); role.kind != Role::Plain)
        return role.kind == Role::Split ? rolesOfSplit(op, i, role)
                                        : rolesOfSum(op, i);
    return Roles(op->getNumOperands() + op->getNumResults());
  }

  void follow(mlir::Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (auto flows = dyn_cast<DataFlowOpInterface>(op)) {
        followEdges(flows);
      } else if (std::optional all = rolesOf(&op)) {
        for (auto [result, role] : llvm::zip(
                 op.getResults(), llvm::drop_begin(*all, op.getNumOperands())))
          assign(result, role);
      }
    }
  }

  void followEdges(DataFlowOpInterface op) {
    for (const Edge &edge : op.edges())
      for (mlir::OpOperand *source : edge.sources)
        for (Value target : edge.targets)
          if (Role role =
                  alongEdge(roles.lookup(source->get()), source->get(), target);
              role.kind == Role::Split && role.dim >= 0)
            roles.try_emplace(target, role);
    for (mlir::Region &region : op->getRegions())
      follow(region.front());
  }

  /// Gives every op the operands that its roles call for.
  bool fit(mlir::Block &block) {
    return llvm::all_of(block.without_terminator(), [&](Operation &op) {
      if (auto flows = dyn_cast<DataFlowOpInterface>(op))
        return fitEdges(flows);
      std::optional all = rolesOf(&op);
      return all && provideAll(&op, *all);
    });
  }

  bool fitEdges(DataFlowOpInterface op) {
    for (const Edge &edge : op.edges())
      for (mlir::OpOperand *source : edge.sources)
        if (!provide(*source, alongEdge(roles.lookup(edge.targets[0]),
                                        edge.targets[0], source->get())))
          return false;
    return llvm::none_of(op->getOperands(),
                         [&](Value operand) {
                           return roles.lookup(operand).kind == Role::Partial;
                         }) &&
           llvm::all_of(op->getRegions(), [&](mlir::Region &region) {
             return fit(region.front());
           });
  }

  bool provideAll(Operation *op, ArrayRef<Role> all) {
    for (auto [operand, role] : llvm::zip(op->getOpOperands(), all))
      if (!provide(operand, role))
        return false;
    return true;
  }

  bool provide(mlir::OpOperand &operand, Role wanted) {
    Value value = operand.get();
    if (Role role = roles.lookup(value);
        role.kind != Role::Plain || wanted.kind == Role::Plain)
      return role == wanted;
    if (wanted.kind == Role::Partial)
      return isSplatOf(value, 0);
    if (!parts.contains({value, wanted.dim, wanted.stride})) {
      Value part = makePart(value, wanted);
      parts[{value, wanted.dim, wanted.stride}] = part;
    }
    Value part = parts.at({value, wanted.dim, wanted.stride});
    if (part)
      operand.set(part);
    return bool(part);
  }

  /// Null if the value differs along the factor.
  Value makePart(Value value, Role wanted) {
    Operation *op = value.getDefiningOp();
    std::optional all = op && op->getNumResults() == 1 && wanted.dim >= 0
                            ? rolesOfSplit(op, op->getNumOperands(), wanted)
                            : std::nullopt;
    if (!all)
      return {};
    Operation *copy = mlir::OpBuilder(op).clone(*op);
    assign(copy->getResult(0), wanted);
    return provideAll(copy, *all) ? copy->getResult(0) : Value();
  }

  mlir::Block &body;
  const FactorRule &rule;
  int factor;
  int64_t size;
  DenseMap<Value, Role> roles;
  DenseMap<std::tuple<Value, int64_t, int64_t>, Value> parts;
};

} // namespace

bool canSplit(CompositeOp op, const BoundRule &bound, int factor) {
  // It is never cut, so there is nothing to prove.
  if (bound.rule.factors[factor].size < 2)
    return true;
  mlir::OwningOpRef<CompositeOp> copy = op.clone();
  return Resizer(*copy->getBody(), bound.rule, factor).analyze();
}

static void resizeBody(CompositeOp op) {
  NamedRule named = namedRuleOf(op);
  mlir::Block &body = *op.getBody();
  FactorRule wanted =
      bindRule(named, op->getOperandTypes(), op->getResultTypes())->rule;
  FactorRule rule =
      bindRule(named, body.getArgumentTypes(), yieldsOf(body).getTypes())->rule;
  for (int f = 0; f < std::ssize(rule.factors); ++f) {
    if (rule.factors[f].size == wanted.factors[f].size)
      continue;
    // If `splits` was wrong, the op's verifier finds the body as it was.
    if (Resizer resizer(body, rule, f); resizer.analyze())
      resizer.resize(wanted.factors[f].size);
  }
}

void adoptTypes(Operation *op) {
  if (auto composite = dyn_cast<CompositeOp>(op))
    resizeBody(composite);
  if (auto constant = dyn_cast<ConstantOp>(op); constant && constant.isSplat())
    constant.setValueAttr(cast<mlir::DenseElementsAttr>(constant.getValue())
                              .resizeSplat(constant.getType()));
}

} // namespace weft::ir
