// Calls into the library: the GIL, signals, errors and warnings.

#include "Bindings.h"
#include "weft/Support/Interruption.h"

#include <mutex>

namespace weft::python {

void check(const absl::Status &status) {
  if (status.ok())
    return;
  std::vector<Diagnostic> errors = diagnosticsOf(status);
  std::vector<std::string> paths;
  for (const Diagnostic &error : errors)
    paths.insert(paths.end(), error.paths.begin(), error.paths.end());
  // A message may quote bytes of a damaged file.
  nb::module_::import_("weft._errors")
      .attr("raise_from_library")(
          nb::bytes(status.message().data(), status.message().size()),
          Line(errors[0].location.file, errors[0].location.line), paths);
}

void runReleased(const Line &line, absl::FunctionRef<void()> work,
                 double patience, const std::function<void()> &after) {
  using Clock = std::chrono::steady_clock;
  std::exception_ptr raised;
  Clock::time_point since;
  auto wantsStop = [&] {
    nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) {
      // Who presses Ctrl-C twice does not want to wait.
      patience = raised ? 0 : patience;
      raised = std::make_exception_ptr(nb::python_error());
      since = Clock::now();
    }
    return raised &&
           std::chrono::duration<double>(Clock::now() - since).count() >=
               patience;
  };
  {
    nb::gil_scoped_release release;
    AttributeToLine caller({line.first, line.second});
    Interruption interruption(std::ref(wantsStop));
    work();
  }
  if (after)
    after();
  if (raised)
    std::rethrow_exception(raised);
}

/// A checkpoint's own thread may warn too.
static std::mutex queueMutex;
static std::vector<Diagnostic> queued;

void queueDiagnostic(const Diagnostic &diagnostic) {
  std::lock_guard lock(queueMutex);
  if (diagnostic.severity == Diagnostic::Severity::Warning)
    queued.push_back(diagnostic);
}

void bindCalls(nb::module_ &module) {
  module.def("take_warnings", [] {
    std::lock_guard lock(queueMutex);
    std::vector<std::pair<std::string, Line>> all;
    for (Diagnostic &warning : std::exchange(queued, {})) {
      auto [file, line, column] = std::exchange(warning.location, {});
      all.emplace_back(toString(warning), Line(file, line));
    }
    return all;
  });
}

} // namespace weft::python
