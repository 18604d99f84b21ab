// Writes the cases for gpu-check-run to a folder.

#include "Cases.h"
#include "CommandLine.h"
#include "absl/flags/flag.h"

ABSL_FLAG(bool, small, false, "only what a rehearsal in the simulator needs");

using namespace weft;

static absl::Status pack(const std::vector<std::string> &arguments) {
  WEFT_ASSIGN_OR_RETURN(auto cases,
                        tools::hardwareCases(absl::GetFlag(FLAGS_small)));
  std::string list;
  for (const tools::HardwareCase &each : cases) {
    std::string stem = arguments[0] + "/" + each.name;
    WEFT_RETURN_IF_ERROR(writeFile(stem + ".weft", serialize(each.executable)));
    if (each.flops > 0) {
      absl::StrAppend(&list, "time ", each.name, " ", each.flops, "\n");
      continue;
    }
    absl::StrAppend(&list, "check ", each.name, " ", each.tolerance, "\n");
    WEFT_RETURN_IF_ERROR(writeSafetensors(stem + ".inputs", each.inputs));
    WEFT_RETURN_IF_ERROR(writeSafetensors(stem + ".expected", each.expected));
  }
  return writeFile(arguments[0] + "/cases.txt", list);
}

int main(int argc, char **argv) {
  return tools::runTool(argc, argv, {"gpu-check-pack FOLDER"}, 1, pack);
}
