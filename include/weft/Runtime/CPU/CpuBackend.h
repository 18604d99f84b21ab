// Devices that share this process's cores.

#ifndef WEFT_RUNTIME_CPU_CPUBACKEND_H
#define WEFT_RUNTIME_CPU_CPUBACKEND_H

#include <memory>

namespace weft {

class Backend;

/// A backend whose devices each have memory of their own, and exchange data
/// only through collectives. Zero `threads` means one for each core.
std::shared_ptr<Backend> createCpuBackend(int threads = 0);

} // namespace weft

#endif // WEFT_RUNTIME_CPU_CPUBACKEND_H
