// Places tensors on devices and runs executables there.

#ifndef WEFT_RUNTIME_RUNTIME_H
#define WEFT_RUNTIME_RUNTIME_H

#include "weft/Executable/Executable.h"
#include "weft/Executable/Timeline.h"
#include "weft/Runtime/DeviceTensor.h"
#include "weft/Runtime/Processes.h"
#include "weft/Support/HostTensor.h"

namespace weft {

/// A kind of device, such as the CPU.
class Backend;

/// An executable that is ready to run.
class LoadedExecutable;

/// What a backend's devices are.
struct Devices {
  /// Such as "CPU" or "NVIDIA H100".
  std::string name;
  /// In bytes: of all together if they share it, and otherwise of the smallest.
  int64_t memory = 0;
  bool shareMemory = false;
  /// How many this process holds.
  int64_t count = 1;
  /// Of a GPU.
  int64_t multiprocessors = 0;
};

struct MemoryStats {
  /// Held by tensors and arenas, over this process's devices.
  int64_t liveBytes = 0;
  int64_t peakBytes = 0;
  /// How often the backend has been asked for memory.
  int64_t allocations = 0;
};

/// Safe to use from several threads; runs take turns. Tensors and loaded
/// executables may outlive it.
class Runtime {
public:
  /// `memoryLimit` is in bytes a device; 0 leaves only the machine's limit.
  explicit Runtime(const std::shared_ptr<Backend> &backend,
                   int64_t memoryLimit = 0);
  ~Runtime();

  Target target() const;
  Processes &processes() const;
  /// Says why a mesh of `count` devices cannot be had, or what they are. Other
  /// calls open the devices that they need themselves.
  absl::StatusOr<Devices> open(int64_t count);

  absl::StatusOr<DeviceTensor> place(const HostTensor &tensor, const Mesh &mesh,
                                     const Sharding &sharding,
                                     const StageMap &stages = {});
  /// Reads only the shards of this process's devices.
  absl::StatusOr<DeviceTensor> place(const TensorType &type,
                                     const BoxReader &read, const Mesh &mesh,
                                     const Sharding &sharding,
                                     const StageMap &stages = {});
  /// Reshards `tensor`, or shares its buffers if it is already placed so.
  absl::StatusOr<DeviceTensor> place(const DeviceTensor &tensor,
                                     const Mesh &mesh, const Sharding &sharding,
                                     const StageMap &stages = {});
  bool isPlaced(const DeviceTensor &tensor, const Mesh &mesh,
                const Sharding &sharding, const StageMap &stages = {}) const;

  /// Copies the whole tensor to the host, once it has been computed. If it is
  /// split over processes, all must call this.
  static absl::StatusOr<HostTensor> fetch(const DeviceTensor &tensor);
  /// These copy one of its shards, and a box that they hold between them.
  static absl::StatusOr<HostTensor> fetch(const DeviceTensor &tensor,
                                          const DeviceShard &shard);
  static absl::StatusOr<HostTensor> fetch(const DeviceTensor &tensor,
                                          const Box &box);

  /// Refuses an executable that the processes do not all have, and one with a
  /// user's kernel that disagrees with its op's definition.
  absl::StatusOr<std::shared_ptr<const LoadedExecutable>>
  load(std::shared_ptr<const Executable> executable);

  /// On GPUs it may return before the work is done, and a failure then shows at
  /// a later call. The inputs must be placed as the executable's ports say.
  /// On success `inputs` is emptied; a refusal leaves it as it was. An aliased
  /// input is overwritten only if nothing else holds its buffers, and is
  /// copied first otherwise. With `times`, it waits for the whole run, and
  /// appends when each step ran.
  absl::StatusOr<std::vector<DeviceTensor>>
  run(const LoadedExecutable &executable, std::vector<DeviceTensor> &inputs,
      std::vector<StepTime> *times = nullptr);

  /// Until every run so far is done. Reading a tensor waits by itself.
  absl::Status wait();

  MemoryStats memoryStats() const;

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace weft

#endif // WEFT_RUNTIME_RUNTIME_H
