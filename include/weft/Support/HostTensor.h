// A whole tensor in host memory.

#ifndef WEFT_SUPPORT_HOSTTENSOR_H
#define WEFT_SUPPORT_HOSTTENSOR_H

#include "weft/Support/Shape.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace weft {

/// Row-major and dense. A bool is one byte, 0 or 1.
class HostTensor {
public:
  HostTensor() : HostTensor(TensorType()) {}
  /// All zeros. The shape must be valid.
  explicit HostTensor(TensorType type)
      : tensorType(std::move(type)), storage(tensorType.bytes()) {}

  const TensorType &type() const { return tensorType; }
  DType dtype() const { return tensorType.dtype; }
  const Shape &shape() const { return tensorType.shape; }

  absl::Span<std::byte> bytes() { return absl::MakeSpan(storage); }
  absl::Span<const std::byte> bytes() const { return storage; }

  /// The elements. `T` must be the type that stores dtype().
  template <Element T>
  absl::Span<T> values() {
    return absl::MakeSpan(reinterpret_cast<T *>(storage.data()),
                          storage.size() / sizeof(T));
  }
  template <Element T>
  absl::Span<const T> values() const {
    return absl::MakeSpan(reinterpret_cast<const T *>(storage.data()),
                          storage.size() / sizeof(T));
  }

  /// The elements, each cast to `T`. Floats saturate as integers, and NaN gives
  /// 0.
  template <Element T>
  std::vector<T> toVector() const {
    return dispatch(dtype(), [&]<class Stored>(Stored) {
      std::vector<T> result;
      result.reserve(shape().elements());
      for (Stored value : values<Stored>())
        result.push_back(cast<T>(value));
      return result;
    });
  }

  /// Compares types and bits.
  bool operator==(const HostTensor &) const = default;

private:
  template <class T, class Stored>
  static T cast(Stored value) {
    if constexpr (isInteger(dtypeOf<T>()) && isFloat(dtypeOf<Stored>()))
      return std::isnan(double(value))
                 ? 0
                 : T(std::clamp<long double>(value,
                                             std::numeric_limits<T>::min(),
                                             std::numeric_limits<T>::max()));
    else
      return static_cast<T>(value);
  }
  TensorType tensorType;
  std::vector<std::byte> storage;
};

} // namespace weft

#endif // WEFT_SUPPORT_HOSTTENSOR_H
