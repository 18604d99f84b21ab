#include "weft/Executable/Timeline.h"

#include "weft/Executable/Summary.h"

#include "absl/strings/str_format.h"

#include <nlohmann/json.hpp>

namespace weft {

static std::string quoted(const std::string &text) {
  return nlohmann::json(text).dump(-1, ' ', false,
                                   nlohmann::json::error_handler_t::replace);
}

/// Returns "collective", "message" or "compute".
static std::string_view categoryOf(const Step &step) {
  if (std::holds_alternative<CollectiveStep>(step.work))
    return "collective";
  return std::holds_alternative<SendStep>(step.work) ||
                 std::holds_alternative<ReceiveStep>(step.work)
             ? "message"
             : "compute";
}

std::string perfettoTrace(const Executable &executable,
                          const std::vector<std::vector<StepTime>> &times) {
  std::vector<std::string> labels;
  labels.reserve(executable.steps.size());
  std::vector<int64_t> routines(executable.steps.size());
  for (const std::vector<StepTime> &own : times)
    for (const StepTime &time : own)
      routines[time.step] = time.routine;
  for (const Step &step : executable.steps)
    labels.push_back(absl::StrFormat(
        R"("name": %s, "cat": "%s", "args": {"source": %s})",
        quoted(describe(executable, step, routines[labels.size()])),
        categoryOf(step), quoted(toString(step.location))));
  int64_t origin = INT64_MAX,
          each = executable.mesh.deviceCount() / std::ssize(times);
  for (const std::vector<StepTime> &own : times)
    for (const StepTime &time : own)
      origin = std::min(origin, time.start);

  std::string text = "{\"traceEvents\": [";
  for (int64_t device = 0; device < executable.mesh.deviceCount(); ++device) {
    // The viewer keeps the number 0 for itself.
    std::string row = absl::StrFormat(R"("pid": %d, "tid": %d)",
                                      device / each + 1, device + 1);
    absl::StrAppendFormat(&text,
                          "%s\n{\"ph\": \"M\", %s, \"name\": \"process_name\", "
                          "\"args\": {\"name\": \"process %d\"}},"
                          "\n{\"ph\": \"M\", %s, \"name\": \"thread_name\", "
                          "\"args\": {\"name\": \"device %d\"}}",
                          device ? "," : "", row, device / each, row, device);
    // A GPU's exchanges overlap its kernels, which one row cannot show.
    std::string exchangeRow = row;
    if (executable.target == Target::Cuda &&
        executable.mesh.deviceCount() > 1) {
      exchangeRow =
          absl::StrFormat(R"("pid": %d, "tid": %d)", device / each + 1,
                          executable.mesh.deviceCount() + device + 1);
      absl::StrAppendFormat(&text,
                            ",\n{\"ph\": \"M\", %s, \"name\": \"thread_name\", "
                            "\"args\": {\"name\": \"device %d, exchanges\"}}",
                            exchangeRow, device);
    }
    const Stage &stage = executable.stages[executable.stageOf(device)];
    for (const StepTime &time : times[device / each])
      if (time.step >= stage.firstStep && time.step < stage.endStep)
        absl::StrAppendFormat(
            &text, ",\n{\"ph\": \"X\", %s, \"ts\": %.3f, \"dur\": %.3f, %s}",
            categoryOf(executable.steps[time.step]) == "compute" ? row
                                                                 : exchangeRow,
            double(time.start - origin) / 1e3, double(time.length) / 1e3,
            labels[time.step]);
  }
  return text + "\n]}\n";
}

} // namespace weft
