// Devices that share this process's cores.

#ifndef WEFT_RUNTIME_CPU_CPUBACKEND_H
#define WEFT_RUNTIME_CPU_CPUBACKEND_H

#include <memory>

namespace weft {

class Backend;
class Processes;

/// A backend whose devices each have memory of their own, and exchange data
/// only through collectives. Zero `threads` means one for each core, shared out
/// among the processes on this machine.
std::shared_ptr<Backend>
createCpuBackend(int threads = 0,
                 const std::shared_ptr<Processes> &processes = {});

} // namespace weft

#endif // WEFT_RUNTIME_CPU_CPUBACKEND_H
