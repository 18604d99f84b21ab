#include "weft/Executable/HostFunction.h"

#include "absl/strings/str_cat.h"

#include <stdexcept>

namespace weft {

// A function that asked wrongly cannot safely go on, so these throw. The CPU
// back end catches that.

int64_t HostCall::size(const std::string &name) const {
  if (std::optional<int64_t> found = step.option(name))
    return *found;
  throw std::invalid_argument("it asks for the size '" + name +
                              "', which the rule does not name");
}

int64_t HostCall::wholeSize(const std::string &name) const {
  return step.option(CallStep::WholePrefix + name).value_or(size(name));
}

std::pair<void *, size_t> HostCall::find(bool isOutput, size_t index,
                                         DType dtype) const {
  const std::vector<TensorType> &types =
      isOutput ? step.results : step.operands;
  if (index < types.size() && types[index].dtype == dtype)
    return {buffers[(isOutput ? step.operands.size() : 0) + index],
            types[index].shape.elements()};
  throw std::invalid_argument(absl::StrCat(
      "it takes ", isOutput ? "output " : "input ", index, " for ",
      toString(dtype), ", but ",
      index < types.size()
          ? "that is " + toString(types[index]) +
                "\nhelp: look at inputTypes and outputTypes; 16-bit floats are "
                "BFloat16 and Float16"
          : "there is none"));
}

} // namespace weft
