#include "weft/Dialect/Types.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/APSInt.h"

namespace weft::ir {

using mlir::DenseElementsAttr;
using mlir::RankedTensorType;

Type toMLIR(MLIRContext *context, DType dtype) {
  mlir::Builder b(context);
  unsigned bits = dtype == DType::Bool ? 1 : byteWidth(dtype) * 8;
  if (isUnsignedInteger(dtype))
    return b.getIntegerType(bits, /*isSigned=*/false);
  if (!isFloat(dtype))
    return b.getIntegerType(bits);
  if (bits == 8)
    return dtype == DType::E4M3 ? Type(b.getType<mlir::Float8E4M3FNType>())
                                : b.getType<mlir::Float8E5M2Type>();
  if (bits == 16)
    return dtype == DType::F16 ? b.getF16Type() : b.getBF16Type();
  return bits == 32 ? b.getF32Type() : b.getF64Type();
}

RankedTensorType toMLIR(MLIRContext *context, const TensorType &type) {
  return RankedTensorType::get({type.shape.data(), type.shape.size()},
                               toMLIR(context, type.dtype));
}

static std::optional<DType> elementFromMLIR(Type type) {
  if (type.isF32())
    return DType::F32;
  if (type.isBF16())
    return DType::BF16;
  if (type.isF16())
    return DType::F16;
  if (type.isF64())
    return DType::F64;
  if (type.isSignlessInteger(1))
    return DType::Bool;
  if (isa<mlir::Float8E4M3FNType>(type))
    return DType::E4M3;
  if (isa<mlir::Float8E5M2Type>(type))
    return DType::E5M2;
  for (int bits : {32, 8, 16, 64}) {
    if (type.isSignlessInteger(bits))
      return narrowestDType(DTypeProperties::Signed, bits - 1);
    if (type.isUnsignedInteger(bits))
      return narrowestDType(DTypeProperties::Unsigned, bits);
  }
  return std::nullopt;
}

std::optional<TensorType> fromMLIR(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getEncoding())
    return std::nullopt;
  std::optional<DType> dtype = elementFromMLIR(tensor.getElementType());
  Shape shape(tensor.getShape().begin(), tensor.getShape().end());
  if (!dtype || !shape.validate().ok())
    return std::nullopt;
  return TensorType{*dtype, shape};
}

bool isTensorOf(Type type, bool (*accepts)(DType)) {
  std::optional<TensorType> tensor = fromMLIR(type);
  return tensor && accepts(tensor->dtype);
}

Type boolsLike(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(toMLIR(type.getContext(), DType::Bool)) : type;
}

static DType dtypeOfType(Type type) {
  return elementFromMLIR(cast<RankedTensorType>(type).getElementType())
      .value_or(DType::F32);
}

TensorType typeOf(Value value) { return {dtypeOf(value), shapeOf(value)}; }

Shape shapeOf(Value value) {
  ArrayRef<int64_t> sizes = cast<RankedTensorType>(value.getType()).getShape();
  return {sizes.begin(), sizes.end()};
}

DType dtypeOf(Value value) { return dtypeOfType(value.getType()); }

DenseElementsAttr toAttribute(MLIRContext *context, const HostTensor &tensor) {
  RankedTensorType type = toMLIR(context, tensor.type());
  size_t size = tensor.bytes().size();
  if (tensor.dtype() == DType::Bool)
    return DenseElementsAttr::get(type,
                                  ArrayRef(tensor.values<bool>().data(), size));
  return DenseElementsAttr::getFromRawBuffer(
      type, {reinterpret_cast<const char *>(tensor.bytes().data()), size});
}

HostTensor toHost(DenseElementsAttr attribute) {
  ArrayRef<int64_t> sizes = attribute.getType().getShape();
  HostTensor tensor(
      {dtypeOfType(attribute.getType()), {sizes.begin(), sizes.end()}});
  if (tensor.dtype() == DType::Bool) {
    llvm::copy(attribute.getValues<bool>(), tensor.values<bool>().begin());
    return tensor;
  }
  // A splat's data is one element.
  ArrayRef<char> raw = attribute.getRawData();
  for (size_t at = 0; at < tensor.bytes().size(); at += raw.size())
    std::memcpy(&tensor.bytes()[at], raw.data(), raw.size());
  return tensor;
}

DenseElementsAttr splatOf(RankedTensorType type, double value) {
  DType dtype = dtypeOfType(type);
  if (dtype == DType::Bool)
    return DenseElementsAttr::get(type, value != 0);
  bool exact = false;
  llvm::APFloat number(value);
  if (isInteger(dtype)) {
    llvm::APSInt integer(type.getElementTypeBitWidth(),
                         isUnsignedInteger(dtype));
    number.convertToInteger(integer, llvm::APFloat::rmTowardZero, &exact);
    return DenseElementsAttr::get(type, llvm::APInt(integer));
  }
  if (dtype != DType::F64)
    number = llvm::APFloat(float(value));
  number.convert(
      cast<mlir::FloatType>(type.getElementType()).getFloatSemantics(),
      llvm::APFloat::rmNearestTiesToEven, &exact);
  return DenseElementsAttr::get(type, number);
}

DenseElementsAttr identityOf(RankedTensorType type, Combiner combiner) {
  // e4m3 has no infinity.
  double top = dtypeOfType(type) == DType::E4M3
                   ? 448
                   : std::numeric_limits<double>::infinity();
  if (combiner == Combiner::Min)
    return splatOf(type, top);
  if (combiner == Combiner::Max && dtypeOfType(type) != DType::Bool)
    return splatOf(type, -top);
  return splatOf(type, combiner == Combiner::Product ? 1 : 0);
}

Dims otherDims(int64_t rank, ArrayRef<int64_t> dims) {
  Dims others;
  for (int64_t d = 0; d < rank; ++d)
    if (!llvm::is_contained(dims, d))
      others.push_back(d);
  return others;
}

Shape splice(const Shape &shape, int64_t dim, int64_t count,
             ArrayRef<int64_t> sizes) {
  std::vector<int64_t> all(shape.begin(), shape.end());
  all.insert(all.erase(all.begin() + dim, all.begin() + dim + count),
             sizes.begin(), sizes.end());
  return all;
}

Shape pick(const Shape &shape, ArrayRef<int64_t> dims) {
  Shape picked;
  for (int64_t d : dims)
    picked.push_back(shape[d]);
  return picked;
}

} // namespace weft::ir
