#include "Teardown.h"

#include <thread>

namespace weft::cuda {

using namespace std::chrono;

void Teardown::start(std::function<bool()> work) {
  std::packaged_task<bool()> task(std::move(work));
  results.push_back(task.get_future());
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error &) {
    results.back() = {};
  }
}

/// An abort can wait for the stuck kernel or connection of another
/// communicator, even in a group, so each has a thread of its own.
void Teardown::abort(const std::vector<ncclComm_t> &members) {
  for (ncclComm_t member : members)
    if (member)
      start([=] { return nccl().ncclCommAbort(member) == ncclSuccess; });
}

static bool finalize(const std::vector<ncclComm_t> &members) {
  nccl().ncclGroupStart();
  for (ncclComm_t member : members)
    nccl().ncclCommFinalize(member);
  nccl().ncclGroupEnd();
  for (ncclComm_t member : members) {
    ncclResult_t state = ncclInProgress;
    while (nccl().ncclCommGetAsyncError(member, &state) == ncclSuccess &&
           state == ncclInProgress)
      std::this_thread::sleep_for(100us);
    if (state != ncclSuccess)
      return false;
  }
  return true;
}

void Teardown::destroy(std::vector<std::vector<ncclComm_t>> lists) {
  start([lists = std::move(lists)] {
    if (!std::ranges::all_of(lists, finalize))
      return false;
    for (const std::vector<ncclComm_t> &members : lists)
      for (ncclComm_t member : members)
        nccl().ncclCommDestroy(member);
    return true;
  });
}

bool Teardown::wait(double seconds) {
  auto deadline = steady_clock::now() + duration<double>(seconds);
  return std::ranges::all_of(results, [&](std::future<bool> &result) {
    return result.valid() &&
           result.wait_until(deadline) == std::future_status::ready &&
           result.get();
  });
}

void keepForever(std::shared_ptr<void> owner) {
  static auto *const kept = new std::vector<std::shared_ptr<void>>();
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  kept->push_back(std::move(owner));
}

} // namespace weft::cuda
