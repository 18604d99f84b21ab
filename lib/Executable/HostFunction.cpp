#include "weft/Executable/HostFunction.h"

#include "weft/Support/Status.h"

namespace weft {

int64_t HostCall::size(const std::string &name) {
  std::optional<int64_t> found = step.option(name);
  if (!found)
    fail("it asks for the size '" + name + "', which the rule does not name");
  return found.value_or(1);
}

void HostCall::fail(const std::string &message) {
  failure.Update(invalidArgument("the host function of '", step.name,
                                 "' failed: ", message));
}

std::pair<void *, size_t> HostCall::find(bool isOutput, size_t index,
                                         DType dtype) {
  const std::vector<TensorType> &types =
      isOutput ? step.results : step.operands;
  if (index < types.size() && types[index].dtype == dtype)
    return {buffers[(isOutput ? step.operands.size() : 0) + index],
            types[index].shape.elements()};
  fail(absl::StrCat("it takes ", isOutput ? "output " : "input ", index,
                    " for ", toString(dtype), ", but ",
                    index < types.size() ? "that is " + toString(types[index])
                                         : "there is none"));
  int64_t most = 0;
  for (const auto *all : {&step.operands, &step.results})
    for (const TensorType &type : *all)
      most = std::max(most, type.shape.elements());
  return {standIns.emplace_back(most).data(),
          index < types.size() ? types[index].shape.elements() : most};
}

} // namespace weft
