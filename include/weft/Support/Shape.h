// Shapes, and the type of a tensor.

#ifndef WEFT_SUPPORT_SHAPE_H
#define WEFT_SUPPORT_SHAPE_H

#include "weft/Support/DType.h"

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"

#include <iterator>
#include <vector>

namespace weft {

/// The sizes of a tensor's dimensions, outermost first.
class Shape {
public:
  using value_type = int64_t;
  using const_iterator = const int64_t *;

  static constexpr int MaxRank = 16;
  static constexpr int64_t MaxElements = int64_t(1) << 48;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : sizes(sizes) {}
  Shape(const std::vector<int64_t> &sizes)
      : sizes(sizes.begin(), sizes.end()) {}
  template <std::input_iterator It>
  Shape(It first, It last) : sizes(first, last) {}

  int rank() const { return int(sizes.size()); }
  /// The product of the sizes. The shape must be valid.
  int64_t elements() const;
  /// Refuses negative sizes, and shapes past MaxRank or MaxElements.
  absl::Status validate() const;

  /// A negative `dim` counts from the end. As in broadcasting, a dimension
  /// that is not there has size 1, so no query can fail.
  int64_t operator[](int64_t dim) const {
    dim += dim < 0 ? rank() : 0;
    return dim >= 0 && dim < rank() ? sizes[dim] : 1;
  }
  /// This shape with another size at `dim`, if it has that dimension.
  Shape with(int64_t dim, int64_t size) const;
  void push_back(int64_t size) { sizes.push_back(size); }

  /// How many elements apart neighbours along each dimension lie, row-major.
  std::vector<int64_t> strides() const;

  const int64_t *data() const { return sizes.data(); }
  size_t size() const { return sizes.size(); }
  const_iterator begin() const { return sizes.begin(); }
  const_iterator end() const { return sizes.end(); }

  bool operator==(const Shape &) const = default;

private:
  absl::InlinedVector<int64_t, 5> sizes;
};

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int64_t bytes() const { return shape.elements() * byteWidth(dtype); }
  bool operator==(const TensorType &) const = default;
};

/// "[2, 3]"
std::string toString(const Shape &shape);
/// "f32[2, 3]"
std::string toString(const TensorType &type);
std::ostream &operator<<(std::ostream &out, const Shape &shape);
std::ostream &operator<<(std::ostream &out, const TensorType &type);

} // namespace weft

#endif // WEFT_SUPPORT_SHAPE_H
