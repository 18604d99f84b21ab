// What the runtime needs from a kind of device.

#ifndef WEFT_RUNTIME_BACKEND_H
#define WEFT_RUNTIME_BACKEND_H

#include "weft/Runtime/Runtime.h"

#include <memory>

namespace weft {

/// Memory on one device.
class Buffer {
public:
  virtual ~Buffer() = default;

  /// Where it lies in the device's address space.
  virtual void *address() const = 0;
  /// Whether that is the host's.
  virtual bool isOnHost() const { return false; }
  /// These copy to and from the start of the buffer.
  virtual absl::Status write(absl::Span<const std::byte> bytes) = 0;
  virtual absl::Status read(absl::Span<std::byte> bytes) const = 0;
  /// `other` has the same size, and is on the same device.
  virtual absl::Status copyFrom(const Buffer &other) = 0;
};

/// One device's memory during a run: the buffers that its stage has of each
/// port.
struct Frame {
  std::vector<void *> inputs, outputs;
  void *arena = nullptr;
};

/// An executable's steps, made ready for a backend.
class Program {
public:
  virtual ~Program() = default;

  /// Takes a frame for each device of this process. Appends to `times`, if that
  /// is not null.
  virtual absl::Status run(absl::Span<const Frame> frames,
                           std::vector<StepTime> *times) = 0;
};

/// The runtime calls a backend and its programs from one thread at a time.
/// Buffers may be destroyed on any thread, and may outlive the backend. Devices
/// are numbered within the process.
class Backend {
public:
  /// Null stands for a process that is alone.
  explicit Backend(const std::shared_ptr<Processes> &given = {})
      : processes(given ? given : std::make_shared<Processes>()) {}
  virtual ~Backend() = default;

  virtual Target target() const = 0;
  /// Whether its programs can use the buffer as it is.
  virtual bool owns(const Buffer &buffer) const = 0;
  virtual absl::StatusOr<Devices> open(int64_t count) = 0;
  /// Until all that has been started is done.
  virtual absl::Status wait() { return absl::OkStatus(); }
  virtual absl::StatusOr<std::unique_ptr<Buffer>> allocate(int64_t device,
                                                           int64_t bytes) = 0;
  /// `executable` must outlive the program.
  virtual absl::StatusOr<std::unique_ptr<Program>>
  load(const Executable &executable, DeviceRange local) = 0;

  const std::shared_ptr<Processes> processes;
};

} // namespace weft

#endif // WEFT_RUNTIME_BACKEND_H
