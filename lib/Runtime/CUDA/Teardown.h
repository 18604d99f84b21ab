// Ends NCCL's communicators. Each way of doing so can block for ever, so other
// threads do it, and are left behind after a deadline.

#ifndef WEFT_RUNTIME_CUDA_TEARDOWN_H
#define WEFT_RUNTIME_CUDA_TEARDOWN_H

#include "Libraries.h"

#include <future>

namespace weft::cuda {

class Teardown {
public:
  /// Starts to abort them, and returns at once.
  void abort(const std::vector<ncclComm_t> &members);
  /// Starts to finalize and destroy idle ones, a list at a time.
  void destroy(std::vector<std::vector<ncclComm_t>> lists);

  /// Whether all that was started ended within the time. If not, NCCL may still
  /// use the GPUs.
  bool wait(double seconds);

private:
  void start(std::function<bool()> work);

  std::vector<std::future<bool>> results;
};

/// Keeps `owner` until the process ends, where destroying it could block.
void keepForever(std::shared_ptr<void> owner);

template <class T>
void abandon(T owner) {
  keepForever(std::make_shared<T>(std::move(owner)));
}

} // namespace weft::cuda

#endif // WEFT_RUNTIME_CUDA_TEARDOWN_H
