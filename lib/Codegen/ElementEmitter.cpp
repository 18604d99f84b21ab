#include "ElementEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace weft::ir {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using mlir::AffineExpr;
using mlir::AffineExprKind;
using mlir::VectorType;

static bool isVector(Value value) { return isa<VectorType>(value.getType()); }

Value ElementEmitter::spread(Value value) {
  if (lanes.count == 1 || isVector(value))
    return value;
  return mlir::vector::BroadcastOp::create(
      *this, VectorType::get(lanes.count, value.getType()), value);
}

void ElementEmitter::match(llvm::MutableArrayRef<Value> values) {
  if (llvm::any_of(values, isVector))
    for (Value &value : values)
      value = spread(value);
}

template <class Op>
Value ElementEmitter::binary(Value a, Value b) {
  std::array operands = {a, b};
  match(operands);
  return Op::create(*this, operands[0], operands[1]);
}

Value ElementEmitter::both(Value a, Value b) {
  if (a && b)
    return binary<arith::AndIOp>(a, b);
  return a ? a : b;
}

Value ElementEmitter::mask() {
  Value active;
  if (lanes.active < lanes.count) {
    SmallVector<bool> bits(lanes.active, true);
    bits.resize(lanes.count, false);
    active = arith::ConstantOp::create(*this, getBoolVectorAttr(bits));
  }
  return both(active, guard ? spread(guard) : Value());
}

Value ElementEmitter::keepActive(Value value, Value otherwise) {
  Value active = mask();
  return active ? arith::SelectOp::create(*this, active, spread(value),
                                          spread(otherwise))
                : spread(value);
}

Value ElementEmitter::element(Value tensor, ArrayRef<AffineExpr> index) {
  if (Value held = state.held.lookup(tensor))
    return held;
  SmallVector<const void *, 8> key = {tensor.getAsOpaquePointer(),
                                      guard.getAsOpaquePointer()};
  for (AffineExpr position : index)
    key.push_back(position.getAsOpaquePointer());
  Value &result = known[key];
  if (result)
    return result;
  if (shapeOf(tensor).elements() == 0)
    return result =
               number(*this, computeType(getContext(), dtypeOf(tensor)), 0);
  if (tensor == state.tile)
    return result = state.readTile(*this, offsetOf(shapeOf(tensor), index));
  if (Value pointer = state.pointers.lookup(tensor))
    return result = load(pointer, typeOf(tensor), index);
  return result = compute(tensor.getDefiningOp(), index);
}

Value ElementEmitter::compute(Operation *op, ArrayRef<AffineExpr> index) {
  TensorType type = typeOf(op->getResult(0));
  if (auto pointwise = dyn_cast<Pointwise>(op)) {
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(element(operand, index));
    match(operands);
    Value result = pointwise.emitScalar(*this, operands);
    // Rounding keeps an f16's bits, and ends the search for them.
    return pointwise.keepsBits() && type.dtype != DType::F16
               ? result
               : roundTo(*this, result, type.dtype);
  }

  bool isPosition = index.size() != type.shape.size();
  if (isa<ReshapeOp>(op) &&
      (isPosition || state.pointers.contains(op->getOperand(0))))
    return element(op->getOperand(0),
                   isPosition ? index[0]
                              : linearize(getContext(), index, type.shape));
  return cast<Indexing>(op).emitElement(
      *this, isPosition ? delinearize(index[0], type.shape) : Index(index));
}

Value ElementEmitter::elementIf(Value condition, Value tensor,
                                ArrayRef<AffineExpr> index, Value otherwise) {
  llvm::SaveAndRestore narrowed(guard, both(guard, condition));
  std::array operands = {condition, element(tensor, index), otherwise};
  match(operands);
  return arith::SelectOp::create(*this, operands[0], operands[1], operands[2]);
}

AffineExpr ElementEmitter::bind(Value integer) {
  Type wide = shapedLike(integer.getType(), getI64Type());
  return state.symbolFor(wide == integer.getType()
                             ? integer
                             : arith::ExtSIOp::create(*this, wide, integer));
}

Value ElementEmitter::evaluate(AffineExpr expression) {
  auto constant = [&](int64_t value) {
    return integer(*this, getI64Type(), value);
  };
  if (auto number = dyn_cast<mlir::AffineConstantExpr>(expression))
    return constant(number.getValue());
  if (auto symbol = dyn_cast<mlir::AffineSymbolExpr>(expression))
    return state.symbols[symbol.getPosition()];
  if (isa<mlir::AffineDimExpr>(expression))
    return arith::ConstantOp::create(
        *this, getI64VectorAttr(llvm::to_vector(llvm::seq(lanes.count))));

  auto operation = cast<mlir::AffineBinaryOpExpr>(expression);
  Value a = evaluate(operation.getLHS()), b = evaluate(operation.getRHS());
  if (operation.getKind() == AffineExprKind::Add)
    return binary<arith::AddIOp>(a, b);
  if (operation.getKind() == AffineExprKind::Mul)
    return binary<arith::MulIOp>(a, b);
  // For a negative a, floor(a / b) is ~(~a / b).
  Value sign = binary<arith::ShRSIOp>(a, constant(63));
  Value quotient = binary<arith::XOrIOp>(
      binary<arith::DivUIOp>(binary<arith::XOrIOp>(a, sign), b), sign);
  if (operation.getKind() == AffineExprKind::FloorDiv)
    return quotient;
  return binary<arith::SubIOp>(a, binary<arith::MulIOp>(quotient, b));
}

Value ElementEmitter::andInRange(Value condition, AffineExpr position,
                                 int64_t size) {
  // An aligned run of lanes is inside or outside as a whole.
  if (AffineExpr start = startOfRun(position);
      start && start.isMultipleOf(lanes.count) && size % lanes.count == 0)
    position = start;
  Value value = evaluate(position);
  return both(condition, createOrFold<arith::CmpIOp>(
                             arith::CmpIPredicate::ult, value,
                             integer(*this, value.getType(), size)));
}

bool ElementEmitter::varies(AffineExpr expression) const {
  bool found = false;
  expression.walk([&](AffineExpr part) {
    auto symbol = dyn_cast<mlir::AffineSymbolExpr>(part);
    found |= isa<mlir::AffineDimExpr>(part) ||
             (symbol && isVector(state.symbols[symbol.getPosition()]));
  });
  return found;
}

AffineExpr ElementEmitter::startOfRun(AffineExpr offset) const {
  AffineExpr start = mlir::simplifyAffineExpr(offset - lane(getContext()), 1,
                                              state.symbols.size());
  return varies(start) ? AffineExpr() : start;
}

AffineExpr ElementEmitter::offsetOf(const Shape &shape,
                                    ArrayRef<AffineExpr> index) const {
  // An aligned run of lanes never crosses a multiple of its length.
  auto liftLanes = [&](auto &self, AffineExpr expression) -> AffineExpr {
    auto operation = dyn_cast<mlir::AffineBinaryOpExpr>(expression);
    if (!operation)
      return expression;
    AffineExpr a = self(self, operation.getLHS()), b = operation.getRHS();
    if (operation.getKind() == AffineExprKind::Add)
      return a + self(self, b);
    if (operation.getKind() == AffineExprKind::Mul)
      return a * b;
    AffineExpr start = startOfRun(a);
    bool aligned =
        start && start.isMultipleOf(lanes.count) && b.isMultipleOf(lanes.count);
    if (operation.getKind() == AffineExprKind::FloorDiv)
      return (aligned ? start : a).floorDiv(b);
    return aligned ? start % b + lane(getContext()) : a % b;
  };
  AffineExpr offset = index.size() == shape.size()
                          ? linearize(getContext(), index, shape)
                          : index[0];
  return mlir::simplifyAffineExpr(liftLanes(liftLanes, offset), 1,
                                  state.symbols.size());
}

Value ElementEmitter::address(Value pointer, Type element, Value offset) {
  return LLVM::GEPOp::create(*this,
                             shapedLike(offset.getType(), pointer.getType()),
                             element, pointer, offset);
}

Value ElementEmitter::addressOf(Value pointer, const TensorType &type,
                                ArrayRef<AffineExpr> index) {
  return address(pointer, storageType(getContext(), type.dtype),
                 evaluate(offsetOf(type.shape, index)));
}

uint32_t ElementEmitter::alignmentAt(Value pointer, DType dtype,
                                     AffineExpr start) const {
  int64_t width = byteWidth(dtype);
  return std::gcd(state.alignments.lookup_or(pointer, width),
                  std::gcd(start.getLargestKnownDivisor(), lanes.count) *
                      width);
}

Value ElementEmitter::loadGuarded(Value pointer, DType dtype,
                                  AffineExpr offset) {
  auto inLanes = [&](Value value) -> Value {
    return createOrFold<mlir::vector::BroadcastOp>(
        VectorType::get(lanes.count, mlir::getElementTypeOrSelf(value)), value);
  };
  Type scalar = storageType(getContext(), dtype);
  Value zero = inLanes(number(*this, scalar, 0));
  Value stored = LLVM::masked_gather::create(
      *this, zero.getType(),
      address(pointer, scalar, inLanes(evaluate(offset))), inLanes(guard),
      ValueRange(zero), uint32_t(byteWidth(dtype)));
  return fromStorage(*this,
                     lanes.count > 1
                         ? stored
                         : mlir::vector::ExtractOp::create(*this, stored, 0),
                     dtype);
}

Value ElementEmitter::load(Value pointer, const TensorType &type,
                           ArrayRef<AffineExpr> index) {
  Type scalar = storageType(getContext(), type.dtype);
  auto alignment = uint32_t(byteWidth(type.dtype));
  AffineExpr offset = offsetOf(type.shape, index);

  // Another thread may be about to write the rest of a result.
  if (guard && !state.hasMaskedLoads && !state.inputs.contains(pointer))
    return loadGuarded(pointer, type.dtype, offset);
  if (!varies(offset)) {
    InsertionGuard restore(*this);
    // Inputs do not change while a loop reads them, which LLVM cannot know.
    if (state.outerLoop && isa<mlir::AffineConstantExpr>(offset) &&
        state.inputs.contains(pointer))
      setInsertionPoint(state.outerLoop);
    Value position = evaluate(offset);
    if (guard)
      position = binary<arith::MinUIOp>(
          position, integer(*this, getI64Type(), type.shape.elements() - 1));
    return fromStorage(*this,
                       LLVM::LoadOp::create(*this, scalar,
                                            address(pointer, scalar, position),
                                            alignment),
                       type.dtype);
  }

  auto vector = VectorType::get(lanes.count, scalar);
  Value active = mask(), zero = number(*this, vector, 0), stored;
  AffineExpr start = startOfRun(offset);
  bool redirects = guard && !state.hasMaskedLoads;
  if (redirects && (isVector(guard) || type.shape.elements() < lanes.count))
    start = {};
  Value position = evaluate(start ? start : offset);
  if (redirects) {
    position = arith::SelectOp::create(*this, guard, position,
                                       integer(*this, position.getType(), 0));
    active = {};
  }
  Value first = address(pointer, scalar, position);
  if (!start)
    stored = LLVM::masked_gather::create(
        *this, vector, first,
        active ? active : number(*this, vector.clone(getI1Type()), 1),
        ValueRange(zero), alignment);
  else if (active)
    stored = LLVM::MaskedLoadOp::create(*this, vector, first, active, zero,
                                        alignment);
  else
    stored = LLVM::LoadOp::create(*this, vector, first,
                                  alignmentAt(pointer, type.dtype, start));
  return fromStorage(*this, stored, type.dtype);
}

void ElementEmitter::store(Value element, Value pointer, const TensorType &type,
                           ArrayRef<AffineExpr> index) {
  AffineExpr offset = offsetOf(type.shape, index);
  AffineExpr start = lanes.count == 1 ? offset : startOfRun(offset);
  Value stored = toStorage(*this, spread(element), type.dtype);
  // A partial vector goes in pieces. For x86, LLVM 22 turns a narrowing store
  // whose mask has one lane into one that is too wide.
  for (int64_t done = 0; done < lanes.active;) {
    auto count = int64_t(std::bit_floor(uint64_t(lanes.active - done)));
    Value piece = count == lanes.count
                      ? stored
                      : mlir::vector::ShuffleOp::create(
                            *this, stored, stored,
                            llvm::to_vector(llvm::seq(done, done + count)));
    LLVM::StoreOp::create(*this, piece,
                          address(pointer,
                                  storageType(getContext(), type.dtype),
                                  evaluate(start + done)),
                          alignmentAt(pointer, type.dtype, start + done));
    done += count;
  }
}

} // namespace weft::ir
