#include "weft/Planning/Report.h"

#include "ScheduleChart.h"
#include "Tables.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"

#include <algorithm>

namespace weft {

static std::string toText(report::Table table) {
  if (table.rows.empty())
    return "";
  if (!table.header.empty())
    table.rows.insert(table.rows.begin(), table.header);
  std::vector<size_t> widths(table.rows[0].size());
  for (const auto &row : table.rows)
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], row[i].size());
  std::string text = table.title + "\n";
  for (const auto &row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppend(&text, "  ", row[i],
                      std::string(widths[i] - row[i].size(), ' '));
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string briefReport(const Plan &plan) {
  return toText(report::overview(plan)) + toText(report::stages(plan));
}

std::string textReport(const Plan &plan) {
  const Executable &executable = *plan.executable;
  std::string text = briefReport(plan) + report::scheduleAsText(plan);
  if (absl::Status fits = plan.checkFits(); !fits.ok())
    absl::StrAppend(&text, "\n", fits.message(), "\n");
  for (const report::Table &table :
       {report::memory(plan), report::largestTemporaries(plan),
        report::collectives(plan), report::assignment(plan),
        report::constants(plan),
        report::tensors("Arguments", executable.inputs, executable.mesh),
        report::tensors("Results", executable.outputs, executable.mesh),
        report::tensors("Named values", executable.namedValues,
                        executable.mesh)})
    absl::StrAppend(&text, table.rows.empty() ? "" : "\n", toText(table));
  for (size_t number = 0; const Stage &stage : executable.stages) {
    report::Table steps{plan.stages.size() > 1
                            ? absl::StrCat("Steps of stage ", number++)
                            : "Steps",
                        {"activations", "other temporaries", "work"}};
    for (int64_t i = stage.firstStep; i < stage.endStep; ++i)
      steps.rows.push_back({formatBytes(plan.timeline[i].activationBytes),
                            formatBytes(plan.timeline[i].otherBytes),
                            describe(executable, executable.steps[i]) + "  " +
                                toString(executable.steps[i].location)});
    text += "\n" + toText(steps);
  }
  return text;
}

absl::Status checkReportName(const std::string &path) {
  if (std::string kind = extensionOf(path);
      kind == ".txt" || kind == ".json" || kind == ".html")
    return absl::OkStatus();
  return invalidArgument(
      "expected a report named *.txt, *.json or *.html, but found '", path,
      "'");
}

absl::Status writeReport(const std::string &path, const Plan &plan) {
  WEFT_RETURN_IF_ERROR(checkReportName(path));
  std::string kind = extensionOf(path);
  return writeFile(path, kind == ".txt"    ? textReport(plan)
                         : kind == ".json" ? jsonReport(plan)
                                           : htmlReport(plan));
}

} // namespace weft
