// Runs a .weft file. It links no compiler.

#include "CommandLine.h"
#include "DeviceFlags.h"
#include "absl/flags/flag.h"
#include "weft/Executable/Format.h"
#include "weft/Runtime/CPU/CpuBackend.h"
#include "weft/Runtime/RunNamed.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"

ABSL_FLAG(std::string, inputs, "",
          "a safetensors file with a whole tensor for each input");
ABSL_FLAG(std::string, outputs, "", "the safetensors file to write");

using namespace weft;

static absl::Status runFile(const std::vector<std::string> &arguments) {
  std::string inputPath = absl::GetFlag(FLAGS_inputs),
              outputPath = absl::GetFlag(FLAGS_outputs);
  if (outputPath.empty())
    return invalidArgument("nowhere to put the results: give --outputs");
  WEFT_ASSIGN_OR_RETURN(std::string bytes, readFile(arguments[0]));
  absl::StatusOr executable = deserialize(bytes);
  if (!executable.ok())
    return invalidArgument(arguments[0], ": ", executable.status().message());
  WEFT_ASSIGN_OR_RETURN(NamedTensors inputs, inputPath.empty()
                                                 ? NamedTensors()
                                                 : readSafetensors(inputPath));

  WEFT_ASSIGN_OR_RETURN(tools::DeviceFlags devices, tools::readDeviceFlags());
  Runtime runtime(executable->target == Target::Cuda
                      ? createCudaBackend(devices.cuda, tools::printWarning)
                      : createCpuBackend(devices.threads));
  WEFT_ASSIGN_OR_RETURN(NamedTensors outputs,
                        runNamed(runtime, *executable, inputs));
  return writeSafetensors(outputPath, outputs);
}

int main(int argc, char **argv) {
  return tools::runTool(argc, argv,
                        "weft-run PROGRAM.weft --inputs=FILE --outputs=FILE", 1,
                        runFile);
}
