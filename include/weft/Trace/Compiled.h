// A jitted function, compiled for one kind of arguments.

#ifndef WEFT_TRACE_COMPILED_H
#define WEFT_TRACE_COMPILED_H

#include "weft/Planning/Plan.h"

#include <memory>

namespace weft {

namespace detail {
struct Specialization;
}

class Compiled {
public:
  explicit Compiled(
      std::shared_ptr<const detail::Specialization> specialization)
      : specialization(std::move(specialization)) {}

  /// Its inputs and outputs with their shardings, and its steps.
  const Executable &executable() const;
  Summary summary() const { return summarize(executable()); }
  /// Its memory, collectives and shardings, for reports.
  Plan plan() const;
  /// From the start of tracing to machine code.
  double compileSeconds() const;

  /// The context's sink has received these too.
  const std::vector<Diagnostic> &warnings() const;

  struct ProfileEntry {
    std::string description;
    /// The line of the first step with this description.
    SourceLocation location;
    int64_t steps = 0;
    double seconds = 0;
  };
  /// The time of all calls so far, longest first, if JitOptions::profile is
  /// set.
  std::vector<ProfileEntry> profile() const;
  /// The same as a trace for Perfetto, of the latest calls that come to 100,000
  /// steps. Every process must ask for it.
  absl::StatusOr<std::string> trace() const;

private:
  std::shared_ptr<const detail::Specialization> specialization;
};

} // namespace weft

#endif // WEFT_TRACE_COMPILED_H
