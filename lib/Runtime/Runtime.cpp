#include "weft/Runtime/Runtime.h"

#include "Allocator.h"
#include "KernelChecks.h"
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
  std::vector<Alias> wholeAliases;
};

struct Runtime::State {
  State(const std::shared_ptr<Backend> &backend, int64_t memoryLimit)
      : backend(backend), memoryLimit(memoryLimit),
        allocator(backend, memoryLimit) {}

  /// Its shards have no buffers yet.
  DeviceTensor outline(const Port &port, const Mesh &mesh,
                       DeviceRange local) const {
    DeviceTensor tensor{port.type,
                        mesh,
                        port.sharding,
                        port.stages,
                        {},
                        local.count < mesh.deviceCount() ? backend->processes
                                                         : nullptr};
    for (int64_t device = local.first; local.holds(device); ++device)
      for (Holding &holding :
           port.stages.holdingsOf(port.type.shape, port.sharding, device))
        tensor.shards.push_back(
            {device, std::move(holding.box), std::move(holding.shape)});
    return tensor;
  }

  /// Gives a buffer to each shard that has none.
  absl::Status allocate(const std::string &what,
                        absl::Span<DeviceTensor> tensors, DeviceRange local) {
    std::vector<int64_t> needed(local.count);
    auto bytesOf = [](const DeviceTensor &tensor, const DeviceShard &shard) {
      return shard.shape.elements() * byteWidth(tensor.type.dtype);
    };
    for (const DeviceTensor &tensor : tensors)
      for (const DeviceShard &shard : tensor.shards)
        needed[shard.device - local.first] +=
            shard.buffer ? 0 : bytesOf(tensor, shard);
    WEFT_RETURN_IF_ERROR(allocator.checkRoom(what, needed));
    for (DeviceTensor &tensor : tensors)
      for (DeviceShard &shard : tensor.shards)
        if (!shard.buffer) {
          WEFT_ASSIGN_OR_RETURN(shard.buffer,
                                allocator.allocate(shard.device - local.first,
                                                   bytesOf(tensor, shard)));
        }
    return absl::OkStatus();
  }

  /// A tensor for the caller to fill.
  absl::StatusOr<DeviceTensor> makeRoom(const TensorType &type,
                                        const Mesh &mesh,
                                        const Sharding &sharding,
                                        const StageMap &stages) {
    if (!stages.fits(type.shape, sharding))
      return invalidArgument("cannot place ", toString(type), " on ",
                             toString(stages));
    std::lock_guard lock(mutex);
    WEFT_ASSIGN_OR_RETURN(DeviceRange local,
                          backend->processes->shareOf(mesh.deviceCount()));
    DeviceTensor tensor = outline(
        {.type = type, .sharding = sharding, .stages = stages}, mesh, local);
    WEFT_RETURN_IF_ERROR(
        allocate("placing " + toString(type), {&tensor, 1}, local));
    return tensor;
  }

  bool owns(const DeviceTensor &tensor) const {
    return (tensor.shards.empty() || backend->owns(*tensor.shards[0].buffer)) &&
           (tensor.mesh.deviceCount() == 1 ||
            bool(tensor.processes) == (backend->processes->count() > 1));
  }

  /// Runs take turns, so every executable can use the same arenas.
  absl::Status reserveArenas(const Executable &executable, DeviceRange local) {
    std::vector<int64_t> wanted(local.count);
    bool areEnough = local.count <= std::ssize(arenas);
    for (int64_t device = 0; device < local.count; ++device) {
      wanted[device] =
          executable.stages[executable.stageOf(local.first + device)]
              .arenaBytes;
      areEnough = areEnough && wanted[device] <= arenas[device].second;
    }
    if (areEnough)
      return absl::OkStatus();
    // None shrinks, or executables that load other stages most would take turns
    // replacing them.
    for (int64_t device = 0; device < std::min(local.count, std::ssize(arenas));
         ++device)
      wanted[device] = std::max(wanted[device], arenas[device].second);
    arenas.clear();
    WEFT_RETURN_IF_ERROR(
        allocator.checkRoom("running " + executable.name, wanted));
    for (int64_t device = 0; device < local.count; ++device) {
      WEFT_ASSIGN_OR_RETURN(auto arena,
                            allocator.allocate(device, wanted[device]));
      arenas.emplace_back(std::move(arena), wanted[device]);
    }
    return absl::OkStatus();
  }

  std::mutex mutex;
  std::shared_ptr<Backend> backend;
  int64_t memoryLimit;
  Allocator allocator;
  /// With their sizes.
  std::vector<std::pair<std::shared_ptr<Buffer>, int64_t>> arenas;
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
                                            const Sharding &sharding,
                                            const StageMap &stages) {
  WEFT_ASSIGN_OR_RETURN(DeviceTensor placed,
                        state->makeRoom(tensor.type(), mesh, sharding, stages));
  WEFT_RETURN_IF_ERROR(upload(tensor, placed));
  return placed;
}

absl::StatusOr<DeviceTensor>
Runtime::place(const TensorType &type, const BoxReader &read, const Mesh &mesh,
               const Sharding &sharding, const StageMap &stages) {
  WEFT_ASSIGN_OR_RETURN(DeviceTensor placed,
                        state->makeRoom(type, mesh, sharding, stages));
  WEFT_RETURN_IF_ERROR(upload(read, placed));
  return placed;
}

absl::StatusOr<DeviceTensor> Runtime::place(const DeviceTensor &tensor,
                                            const Mesh &mesh,
                                            const Sharding &sharding,
                                            const StageMap &stages) {
  if (isPlaced(tensor, mesh, sharding, stages))
    return tensor;
  WEFT_ASSIGN_OR_RETURN(DeviceRange local,
                        processes().shareOf(mesh.deviceCount()));
  if (!tensor.processes ||
      tensor.processes->count() != mesh.deviceCount() / local.count) {
    WEFT_ASSIGN_OR_RETURN(HostTensor whole, fetch(tensor));
    return place(whole, mesh, sharding, stages);
  }
  auto boxesOf = [&](int process) {
    std::vector<Box> boxes;
    for (int64_t i = 0; i < local.count; ++i)
      for (const Holding &holding : stages.holdingsOf(
               tensor.type.shape, sharding, process * local.count + i))
        if (std::ranges::count(boxes, holding.box) == 0)
          boxes.push_back(holding.box);
    return boxes;
  };
  WEFT_ASSIGN_OR_RETURN(std::vector parts, fetchBoxes(tensor, boxesOf));
  std::vector<Box> own = boxesOf(processes().rank());
  return place(
      tensor.type,
      [&](const Box &box) {
        return std::move(parts[std::ranges::find(own, box) - own.begin()]);
      },
      mesh, sharding, stages);
}

bool Runtime::isPlaced(const DeviceTensor &tensor, const Mesh &mesh,
                       const Sharding &sharding, const StageMap &stages) const {
  return tensor.mesh == mesh && tensor.sharding == sharding &&
         tensor.stages == stages && state->owns(tensor);
}

/// The aliases whose output lies on the devices just as its input does.
static std::vector<Alias> wholeAliasesOf(const Executable &executable) {
  // In a pipeline, aliases number shards, not tensors.
  if (executable.stages.size() > 1)
    return {};
  std::vector<Alias> whole = executable.stages[0].aliases;
  std::erase_if(whole, [&](Alias alias) {
    const Port &from = executable.inputs[alias.input],
               &to = executable.outputs[alias.output];
    return from.type != to.type || from.sharding != to.sharding;
  });
  return whole;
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
  bool isShared = local.count < executable->mesh.deviceCount();
  if (isShared)
    WEFT_RETURN_IF_ERROR(compareFingerprints(processes(), *executable));
  if (!executable->checks.empty()) {
    Runtime scratch(state->backend, state->memoryLimit);
    absl::Status status = checkKernels(*executable, scratch);
    WEFT_RETURN_IF_ERROR(
        isShared ? processes().agree("checking kernels", status) : status);
  }
  WEFT_RETURN_IF_ERROR(state->allocator.checkRoom(
      "running " + executable->name, std::vector<int64_t>(local.count)));
  WEFT_ASSIGN_OR_RETURN(auto program, state->backend->load(*executable, local));
  std::vector whole = wholeAliasesOf(*executable);
  return std::make_shared<const LoadedExecutable>(
      LoadedExecutable{std::move(executable), state->backend, local,
                       std::move(program), std::move(whole)});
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
    if (inputs[i].stages != port.stages)
      return invalidArgument("input '", port.name, "' must lie on ",
                             toString(port.stages), ", not on ",
                             toString(inputs[i].stages));
    if (!isOwn(inputs[i]))
      return invalidArgument("input '", port.name,
                             "' is on other devices; place it first");
  }
  return absl::OkStatus();
}

/// For each device of this process, its shards of all the tensors.
static std::vector<std::vector<DeviceShard *>>
shardsByDevice(const std::vector<DeviceTensor *> &tensors, DeviceRange local) {
  std::vector<std::vector<DeviceShard *>> all(local.count);
  for (std::vector<DeviceShard *> &own : all)
    own.reserve(tensors.size());
  for (DeviceTensor *tensor : tensors)
    for (DeviceShard &shard : tensor->shards)
      all[shard.device - local.first].push_back(&shard);
  return all;
}

static std::vector<DeviceTensor *> pointersTo(std::vector<DeviceTensor> &all) {
  std::vector<DeviceTensor *> pointers(all.size());
  std::ranges::transform(all, pointers.begin(),
                         [](DeviceTensor &tensor) { return &tensor; });
  return pointers;
}

static bool holdsItsBuffersAlone(const DeviceTensor &tensor) {
  return std::ranges::all_of(tensor.shards, [](const DeviceShard &shard) {
    return shard.buffer.use_count() == 1;
  });
}

absl::StatusOr<std::vector<DeviceTensor>>
Runtime::run(const LoadedExecutable &loaded, std::vector<DeviceTensor> &inputs,
             std::vector<StepTime> *times) {
  const Executable &executable = *loaded.executable;
  DeviceRange local = loaded.local;
  WEFT_RETURN_IF_ERROR(checkInputs(
      executable, [&](const DeviceTensor &input) { return state->owns(input); },
      inputs));
  std::lock_guard lock(state->mutex);
  if (absl::Status status = state->reserveArenas(executable, local);
      !status.ok())
    return absl::Status(
        status.code(),
        absl::StrCat(status.message(), "\n  the largest temporaries take\n  ",
                     absl::StrJoin(largestTemporaries(executable), "\n  ")));

  // State that is overwritten becomes its result, which saves describing that.
  std::vector<DeviceTensor> outputs(executable.outputs.size());
  std::vector sources = pointersTo(outputs);
  for (auto [input, output] : loaded.wholeAliases)
    if (holdsItsBuffersAlone(inputs[input]))
      sources[output] = &inputs[input];
  for (size_t i = 0; i < outputs.size(); ++i)
    if (sources[i] == &outputs[i])
      outputs[i] =
          state->outline(executable.outputs[i], executable.mesh, local);
  std::vector given = shardsByDevice(pointersTo(inputs), local),
              made = shardsByDevice(sources, local);
  auto aliasesOn = [&](int64_t device) -> const std::vector<Alias> & {
    return executable.stages[executable.stageOf(local.first + device)].aliases;
  };
  for (int64_t device = 0; device < local.count; ++device)
    for (auto [input, output] : aliasesOn(device))
      if (given[device][input]->buffer.use_count() == 1)
        made[device][output]->buffer = given[device][input]->buffer;
  WEFT_RETURN_IF_ERROR(state->allocate("running " + executable.name,
                                       absl::MakeSpan(outputs), local));

  std::vector<Frame> frames(local.count);
  for (int64_t device = 0; device < local.count; ++device) {
    Frame &frame = frames[device];
    frame.inputs.reserve(given[device].size());
    frame.outputs.reserve(made[device].size());
    frame.arena = state->arenas[device].first->address();
    for (const DeviceShard *shard : given[device])
      frame.inputs.push_back(shard->buffer->address());
    for (const DeviceShard *shard : made[device])
      frame.outputs.push_back(shard->buffer->address());
    for (auto [input, output] : aliasesOn(device)) {
      Buffer &from = *given[device][input]->buffer,
             &to = *made[device][output]->buffer;
      if (&from != &to)
        WEFT_RETURN_IF_ERROR(to.copyFrom(from));
      frame.inputs[input] = frame.outputs[output];
    }
  }
  WEFT_RETURN_IF_ERROR(loaded.program->run(frames, times));
  for (size_t i = 0; i < outputs.size(); ++i)
    if (sources[i] != &outputs[i])
      outputs[i] = std::move(*sources[i]);
  inputs.clear();
  return outputs;
}

} // namespace weft
