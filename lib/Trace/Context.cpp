#include "weft/Trace/Context.h"

#include "weft/Runtime/CPU/CpuBackend.h"

namespace weft {

struct Context::State {
  explicit State(ContextOptions options)
      : runtime(createCpuBackend(std::max(options.threads, 0)),
                options.memoryLimit),
        sink(std::move(options.sink)) {}

  Runtime runtime;
  DiagnosticSink sink;
};

Context::Context(ContextOptions options)
    : state(std::make_shared<State>(std::move(options))) {}

Runtime &Context::runtime() const {
  if (state)
    return state->runtime;
  static State defaultState({});
  return defaultState.runtime;
}

void Context::report(const Diagnostic &diagnostic) const {
  if (state && state->sink)
    state->sink(diagnostic);
}

} // namespace weft
