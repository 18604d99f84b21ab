// A user's own kernel for CPUs.

#ifndef WEFT_EXECUTABLE_HOSTFUNCTION_H
#define WEFT_EXECUTABLE_HOSTFUNCTION_H

#include "weft/Executable/Step.h"

#include <deque>
#include <functional>
#include <map>

namespace weft {

/// One device's shards of an op's tensors, dense and row-major. Asking for what
/// the op does not have fails the call, once the function has returned.
class HostCall {
public:
  HostCall(const CallStep &step, void *const *buffers)
      : step(step), buffers(buffers) {}

  /// The size on this device of a dimension that the rule names, or of "rows".
  int64_t size(const std::string &name);

  /// `T` must be the type that stores the tensor's dtype.
  template <Element T>
  absl::Span<const T> input(size_t index) {
    return view<T>(/*isOutput=*/false, index);
  }
  /// The function must write every element.
  template <Element T>
  absl::Span<T> output(size_t index) {
    return view<T>(/*isOutput=*/true, index);
  }

  const std::vector<TensorType> &inputTypes() const { return step.operands; }
  const std::vector<TensorType> &outputTypes() const { return step.results; }

  /// Ends the run with this error. The first one counts.
  void fail(const std::string &message);
  const absl::Status &status() const { return failure; }

private:
  template <class T>
  absl::Span<T> view(bool isOutput, size_t index) {
    auto [address, count] = find(isOutput, index, dtypeOf<T>());
    return absl::MakeSpan(static_cast<T *>(address), count);
  }
  std::pair<void *, size_t> find(bool isOutput, size_t index, DType dtype);

  const CallStep &step;
  void *const *buffers;
  absl::Status failure;
  /// Memory for a function that asked wrongly, so that it can finish.
  std::deque<std::vector<uint64_t>> standIns;
};

/// It is called once for each device, on several threads at once.
using HostFunction = std::function<void(HostCall &)>;
/// By the name of the op.
using HostFunctions = std::map<std::string, HostFunction>;

} // namespace weft

#endif // WEFT_EXECUTABLE_HOSTFUNCTION_H
