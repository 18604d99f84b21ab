#include "weft/Runtime/RunNamed.h"

#include "weft/Support/Status.h"

namespace weft {

absl::StatusOr<std::vector<DeviceTensor>>
runOnDevices(Runtime &runtime, const Executable &executable,
             const NamedTensors &inputs) {
  std::vector<DeviceTensor> placed;
  for (const Port &port : executable.inputs) {
    auto given = inputs.find(port.name);
    if (given == inputs.end() || given->second.type() != port.type)
      return invalidArgument("expected the input '", port.name, "' to be ",
                             toString(port.type), ", but found ",
                             given == inputs.end()
                                 ? "none of that name"
                                 : toString(given->second.type()));
    WEFT_ASSIGN_OR_RETURN(placed.emplace_back(),
                          runtime.place(given->second, executable.mesh,
                                        port.sharding, port.stages));
  }
  WEFT_ASSIGN_OR_RETURN(auto loaded,
                        runtime.load(std::make_shared<Executable>(executable)));
  return runtime.run(*loaded, placed);
}

absl::StatusOr<NamedTensors> runNamed(Runtime &runtime,
                                      const Executable &executable,
                                      const NamedTensors &inputs) {
  WEFT_ASSIGN_OR_RETURN(std::vector results,
                        runOnDevices(runtime, executable, inputs));
  NamedTensors outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string &name = executable.outputs[i].name;
    if (outputs.contains(name))
      return invalidArgument("two outputs are called '", name, "'");
    WEFT_ASSIGN_OR_RETURN(outputs[name], Runtime::fetch(results[i]));
  }
  return outputs;
}

} // namespace weft
