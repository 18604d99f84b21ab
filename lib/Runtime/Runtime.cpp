#include "weft/Runtime/Runtime.h"

#include "Allocator.h"
#include "Transfer.h"
#include "absl/strings/str_join.h"
#include "weft/Executable/Format.h"
#include "weft/Executable/Summary.h"
#include "weft/Support/Checksum.h"
#include "weft/Support/Status.h"

#include <mutex>

namespace weft {

class LoadedExecutable {
public:
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<Backend> backend;
  DeviceRange local;
  std::unique_ptr<Program> program;
};

struct Runtime::State {
  State(const std::shared_ptr<Backend> &backend, int64_t memoryLimit)
      : backend(backend), allocator(backend, memoryLimit) {}

  absl::StatusOr<DeviceTensor> allocate(const Port &port, const Mesh &mesh,
                                        DeviceRange local) {
    DeviceTensor tensor{port.type,
                        mesh,
                        port.sharding,
                        {},
                        local.count < mesh.deviceCount() ? backend->processes
                                                         : nullptr};
    for (int64_t device = local.first; local.holds(device); ++device) {
      WEFT_ASSIGN_OR_RETURN(
          auto buffer,
          allocator.allocate(device - local.first, port.localBytes()));
      tensor.shards.push_back({device,
                               port.sharding.boxOf(port.type.shape, device),
                               std::move(buffer)});
    }
    return tensor;
  }

  /// A tensor for the caller to fill.
  absl::StatusOr<DeviceTensor>
  makeRoom(const TensorType &type, const Mesh &mesh, const Sharding &sharding) {
    std::lock_guard lock(mutex);
    Port port{"", type, sharding};
    WEFT_ASSIGN_OR_RETURN(DeviceRange local,
                          backend->processes->shareOf(mesh.deviceCount()));
    WEFT_RETURN_IF_ERROR(allocator.checkRoom("placing " + toString(type),
                                             local.count, port.localBytes()));
    return allocate(port, mesh, local);
  }

  bool owns(const DeviceTensor &tensor) const {
    return backend->owns(*tensor.shards[0].buffer) &&
           (tensor.mesh.deviceCount() == 1 ||
            bool(tensor.processes) == (backend->processes->count() > 1));
  }

  /// Runs take turns, so every executable can use the same arenas.
  absl::Status reserveArenas(const Executable &executable, int64_t devices) {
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

Processes &Runtime::processes() const { return *state->backend->processes; }

absl::StatusOr<Devices> Runtime::open(int64_t count) {
  std::lock_guard lock(state->mutex);
  WEFT_ASSIGN_OR_RETURN(DeviceRange local, processes().shareOf(count));
  WEFT_ASSIGN_OR_RETURN(Devices devices, state->backend->open(local.count));
  devices.count = local.count;
  return devices;
}

absl::Status Runtime::wait() {
  std::lock_guard lock(state->mutex);
  return state->backend->wait();
}

MemoryStats Runtime::memoryStats() const { return state->allocator.stats(); }

absl::StatusOr<DeviceTensor> Runtime::place(const HostTensor &tensor,
                                            const Mesh &mesh,
                                            const Sharding &sharding) {
  WEFT_ASSIGN_OR_RETURN(DeviceTensor placed,
                        state->makeRoom(tensor.type(), mesh, sharding));
  WEFT_RETURN_IF_ERROR(upload(tensor, placed));
  return placed;
}

absl::StatusOr<DeviceTensor> Runtime::place(const TensorType &type,
                                            const BoxReader &read,
                                            const Mesh &mesh,
                                            const Sharding &sharding) {
  WEFT_ASSIGN_OR_RETURN(DeviceTensor placed,
                        state->makeRoom(type, mesh, sharding));
  WEFT_RETURN_IF_ERROR(upload(read, placed));
  return placed;
}

absl::StatusOr<DeviceTensor> Runtime::place(const DeviceTensor &tensor,
                                            const Mesh &mesh,
                                            const Sharding &sharding) {
  if (tensor.mesh == mesh && tensor.sharding == sharding && state->owns(tensor))
    return tensor;
  WEFT_ASSIGN_OR_RETURN(DeviceRange local,
                        processes().shareOf(mesh.deviceCount()));
  if (!tensor.processes ||
      tensor.processes->count() != mesh.deviceCount() / local.count) {
    WEFT_ASSIGN_OR_RETURN(HostTensor whole, fetch(tensor));
    return place(whole, mesh, sharding);
  }
  auto boxesOf = [&](int process) {
    std::vector<Box> boxes;
    for (int64_t i = 0; i < local.count; ++i)
      if (Box box =
              sharding.boxOf(tensor.type.shape, process * local.count + i);
          std::ranges::count(boxes, box) == 0)
        boxes.push_back(box);
    return boxes;
  };
  WEFT_ASSIGN_OR_RETURN(std::vector parts, fetchBoxes(tensor, boxesOf));
  std::vector<Box> own = boxesOf(processes().rank());
  return place(
      tensor.type,
      [&](const Box &box) {
        return std::move(parts[std::ranges::find(own, box) - own.begin()]);
      },
      mesh, sharding);
}

static absl::Status compareFingerprints(Processes &processes,
                                        const Executable &executable) {
  std::string own = absl::StrCat(
      executable.name, ", ",
      absl::Hex(checksumOf(serialize(executable)), absl::kZeroPad16));
  WEFT_ASSIGN_OR_RETURN(
      std::vector all,
      processes.allGather("comparing the processes' programs", own));
  auto other = std::ranges::find_if(
      all, [&](const std::string &print) { return print != all[0]; });
  if (other == all.end())
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the processes have different programs: process 0 has ", all[0],
      ", and process ", other - all.begin(), " has ", *other,
      "\n  help: give each the same build, options, shapes and kind of CPU, "
      "and let nothing traced depend on the rank"));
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
  WEFT_ASSIGN_OR_RETURN(DeviceRange local,
                        processes().shareOf(executable->mesh.deviceCount()));
  if (local.count < executable->mesh.deviceCount())
    WEFT_RETURN_IF_ERROR(compareFingerprints(processes(), *executable));
  WEFT_RETURN_IF_ERROR(state->allocator.checkRoom("running " + executable->name,
                                                  local.count, 0));
  WEFT_ASSIGN_OR_RETURN(auto program, state->backend->load(*executable, local));
  return std::make_shared<const LoadedExecutable>(LoadedExecutable{
      std::move(executable), state->backend, local, std::move(program)});
}

static absl::Status
checkInputs(const Executable &executable,
            absl::FunctionRef<bool(const DeviceTensor &)> isOwn,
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
    if (!isOwn(inputs[i]))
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
             std::vector<StepTime> *times) {
  const Executable &executable = *loaded.executable;
  const Mesh &mesh = executable.mesh;
  WEFT_RETURN_IF_ERROR(checkInputs(
      executable, [&](const DeviceTensor &input) { return state->owns(input); },
      inputs));
  std::lock_guard lock(state->mutex);
  if (absl::Status status =
          state->reserveArenas(executable, loaded.local.count);
      !status.ok())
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
                                                  loaded.local.count, needed));

  std::vector<DeviceTensor> outputs(donors.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port &port = executable.outputs[i];
    if (!donors[i]) {
      WEFT_ASSIGN_OR_RETURN(outputs[i],
                            state->allocate(port, mesh, loaded.local));
      continue;
    }
    outputs[i] = {port.type, mesh, port.sharding, donors[i]->shards,
                  donors[i]->processes};
    for (DeviceShard &shard : outputs[i].shards)
      shard.box = port.sharding.boxOf(port.type.shape, shard.device);
  }

  std::vector<Frame> frames(loaded.local.count);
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
  WEFT_RETURN_IF_ERROR(loaded.program->run(frames, times));
  inputs.clear();
  return outputs;
}

} // namespace weft
