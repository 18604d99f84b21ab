#include "weft/Trace/Context.h"

#include "weft/Runtime/MPI/Join.h"

namespace weft {

struct Context::State {
  explicit State(ContextOptions options)
      : runtime(options.target == Target::Cuda
                    ? createCudaBackend(options.cuda, options.sink,
                                        joinProcesses(options.processes))
                    : createCpuBackend(std::max(options.threads, 0),
                                       joinProcesses(options.processes),
                                       options.cpu),
                options.memoryLimit),
        options(std::move(options)) {
    if (std::optional warning = checkCoreBinding();
        warning && this->options.threads != 1)
      sendTo(this->options.sink, *warning);
  }

  Runtime runtime;
  ContextOptions options;
};

Context::Context(ContextOptions options)
    : state(std::make_shared<State>(std::move(options))) {}

const ContextOptions &Context::options() const {
  static const ContextOptions defaults;
  return state ? state->options : defaults;
}

Runtime &Context::runtime() const {
  if (state)
    return state->runtime;
  static State defaultState({});
  return defaultState.runtime;
}

void Context::report(const Diagnostic &diagnostic) const {
  sendTo(options().sink, diagnostic);
}

} // namespace weft
