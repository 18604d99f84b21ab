#include "ThreadPool.h"

#include "absl/strings/str_cat.h"

#include <algorithm>
#include <chrono>
#include <sched.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <utility>
#include <xmmintrin.h>
#endif

namespace weft::cpu {
namespace {

/// Arithmetic on subnormals can be a hundred times slower.
struct FlushSubnormals {
#if defined(__x86_64__)
  static constexpr unsigned FlushInputsAndResults = 0x8040;
  unsigned saved = _mm_getcsr();
  FlushSubnormals() { _mm_setcsr(saved | FlushInputsAndResults); }
  ~FlushSubnormals() { _mm_setcsr(saved); }
#endif
};

} // namespace

static int usableCores(int processes) {
  int share = std::max(1, int(sysconf(_SC_NPROCESSORS_ONLN)) / processes);
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0
             ? std::min(CPU_COUNT(&cores), share)
             : share;
}

/// Yielding keeps a crowded machine moving while this thread polls.
static void awaitChange(const std::atomic<int> &value, int old) {
  using Clock = std::chrono::steady_clock;
  auto deadline = Clock::now() + std::chrono::milliseconds(1);
  for (int polls = 1; value.load(std::memory_order_acquire) == old; ++polls) {
    if (polls % 4096 != 0)
      continue;
    if (Clock::now() > deadline)
      return value.wait(old);
    std::this_thread::yield();
  }
}

ThreadPool::ThreadPool(int threads, int processes)
    : queues(threads > 0 ? threads : usableCores(processes)) {
  try {
    for (int thread = 1; thread < size(); ++thread)
      workers.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error &error) {
    started = absl::ResourceExhaustedError(absl::StrCat(
        "the system started only ", workers.size() + 1, " of ", size(),
        " threads: ", error.what(),
        "\n  help: ask for fewer, with --threads or ContextOptions::threads"));
    stop();
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  isStopping = true;
  ++round;
  round.notify_all();
  for (std::thread &worker : std::exchange(workers, {}))
    worker.join();
}

void ThreadPool::serve(int thread) {
  for (int seen = 0;;) {
    awaitChange(round, seen);
    seen = round;
    if (isStopping)
      return;
    ++busy;
    if (const Body *body = current)
      drain(thread, *body);
    --busy;
    busy.notify_one();
  }
}

void ThreadPool::drain(int thread, Body body) {
  [[maybe_unused]] FlushSubnormals flush;
  for (int i = 0; i < size(); ++i) {
    Queue &queue = queues[(thread + i) % size()];
    for (int64_t task = queue.next++; task < queue.end; task = queue.next++)
      body(task, thread);
  }
}

void ThreadPool::forEachInline(int64_t count, Body body) {
  [[maybe_unused]] FlushSubnormals flush;
  for (int64_t task = 0; task < count; ++task)
    body(task, 0);
}

void ThreadPool::forEach(int64_t count, Body body) {
  if (count <= 1 || workers.empty())
    return forEachInline(count, body);
  for (int thread = 0; thread < size(); ++thread) {
    queues[thread].next = count * thread / size();
    queues[thread].end = count * (thread + 1) / size();
  }
  current = &body;
  ++round;
  round.notify_all();
  drain(0, body);
  current = nullptr;
  while (int waiting = busy)
    awaitChange(busy, waiting);
}

} // namespace weft::cpu
