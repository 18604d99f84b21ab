// Compiles a program in MLIR text to a .weft file.

#include "CommandLine.h"
#include "absl/flags/flag.h"
#include "weft/Compiler/Compiler.h"
#include "weft/Executable/Format.h"
#include "weft/Executable/Report.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"

#include <chrono>

ABSL_FLAG(std::string, o, "", "the .weft file to write");
ABSL_FLAG(std::string, report, "",
          "a .json or .txt file for the program's costs and shardings");
ABSL_FLAG(std::string, target, "cpu", "cpu or cuda");
ABSL_FLAG(bool, deterministic, false,
          "on GPUs, give the same bits in every run");
ABSL_FLAG(std::string, uneven, "reject",
          "reject or pad an annotation that does not divide");
ABSL_FLAG(std::string, instruction_set, "",
          "such as x86-64-v3; by default this machine's");

using namespace weft;

static absl::Status compileFile(const std::vector<std::string> &arguments) {
  std::string output = absl::GetFlag(FLAGS_o),
              report = absl::GetFlag(FLAGS_report);
  if (output.empty() && report.empty())
    return invalidArgument("nothing to write: give -o or --report");
  WEFT_ASSIGN_OR_RETURN(Target target,
                        parseTarget(absl::GetFlag(FLAGS_target)));
  WEFT_ASSIGN_OR_RETURN(Uneven uneven,
                        tools::parseUneven(absl::GetFlag(FLAGS_uneven)));
  WEFT_ASSIGN_OR_RETURN(std::string text, readFile(arguments[0]));

  auto start = std::chrono::steady_clock::now();
  WEFT_ASSIGN_OR_RETURN(Executable executable,
                        compile(text, arguments[0],
                                {target, absl::GetFlag(FLAGS_deterministic),
                                 uneven, absl::GetFlag(FLAGS_instruction_set),
                                 Warnings::Report, tools::printWarning}));
  std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  if (!report.empty())
    WEFT_RETURN_IF_ERROR(writeReport(report, executable, {elapsed.count()}));
  return output.empty() ? absl::OkStatus()
                        : writeFile(output, serialize(executable));
}

int main(int argc, char **argv) {
  return tools::runTool(argc, argv, "weft-compile PROGRAM.mlir -o PROGRAM.weft",
                        1, compileFile);
}
