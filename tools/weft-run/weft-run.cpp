// Runs a .weft file. It links no compiler.

#include "CommandLine.h"
#include "DeviceFlags.h"
#include "Paths.h"
#include "absl/flags/flag.h"
#include "weft/Executable/Format.h"
#include "weft/Runtime/CPU/CpuBackend.h"
#include "weft/Runtime/MPI/Join.h"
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
  WEFT_RETURN_IF_ERROR(tools::checkOutputs(
      {{"--outputs", outputPath}},
      {{"the program", arguments[0]}, {"--inputs", inputPath}}));
  WEFT_ASSIGN_OR_RETURN(MappedFile file, MappedFile::open(arguments[0]));
  absl::StatusOr executable = deserialize(file.bytes());
  if (!executable.ok())
    return invalidArgument(arguments[0], ": ", executable.status().message());
  WEFT_ASSIGN_OR_RETURN(NamedTensors inputs, inputPath.empty()
                                                 ? NamedTensors()
                                                 : readSafetensors(inputPath));

  WEFT_ASSIGN_OR_RETURN(
      tools::DeviceFlags devices,
      tools::readDeviceFlags(executable->target == Target::Cuda));
  std::shared_ptr processes =
      joinProcesses({.timeoutSeconds = devices.cuda.timeoutSeconds});
  Runtime runtime(
      executable->target == Target::Cuda
          ? createCudaBackend(devices.cuda, tools::printWarning, processes)
          : createCpuBackend(devices.threads, processes));
  if (std::optional warning = checkCoreBinding();
      warning && devices.threads != 1)
    tools::printWarning(*warning);
  absl::StatusOr outputs = runNamed(runtime, *executable, inputs);
  WEFT_RETURN_IF_ERROR(tools::printed(outputs.status()));
  return processes->rank() == 0 ? writeSafetensors(outputPath, *outputs)
                                : absl::OkStatus();
}

int main(int argc, char **argv) {
  return tools::runTool(argc, argv,
                        {"weft-run PROGRAM.weft --inputs=FILE --outputs=FILE"},
                        1, runFile);
}
