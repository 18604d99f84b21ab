#include "weft/Support/Shape.h"

#include "weft/Support/Status.h"

#include "absl/strings/str_join.h"

#include <algorithm>
#include <ostream>

namespace weft {

int64_t Shape::elements() const {
  int64_t count = 1;
  for (int64_t size : sizes)
    count *= size;
  return count;
}

absl::Status Shape::validate() const {
  if (rank() > MaxRank)
    return invalidArgument("a shape has ", rank(), " dimensions; the limit is ",
                           MaxRank);
  // Empty dimensions count as 1, so that strides cannot overflow either.
  int64_t count = 1;
  for (int64_t size : sizes) {
    if (size < 0)
      return invalidArgument("shape ", toString(*this), " has a negative size");
    if (size > MaxElements / count)
      return invalidArgument("shape ", toString(*this),
                             " is past the limit of 2^48 elements");
    count *= std::max<int64_t>(size, 1);
  }
  return absl::OkStatus();
}

Shape Shape::with(int64_t dim, int64_t size) const {
  Shape result = *this;
  dim += dim < 0 ? rank() : 0;
  if (dim >= 0 && dim < rank())
    result.sizes[dim] = size;
  return result;
}

std::vector<int64_t> Shape::strides() const {
  std::vector<int64_t> result(rank(), 1);
  for (int dim = rank() - 1; dim > 0; --dim)
    result[dim - 1] = result[dim] * sizes[dim];
  return result;
}

std::string toString(const Shape &shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string toString(const TensorType &type) {
  return toString(type.dtype) + toString(type.shape);
}

std::ostream &operator<<(std::ostream &out, const Shape &shape) {
  return out << toString(shape);
}

std::ostream &operator<<(std::ostream &out, const TensorType &type) {
  return out << toString(type);
}

} // namespace weft
