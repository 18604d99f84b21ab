// A stage's place in one task, which follows its loops and branches.

#ifndef WEFT_RUNTIME_PROGRAMCOUNTER_H
#define WEFT_RUNTIME_PROGRAMCOUNTER_H

#include "weft/Executable/Executable.h"

#include "absl/functional/function_ref.h"

namespace weft {

class ProgramCounter {
public:
  /// Copies a condition or an index from a device.
  using Reader = absl::FunctionRef<absl::Status(const BufferRef &, void *)>;

  void start(const ScheduleTask &task);

  /// The next of `steps` that does any work, or -1 at the end of the task.
  absl::StatusOr<int64_t> advance(const std::vector<Step> &steps, Reader read);

  /// The counters of the loops that are running, outermost first.
  const std::vector<int64_t> &counters() const { return loops; }

private:
  /// The task, a loop's body or a branch.
  struct Range {
    int64_t end;
    /// Where to go on after it.
    int64_t resume;
    /// The iterations that its loop has had then; 0 for the others.
    int64_t iterations = 0;
  };

  int64_t next = 0;
  std::vector<Range> ranges;
  std::vector<int64_t> loops;
};

} // namespace weft

#endif // WEFT_RUNTIME_PROGRAMCOUNTER_H
