// A tensor whose data lives on devices.

#ifndef WEFT_RUNTIME_DEVICETENSOR_H
#define WEFT_RUNTIME_DEVICETENSOR_H

#include "weft/Schedule/StageMap.h"

#include <memory>

namespace weft {

/// Memory on one device.
class Buffer;
class Processes;

struct DeviceShard {
  int64_t device = 0;
  /// The global indices held, which start at the origin of the buffer.
  Box box;
  /// The buffer's shape, padding included.
  Shape shape;
  std::shared_ptr<Buffer> buffer;
};

/// Copies share their buffers.
struct DeviceTensor {
  TensorType type;
  Mesh mesh;
  Sharding sharding;
  StageMap stages;
  /// What this process's devices hold, replicas included, in device order. A
  /// device of a pipeline may have none, or several.
  std::vector<DeviceShard> shards;
  /// Null unless other processes hold some of the devices.
  std::shared_ptr<Processes> processes;
};

} // namespace weft

#endif // WEFT_RUNTIME_DEVICETENSOR_H
