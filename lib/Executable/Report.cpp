#include "weft/Executable/Report.h"

#include "absl/strings/str_format.h"
#include "weft/Executable/Summary.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"

#include <nlohmann/json.hpp>

namespace weft {

std::string textReport(const Executable &executable, const ReportFacts &facts) {
  Summary summary = summarize(executable);
  std::string text =
      absl::StrFormat("%s: %d steps on %d devices, compiled in %.2f s\n",
                      executable.name, executable.steps.size(),
                      executable.mesh.deviceCount(), facts.compileSeconds);
  if (facts.parameters)
    absl::StrAppend(&text, *facts.parameters, " parameters\n");
  absl::StrAppendFormat(&text,
                        "each device holds at most %s, of which %s are "
                        "temporaries, and sends %s\n",
                        formatBytes(summary.peakBytes),
                        formatBytes(summary.arenaBytes),
                        formatBytes(summary.bytesSent));
  for (const std::string &line : plainKernels(executable))
    absl::StrAppend(&text, "slow: ", line, "\n");
  for (const auto *ports : {&executable.inputs, &executable.outputs}) {
    text += ports == &executable.inputs ? "\ninputs\n" : "\noutputs\n";
    for (const Port &port : *ports)
      absl::StrAppendFormat(&text, "  %s  %s  %s  %s\n", port.name,
                            toString(port.type),
                            toString(describe(port.sharding, executable.mesh)),
                            formatBytes(port.localBytes()));
  }
  text += "\nsteps\n";
  for (const Step &step : executable.steps)
    absl::StrAppend(&text, "  ", describe(executable, step), "  ",
                    toString(step.location), "\n");
  return text;
}

std::string jsonReport(const Executable &executable, const ReportFacts &facts) {
  using Json = nlohmann::ordered_json;
  Summary summary = summarize(executable);
  Json report = {{"name", executable.name},
                 {"target", toString(executable.target)},
                 {"mesh", toString(executable.mesh)},
                 {"compile_seconds", facts.compileSeconds},
                 {"peak_bytes_per_device", summary.peakBytes},
                 {"temporary_bytes", summary.arenaBytes},
                 {"activation_bytes", summary.activationBytes},
                 {"bytes_sent_per_device", summary.bytesSent},
                 {"plain_kernels", plainKernels(executable)}};
  if (facts.parameters)
    report["parameters"] = *facts.parameters;
  for (auto [key, ports] : {std::pair("inputs", &executable.inputs),
                            {"outputs", &executable.outputs}}) {
    report[key] = Json::array();
    for (const Port &port : *ports)
      report[key].push_back(
          {{"name", port.name},
           {"type", toString(port.type)},
           {"sharding", toString(describe(port.sharding, executable.mesh))},
           {"bytes_per_device", port.localBytes()}});
  }
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::Status writeReport(const std::string &path, const Executable &executable,
                         const ReportFacts &facts) {
  if (path.ends_with(".json"))
    return writeFile(path, jsonReport(executable, facts));
  if (path.ends_with(".txt"))
    return writeFile(path, textReport(executable, facts));
  return invalidArgument("expected a report named *.json or *.txt, but found '",
                         path, "'");
}

} // namespace weft
