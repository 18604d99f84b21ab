#include "weft/Runtime/Runtime.h"

#include "Allocator.h"
#include "Transfer.h"
#include "absl/strings/str_join.h"
#include "weft/Executable/Summary.h"
#include "weft/Support/Status.h"

#include <mutex>

namespace weft {

class LoadedExecutable {
public:
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<Backend> backend;
  std::unique_ptr<Program> program;
};

struct Runtime::State {
  State(const std::shared_ptr<Backend> &backend, int64_t memoryLimit)
      : backend(backend), allocator(backend, memoryLimit) {}

  absl::StatusOr<DeviceTensor> allocate(const Port &port, const Mesh &mesh) {
    DeviceTensor tensor{port.type, mesh, port.sharding};
    for (int64_t device = 0; device < mesh.deviceCount(); ++device) {
      WEFT_ASSIGN_OR_RETURN(auto buffer,
                            allocator.allocate(device, port.localBytes()));
      tensor.shards.push_back({device,
                               port.sharding.boxOf(port.type.shape, device),
                               std::move(buffer)});
    }
    return tensor;
  }

  /// Runs take turns, so every executable can use the same arenas.
  absl::Status reserveArenas(const Executable &executable) {
    int64_t devices = executable.mesh.deviceCount();
    if (executable.arenaBytes <= arenaBytes && devices <= std::ssize(arenas))
      return absl::OkStatus();
    arenas.clear();
    arenaBytes = executable.arenaBytes;
    WEFT_RETURN_IF_ERROR(
        allocator.checkRoom("running " + executable.name, devices, arenaBytes));
    for (int64_t device = 0; device < devices; ++device) {
      WEFT_ASSIGN_OR_RETURN(auto arena, allocator.allocate(device, arenaBytes));
      arenas.push_back(std::move(arena));
    }
    return absl::OkStatus();
  }

  std::mutex mutex;
  std::shared_ptr<Backend> backend;
  Allocator allocator;
  std::vector<std::shared_ptr<Buffer>> arenas;
  int64_t arenaBytes = 0;
};

Runtime::Runtime(const std::shared_ptr<Backend> &backend, int64_t memoryLimit)
    : state(std::make_unique<State>(backend, memoryLimit)) {}

Runtime::~Runtime() = default;

Target Runtime::target() const { return state->backend->target(); }

absl::StatusOr<Devices> Runtime::open(int64_t count) {
  std::lock_guard lock(state->mutex);
  return state->backend->open(count);
}

absl::Status Runtime::wait() {
  std::lock_guard lock(state->mutex);
  return state->backend->wait();
}

MemoryStats Runtime::memoryStats() const { return state->allocator.stats(); }

absl::StatusOr<DeviceTensor> Runtime::place(const HostTensor &tensor,
                                            const Mesh &mesh,
                                            const Sharding &sharding) {
  std::lock_guard lock(state->mutex);
  Port port{"", tensor.type(), sharding};
  WEFT_RETURN_IF_ERROR(
      state->allocator.checkRoom("placing " + toString(tensor.type()),
                                 mesh.deviceCount(), port.localBytes()));
  WEFT_ASSIGN_OR_RETURN(DeviceTensor placed, state->allocate(port, mesh));
  WEFT_RETURN_IF_ERROR(upload(tensor, placed));
  return placed;
}

absl::StatusOr<DeviceTensor> Runtime::place(const DeviceTensor &tensor,
                                            const Mesh &mesh,
                                            const Sharding &sharding) {
  if (tensor.mesh == mesh && tensor.sharding == sharding &&
      state->backend->owns(*tensor.shards[0].buffer))
    return tensor;
  WEFT_ASSIGN_OR_RETURN(HostTensor whole, fetch(tensor));
  return place(whole, mesh, sharding);
}

absl::StatusOr<std::shared_ptr<const LoadedExecutable>>
Runtime::load(std::shared_ptr<const Executable> executable) {
  std::lock_guard lock(state->mutex);
  if (!executable->hasCode)
    return invalidArgument(executable->name,
                           " was only planned, and has no code");
  if (executable->target != target())
    return invalidArgument(executable->name, " was compiled for the target ",
                           toString(executable->target), ", not ",
                           toString(target()));
  WEFT_RETURN_IF_ERROR(state->allocator.checkRoom(
      "running " + executable->name, executable->mesh.deviceCount(), 0));
  WEFT_ASSIGN_OR_RETURN(auto program, state->backend->load(*executable));
  return std::make_shared<const LoadedExecutable>(LoadedExecutable{
      std::move(executable), state->backend, std::move(program)});
}

static absl::Status checkInputs(const Executable &executable,
                                const Backend &backend,
                                const std::vector<DeviceTensor> &inputs) {
  if (inputs.size() != executable.inputs.size())
    return invalidArgument(executable.name, " takes ", executable.inputs.size(),
                           " inputs, but got ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port &port = executable.inputs[i];
    if (inputs[i].type != port.type)
      return invalidArgument("input '", port.name, "' must be ",
                             toString(port.type), ", but is ",
                             toString(inputs[i].type));
    if (inputs[i].mesh != executable.mesh ||
        inputs[i].sharding != port.sharding)
      return invalidArgument("input '", port.name, "' must be sharded as ",
                             toString(describe(port.sharding, executable.mesh)),
                             " on the mesh ", toString(executable.mesh));
    if (!backend.owns(*inputs[i].shards[0].buffer))
      return invalidArgument("input '", port.name,
                             "' is on other devices; place it first");
  }
  return absl::OkStatus();
}

static bool isShared(const DeviceTensor &tensor) {
  return std::ranges::any_of(tensor.shards, [](const DeviceShard &shard) {
    return shard.buffer.use_count() > 1;
  });
}

absl::StatusOr<std::vector<DeviceTensor>>
Runtime::run(const LoadedExecutable &loaded, std::vector<DeviceTensor> &inputs,
             absl::Span<double> stepSeconds) {
  const Executable &executable = *loaded.executable;
  const Mesh &mesh = executable.mesh;
  WEFT_RETURN_IF_ERROR(checkInputs(executable, *state->backend, inputs));
  std::lock_guard lock(state->mutex);
  if (absl::Status status = state->reserveArenas(executable); !status.ok())
    return absl::Status(
        status.code(),
        absl::StrCat(status.message(), "\n  the largest temporaries take\n  ",
                     absl::StrJoin(largestTemporaries(executable), "\n  ")));

  // The input, if any, whose buffers each output takes over.
  std::vector<const DeviceTensor *> donors(executable.outputs.size());
  for (Alias alias : executable.aliases)
    if (!isShared(inputs[alias.input]))
      donors[alias.output] = &inputs[alias.input];
  int64_t needed = 0;
  for (size_t i = 0; i < donors.size(); ++i)
    needed += donors[i] ? 0 : executable.outputs[i].localBytes();
  WEFT_RETURN_IF_ERROR(state->allocator.checkRoom("running " + executable.name,
                                                  mesh.deviceCount(), needed));

  std::vector<DeviceTensor> outputs(donors.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port &port = executable.outputs[i];
    if (!donors[i]) {
      WEFT_ASSIGN_OR_RETURN(outputs[i], state->allocate(port, mesh));
      continue;
    }
    outputs[i] = {port.type, mesh, port.sharding, donors[i]->shards};
    for (DeviceShard &shard : outputs[i].shards)
      shard.box = port.sharding.boxOf(port.type.shape, shard.device);
  }

  std::vector<Frame> frames(mesh.deviceCount());
  for (size_t device = 0; device < frames.size(); ++device) {
    Frame &frame = frames[device];
    frame.arena = state->arenas[device]->address();
    for (const DeviceTensor &input : inputs)
      frame.inputs.push_back(input.shards[device].buffer->address());
    for (const DeviceTensor &output : outputs)
      frame.outputs.push_back(output.shards[device].buffer->address());
    for (auto [input, output] : executable.aliases) {
      if (donors[output])
        continue;
      WEFT_RETURN_IF_ERROR(outputs[output].shards[device].buffer->copyFrom(
          *inputs[input].shards[device].buffer));
      frame.inputs[input] = frame.outputs[output];
    }
  }
  WEFT_RETURN_IF_ERROR(loaded.program->run(frames, stepSeconds));
  inputs.clear();
  return outputs;
}

} // namespace weft
