// The results that taps and checkFinite add to a program.

#ifndef WEFT_TRACE_EXTRARESULTS_H
#define WEFT_TRACE_EXTRARESULTS_H

#include "TensorState.h"
#include "weft/Dialect/Program.h"
#include "weft/Trace/JitOptions.h"

namespace weft::detail {

class ExtraResults {
public:
  /// `module` has been prepared, and its first `own` results are the
  /// function's.
  ExtraResults(ir::ModuleOp module, size_t own);

  /// Hands the taps over, and returns checkFinite's error if there is one.
  absl::Status deliver(const std::vector<Tensor> &results,
                       const JitOptions &options) const;

private:
  struct Tap {
    size_t result;
    std::string name;
  };
  std::vector<Tap> taps;
  /// What each value of the last result means; empty without checkFinite.
  std::vector<Diagnostic> faults;
};

} // namespace weft::detail

#endif // WEFT_TRACE_EXTRARESULTS_H
