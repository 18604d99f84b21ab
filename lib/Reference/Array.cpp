#include "Array.h"

#include <cmath>
#include <cstring>

namespace weft::ir::reference {

template <class T>
static Number toNumber(T value) {
  if constexpr (std::is_integral_v<T>)
    return {.whole = int64_t(value)};
  Number number{.real = double(value)};
  if (std::isnan(number.real))
    std::memcpy(&number.whole, &value, sizeof value);
  return number;
}

template <class T>
static T fromNumber(Number number) {
  if constexpr (std::is_integral_v<T>) {
    return T(number.whole);
  } else {
    T kept;
    std::memcpy(static_cast<void *>(&kept), &number.whole, sizeof kept);
    if (std::isnan(number.real) && std::isnan(double(kept)))
      return kept;
    return T(std::conditional_t<sizeof(T) == 8, double, float>(number.real));
  }
}

Number fit(Number number, DType dtype) {
  return dispatch(dtype,
                  [&]<class T>(T) { return toNumber(fromNumber<T>(number)); });
}

bool isLess(DType dtype, Number a, Number b) {
  if (isFloat(dtype))
    return a.real < b.real;
  return dtype == DType::U64 ? uint64_t(a.whole) < uint64_t(b.whole)
                             : a.whole < b.whole;
}

Number combine(Combiner combiner, DType dtype, Number earlier, Number later) {
  auto a = uint64_t(earlier.whole), b = uint64_t(later.whole);
  switch (combiner) {
  case Combiner::Sum:
    return {earlier.real + later.real, int64_t(a + b)};
  case Combiner::Product:
    return {earlier.real * later.real, int64_t(a * b)};
  case Combiner::Min:
    return std::isnan(later.real) || isLess(dtype, later, earlier) ? later
                                                                   : earlier;
  case Combiner::Max:
    return std::isnan(later.real) || isLess(dtype, earlier, later) ? later
                                                                   : earlier;
  case Combiner::Replace:
    break;
  }
  return later;
}

void forEachIndex(const Shape &shape,
                  llvm::function_ref<void(const Index &)> visit) {
  Index index(shape.rank());
  for (int64_t left = shape.elements(); left > 0; --left) {
    visit(index);
    for (int d = shape.rank() - 1; d >= 0 && ++index[d] == shape[d]; --d)
      index[d] = 0;
  }
}

Array::Array(const HostTensor &tensor) : type(tensor.type()) {
  dispatch(type.dtype, [&]<class T>(T) {
    for (T value : tensor.values<T>())
      values.push_back(toNumber(value));
  });
}

HostTensor Array::toHost() const {
  HostTensor tensor(type);
  dispatch(type.dtype, [&]<class T>(T) {
    llvm::transform(values, tensor.values<T>().begin(), fromNumber<T>);
  });
  return tensor;
}

bool Array::contains(ArrayRef<int64_t> index) const {
  return llvm::all_of_zip(index, type.shape, [](int64_t i, int64_t size) {
    return i >= 0 && i < size;
  });
}

size_t Array::offsetOf(ArrayRef<int64_t> index) const {
  int64_t offset = 0;
  for (size_t d = 0; d < index.size(); ++d)
    offset = offset * type.shape.data()[d] + index[d];
  return offset;
}

} // namespace weft::ir::reference
