// What the calls of the stand-in driver share.

#ifndef WEFT_TEST_GPUSIM_DRIVERCALL_H
#define WEFT_TEST_GPUSIM_DRIVERCALL_H

#include "System.h"

namespace gpusim {

/// Runs a call that needs a context. It may throw a Fault or its result.
CUresult inContext(const std::function<void(System &)> &body);

inline void require(bool holds, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!holds)
    throw CUresult(otherwise);
}

template <class Handle>
Handle own(Handle handle) {
  require(handle && handle->device == currentDevice(),
          CUDA_ERROR_INVALID_HANDLE);
  return handle;
}

/// For a call that no graph can repeat, such as an allocation or a query. It
/// fails, and invalidates the captures that restrict this thread.
void expectNoCapture();
/// The same for a call that the stream cannot take while it is captured.
void expectNoCapture(CUstream stream, CUresult otherwise);

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_DRIVERCALL_H
