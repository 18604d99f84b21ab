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
        options(std::move(options)) {}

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
  if (options().sink)
    options().sink(diagnostic);
}

} // namespace weft
