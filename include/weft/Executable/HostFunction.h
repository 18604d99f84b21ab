// A user's own kernel for CPUs.

#ifndef WEFT_EXECUTABLE_HOSTFUNCTION_H
#define WEFT_EXECUTABLE_HOSTFUNCTION_H

#include "weft/Executable/Step.h"

#include <functional>
#include <map>

namespace weft {

/// One device's shards of an op's tensors, dense and row-major. Asking for what
/// the op does not have ends the function with an exception, which fails the
/// run. So does any exception of its own.
class HostCall {
public:
  HostCall(const CallStep &step, void *const *buffers)
      : step(step), buffers(buffers) {}

  /// The size on this device of a dimension that the rule names, or of "rows".
  int64_t size(const std::string &name) const;
  /// Its size before any split, which is the one that the reference saw.
  int64_t wholeSize(const std::string &name) const;

  /// `T` must be the type that stores the tensor's dtype, such as `float` or
  /// `BFloat16`.
  template <Element T>
  absl::Span<const T> input(size_t index) const {
    return view<T>(/*isOutput=*/false, index);
  }
  /// The function must write every element.
  template <Element T>
  absl::Span<T> output(size_t index) const {
    return view<T>(/*isOutput=*/true, index);
  }

  const std::vector<TensorType> &inputTypes() const { return step.operands; }
  const std::vector<TensorType> &outputTypes() const { return step.results; }

private:
  template <class T>
  absl::Span<T> view(bool isOutput, size_t index) const {
    auto [address, count] = find(isOutput, index, dtypeOf<T>());
    return absl::MakeSpan(static_cast<T *>(address), count);
  }
  std::pair<void *, size_t> find(bool isOutput, size_t index,
                                 DType dtype) const;

  const CallStep &step;
  void *const *buffers;
};

/// It is called once for each device, on several threads at once.
using HostFunction = std::function<void(HostCall &)>;
/// By the name of the op.
using HostFunctions = std::map<std::string, HostFunction>;

} // namespace weft

#endif // WEFT_EXECUTABLE_HOSTFUNCTION_H
