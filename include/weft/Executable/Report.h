// Writes down what an executable will cost, and how its tensors lie.

#ifndef WEFT_EXECUTABLE_REPORT_H
#define WEFT_EXECUTABLE_REPORT_H

#include "absl/status/status.h"
#include "weft/Executable/Executable.h"

namespace weft {

/// What the executable does not know about itself.
struct ReportFacts {
  double compileSeconds = 0;
  std::optional<int64_t> parameters;
};

std::string textReport(const Executable &executable,
                       const ReportFacts &facts = {});
std::string jsonReport(const Executable &executable,
                       const ReportFacts &facts = {});

/// The form follows the extension: .json or .txt.
absl::Status writeReport(const std::string &path, const Executable &executable,
                         const ReportFacts &facts = {});

} // namespace weft

#endif // WEFT_EXECUTABLE_REPORT_H
