#include "Complex.h"

#include "Importer.h"

namespace weft::ir::hlo {
namespace {

struct Complex {
  Expr real, imaginary;
};

/// A real operand has zeros for its other part.
Complex partsOf(SourceOp &op, unsigned operand) {
  Expr x = op.x[operand];
  if (!op.importer.complex.contains(op.op->getOperand(operand)))
    return {x, x.filled(0)};
  int64_t last = x.shape().rank() - 1;
  auto joined = x.getDefiningOp<ConcatenateOp>();
  auto part = [&](int i) {
    return (joined && joined.getDim() == last && joined->getNumOperands() == 2
                ? op.b(joined->getOperand(i))
                : x.slice(last, i, 1))
        .reshape(splice(x.shape(), last, 1, {}));
  };
  return {part(0), part(1)};
}

Values join(SourceOp &op, Complex z) {
  Shape shape = z.real.shape();
  int64_t last = shape.rank();
  shape.push_back(1);
  return {op.b.make<ConcatenateOp>(
      op.b.typeFor(z.real.dtype(), shape.with(last, 2)),
      Values{z.real.reshape(shape), z.imaginary.reshape(shape)}, last)};
}

/// Applies the op's usual rule to other operands, for one part of its result.
Expr applyToParts(SourceOp &op, ValueRange operands) {
  TensorType type = op.type;
  type.shape = splice(type.shape, type.shape.rank() - 1, 1, {});
  SourceOp plain(op.importer, op.op, operands, type);
  Values results = ruleFor(op.op)->build(plain);
  return op.expect(results.size() == 1 && typeOf(results[0]) == type,
                   "another result type")
             ? op.b(results[0])
             : op.b.constant(type, 0);
}

Values linear(SourceOp &op) {
  if (kindOf(op.op) == "reduce" && op.combiner() != Combiner::Sum)
    return op.refuse("a reduction of complex numbers that is no sum");
  Values reals, imaginaries;
  for (auto [i, original] : llvm::enumerate(op.op->getOperands())) {
    auto [real, imaginary] = partsOf(op, i);
    reals.push_back(real);
    imaginaries.push_back(op.importer.complex.contains(original) ? imaginary
                                                                 : real);
  }
  return join(op, {applyToParts(op, reals), applyToParts(op, imaginaries)});
}

Values bilinear(SourceOp &op) {
  auto [a, b] = partsOf(op, 0);
  auto [c, d] = partsOf(op, 1);
  auto times = [&](Expr x, Expr y) { return applyToParts(op, Values{x, y}); };
  return join(op, {times(a, c) - times(b, d), times(a, d) + times(b, c)});
}

/// Dividing by the larger part keeps the squares from overflowing.
Expr sizeOf(Complex z) {
  Expr larger = z.real.apply<AbsOp>().apply<MaxOp>(z.imaginary.apply<AbsOp>()),
       a = z.real / larger, b = z.imaginary / larger;
  Expr size = larger * (a * a + b * b).apply<SqrtOp>();
  return size.equals(size).select(size, larger);
}

Values divide(SourceOp &op) {
  auto [a, b] = partsOf(op, 0);
  Complex divisor = partsOf(op, 1);
  Expr size = sizeOf(divisor), c = divisor.real / size,
       d = divisor.imaginary / size;
  return join(op, {(a * c + b * d) / size, (b * c - a * d) / size});
}

Values exponential(SourceOp &op) {
  auto [real, angle] = partsOf(op, 0);
  Expr size = real.apply<ExpOp>();
  return join(op, {size * angle.apply<CosOp>(), size * angle.apply<SinOp>()});
}

Values convert(SourceOp &op) {
  auto [real, imaginary] = partsOf(op, 0);
  DType dtype = op.type.dtype;
  if (op.importer.complex.contains(op.op->getResult(0)))
    return join(op, {real.to(dtype), imaginary.to(dtype)});
  return {dtype == DType::Bool ? real.to(dtype).apply<OrOp>(imaginary.to(dtype))
                               : real.to(dtype)};
}

Values constant(SourceOp &op) {
  auto value =
      llvm::dyn_cast_if_present<mlir::DenseElementsAttr>(op.get("value"));
  auto type = op.b.typeFor(op.type.dtype, op.type.shape);
  if (!op.expect(value &&
                     value.getElementType() ==
                         mlir::ComplexType::get(type.getElementType()) &&
                     2 * value.size() == type.getNumElements(),
                 "all the elements of its type"))
    return {};
  SmallVector<llvm::APFloat> parts;
  for (const auto &z : value.getValues<std::complex<llvm::APFloat>>()) {
    parts.append({z.real(), z.imag()});
    if (value.isSplat())
      break;
  }
  if (!value.isSplat())
    return {op.b.make<ConstantOp>(mlir::DenseElementsAttr::get(type, parts))};
  TensorType each{op.type.dtype,
                  splice(op.type.shape, type.getRank() - 1, 1, {})};
  return join(op, {op.b.constant(each, parts[0].convertToDouble()),
                   op.b.constant(each, parts[1].convertToDouble())});
}

} // namespace

const Rule *complexRuleFor(Operation *op) {
  static const Rules All = [] {
    Rules rules = {
        {"abs", {[](SourceOp &op) { return Values{sizeOf(partsOf(op, 0))}; }}},
        {"complex",
         {[](SourceOp &op) { return join(op, {op.x[0], op.x[1]}); }, 2}},
        {"constant", {constant, 0}},
        {"convert", {convert}},
        {"divide", {divide, 2}},
        {"exponential", {exponential}},
        {"imag",
         {[](SourceOp &op) { return Values{partsOf(op, 0).imaginary}; }}},
        {"real", {[](SourceOp &op) { return Values{partsOf(op, 0).real}; }}}};
    for (StringRef name :
         {"add", "broadcast_in_dim", "concatenate", "dynamic_slice",
          "dynamic_update_slice", "gather", "negate", "pad", "reduce",
          "reshape", "reverse", "select", "slice", "subtract", "transpose",
          "dot_general", "multiply"}) {
      const Rule &usual = *ruleFor(name);
      rules[name] = {name == "dot_general" || name == "multiply" ? bilinear
                                                                 : linear,
                     usual.operands, Rule::Other, 1, usual.regions};
    }
    // These only hand their operands on.
    for (StringRef name :
         {"case", "if", "manual_computation", "reshard", "optimization_barrier",
          "sharding_constraint", "while"})
      rules[name] = *ruleFor(name);
    return rules;
  }();
  auto found = All.find(kindOf(op));
  return found == All.end() || op->isRegistered() ? nullptr : &found->second;
}

} // namespace weft::ir::hlo
