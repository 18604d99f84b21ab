// The threads that all CPU devices share.

#ifndef WEFT_RUNTIME_CPU_THREADPOOL_H
#define WEFT_RUNTIME_CPU_THREADPOOL_H

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace weft::cpu {

/// Tuned for thousands of short loops in a row: between loops, workers spin
/// for a moment before they sleep. A loop waits only for the workers that have
/// joined it, so one whose core is taken by another process holds nobody up.
class ThreadPool {
public:
  using Body = absl::FunctionRef<void(int64_t task, int thread)>;

  /// The caller counts as one of `threads`. Zero means one for each core that
  /// the process may use, up to an even share among `processes`.
  ThreadPool(int threads, int processes);
  ~ThreadPool();

  int size() const { return int(queues.size()); }
  /// An error if the system refused some of the threads.
  const absl::Status &status() const { return started; }

  /// Runs tasks 0 to `count` - 1, and waits for them. Each thread starts on a
  /// contiguous share, so that data stays in its cache from loop to loop, and
  /// then helps the others. Subnormal floats are flushed to zero meanwhile.
  void forEach(int64_t count, Body body);
  /// The same on the calling thread alone, for work too small to share.
  static void forEachInline(int64_t count, Body body);

private:
  struct alignas(64) Queue {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void serve(int thread);
  void drain(int thread, Body body);
  void stop();

  std::vector<Queue> queues;
  std::vector<std::thread> workers;
  absl::Status started;
  /// The loop that workers may join, or null.
  std::atomic<const Body *> current = nullptr;
  std::atomic<bool> isStopping = false;
  alignas(64) std::atomic<int> round = 0;
  /// How many workers are in the loop, or about to find it closed.
  alignas(64) std::atomic<int> busy = 0;
};

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_THREADPOOL_H
