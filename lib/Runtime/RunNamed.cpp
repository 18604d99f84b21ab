#include "weft/Runtime/RunNamed.h"

#include "weft/Support/Status.h"

namespace weft {

absl::StatusOr<NamedTensors> runNamed(Runtime &runtime,
                                      const Executable &executable,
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
    WEFT_ASSIGN_OR_RETURN(
        placed.emplace_back(),
        runtime.place(given->second, executable.mesh, port.sharding));
  }
  WEFT_ASSIGN_OR_RETURN(auto loaded,
                        runtime.load(std::make_shared<Executable>(executable)));
  WEFT_ASSIGN_OR_RETURN(std::vector results, runtime.run(*loaded, placed));
  NamedTensors outputs;
  for (size_t i = 0; i < results.size(); ++i)
    if (!outputs.emplace(executable.outputs[i].name, Runtime::fetch(results[i]))
             .second)
      return invalidArgument("two outputs are called '",
                             executable.outputs[i].name, "'");
  return outputs;
}

} // namespace weft
