// Messages over MPI, with a deadline on every wait.
//
// The process that a wait is for may itself be waiting. So one that is overdue
// calls the roll: it tells all, each that is in a wait does the same, and those
// that nobody hears from are the missing.

#include "weft/Runtime/MPI/Join.h"

#include "Launcher.h"
#include "Loader.h"
#include "weft/Support/Status.h"

#include "absl/strings/str_join.h"

#include <chrono>
#include <mutex>
#include <set>
#include <thread>

namespace weft {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Every MPI has the tags up to 32767.
constexpr int RollCallTag = 32767;
constexpr int MaxCauseBytes = 512;
/// MPI counts in ints.
constexpr int64_t MaxMessageBytes = 1 << 30;

/// One thread calls MPI at a time. None does after a failure, since an
/// unfinished message may point at memory that is gone.
struct Library {
  std::mutex mutex;
  absl::Status failure;
  /// What this process says in a roll call. It outlives the sends.
  std::string cause;
  /// False if MPI was started here, and takes calls only from that thread.
  bool takesAnyThread = true;
};

Library &library() {
  static auto *const only = new Library();
  return *only;
}

/// A context may outlive MPI, which then must not be called.
bool isFinalized() {
  int flag = 0;
  WEFT_MPI(MPI_Finalized)(&flag);
  return flag != 0;
}

/// Finalizing waits for the others. Without it, the launcher ends them.
void finalizeOnSuccess(int status, void *) {
  if (status == 0 && library().failure.ok() && !isFinalized())
    WEFT_MPI(MPI_Finalize)();
}

absl::Status checkUsable() {
  WEFT_RETURN_IF_ERROR(library().failure);
  if (isFinalized())
    return absl::FailedPreconditionError(
        "MPI has been finalized\n  help: call MPI_Finalize after the last "
        "call that spans processes");
  if (int isMain = 0; !library().takesAnyThread &&
                      WEFT_MPI(MPI_Is_thread_main)(&isMain) == MPI_SUCCESS &&
                      !isMain)
    return absl::FailedPreconditionError(
        "this MPI takes calls only from the thread that started it\n  help: "
        "use Weft from that thread");
  return absl::OkStatus();
}

absl::Status check(int code) {
  if (code == MPI_SUCCESS)
    return absl::OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  WEFT_MPI(MPI_Error_string)(code, text.data(), &length);
  return library().failure = absl::UnavailableError(absl::StrCat(
             "MPI failed, perhaps because a process died: ", text.data()));
}

class MpiProcesses final : public Processes {
public:
  explicit MpiProcesses(const ProcessOptions &options) : options(options) {}
  ~MpiProcesses() override {
    std::lock_guard lock(library().mutex);
    if (isConnected && checkUsable().ok())
      WEFT_MPI(MPI_Comm_free)(&own);
  }

  int rank() override {
    std::call_once(started, &MpiProcesses::start, this);
    return ownRank;
  }
  int count() override {
    std::call_once(started, &MpiProcesses::start, this);
    return size;
  }
  /// Asking MPI starts it and waits for all, so the launcher is asked first.
  LocalRank seat() const override {
    std::optional seat = mpi::launchedLocalRank();
    return seat ? *seat : const_cast<MpiProcesses *>(this)->askForLocalRank();
  }

  absl::Status exchange(uint64_t topic, absl::Span<const Message> sends,
                        absl::Span<const Message> receives) override {
    if (count() == 1)
      return absl::OkStatus();
    std::lock_guard lock(library().mutex);
    WEFT_RETURN_IF_ERROR(connect());
    std::vector<MPI_Request> requests;
    auto post = [&](absl::Span<const Message> messages, auto call) {
      for (auto [peer, data, bytes] : messages)
        for (int64_t done = 0; done < bytes; done += MaxMessageBytes)
          WEFT_RETURN_IF_ERROR(check(
              call(static_cast<char *>(data) + done,
                   int(std::min(bytes - done, MaxMessageBytes)), MPI_BYTE, peer,
                   int(topic % RollCallTag), own, &requests.emplace_back())));
      return absl::OkStatus();
    };
    WEFT_RETURN_IF_ERROR(post(receives, WEFT_MPI(MPI_Irecv)));
    size_t receiving = requests.size();
    WEFT_RETURN_IF_ERROR(post(sends, WEFT_MPI(MPI_Isend)));
    return await(absl::MakeSpan(requests), receiving);
  }

  absl::Status watch(bool isOverdue) override {
    std::lock_guard lock(library().mutex);
    WEFT_RETURN_IF_ERROR(library().failure);
    return isConnected && checkUsable().ok() && (isOverdue || hearsRollCall())
               ? callRoll("")
               : absl::OkStatus();
  }

  absl::Status giveUp(const std::string &cause) override {
    std::lock_guard lock(library().mutex);
    if (!library().failure.ok() || !isConnected || !checkUsable().ok())
      return absl::OkStatus();
    library().cause = cause.substr(0, MaxCauseBytes);
    absl::Status roll = callRoll("");
    return absl::IsAborted(roll) ? absl::OkStatus() : roll;
  }

private:
  void start() {
    std::lock_guard lock(library().mutex);
    if (isFinalized()) {
      size = mpi::launchedCount();
      return;
    }
    if (int provided = 0; !mpi::wasInitialized()) {
      WEFT_MPI(MPI_Init_thread)(nullptr, nullptr, MPI_THREAD_SERIALIZED,
                                &provided);
      library().takesAnyThread = provided >= MPI_THREAD_SERIALIZED;
      on_exit(finalizeOnSuccess, nullptr);
    }
    given = options.communicator ? WEFT_MPI(MPI_Comm_f2c)(*options.communicator)
                                 : MPI_COMM_WORLD;
    WEFT_MPI(MPI_Comm_rank)(given, &ownRank);
    WEFT_MPI(MPI_Comm_size)(given, &size);
    if (options.communicator || size >= mpi::launchedCount())
      return;
    library().failure = absl::FailedPreconditionError(absl::StrCat(
        mpi::launchedCount(), " processes were started, but MPI sees ", size,
        "\n  help: use the mpirun of the MPI that Weft was built with, or srun "
        "--mpi=pmix"));
    size = mpi::launchedCount();
  }

  /// A communicator of its own keeps Weft's messages apart from the program's.
  absl::Status connect() {
    WEFT_RETURN_IF_ERROR(checkUsable());
    if (isConnected)
      return absl::OkStatus();
    MPI_Request request = MPI_REQUEST_NULL;
    WEFT_RETURN_IF_ERROR(check(WEFT_MPI(MPI_Comm_idup)(given, &own, &request)));
    WEFT_RETURN_IF_ERROR(await({&request, 1}, 0));
    isConnected = true;
    return check(WEFT_MPI(MPI_Comm_set_errhandler)(own, MPI_ERRORS_RETURN));
  }

  /// Splitting has no deadline, but connecting has shown that all are there. A
  /// failure shows again at the next exchange.
  LocalRank askForLocalRank() {
    if (count() == 1)
      return {};
    std::lock_guard lock(library().mutex);
    if (MPI_Comm neighbors = MPI_COMM_NULL;
        !askedLocalRank && connect().ok() &&
        check(WEFT_MPI(MPI_Comm_split_type)(own, MPI_COMM_TYPE_SHARED, ownRank,
                                            MPI_INFO_NULL, &neighbors))
            .ok()) {
      WEFT_MPI(MPI_Comm_rank)(neighbors, &askedLocalRank.emplace().index);
      WEFT_MPI(MPI_Comm_size)(neighbors, &askedLocalRank->count);
      WEFT_MPI(MPI_Comm_free)(&neighbors);
    }
    return askedLocalRank.value_or(LocalRank());
  }

  absl::Status await(absl::Span<MPI_Request> requests, size_t receiving) {
    for (Clock::time_point start = Clock::now();;) {
      int isDone = 0;
      WEFT_RETURN_IF_ERROR(
          check(WEFT_MPI(MPI_Testall)(int(requests.size()), requests.data(),
                                      &isDone, MPI_STATUSES_IGNORE)));
      if (isDone)
        return absl::OkStatus();
      std::chrono::duration<double> waited = Clock::now() - start;
      if (waited.count() > options.timeoutSeconds ||
          (waited > 10ms && hearsRollCall()))
        break;
      // Messages move only while MPI is polled.
      if (waited < 1s)
        std::this_thread::yield();
      else
        std::this_thread::sleep_for(100us);
    }
    for (MPI_Request &request : requests.first(receiving))
      if (request != MPI_REQUEST_NULL)
        WEFT_MPI(MPI_Cancel)(&request);
    if (isConnected)
      return callRoll(absl::StrCat("after ", options.timeoutSeconds, " s, "));
    return library().failure = absl::DeadlineExceededError(absl::StrCat(
               "not all of the ", size, " processes joined within ",
               options.timeoutSeconds, " s"));
  }

  bool hearsRollCall() const {
    int found = 0;
    if (isConnected)
      WEFT_MPI(MPI_Iprobe)(MPI_ANY_SOURCE, RollCallTag, own, &found,
                           MPI_STATUS_IGNORE);
    return found != 0;
  }

  absl::Status callRoll(const std::string &when) {
    constexpr size_t MaxListed = 8;
    std::set<int> missing;
    for (int peer = 0; peer < size; ++peer)
      if (MPI_Request request = MPI_REQUEST_NULL; peer != ownRank) {
        missing.insert(peer);
        if (WEFT_MPI(MPI_Isend)(library().cause.data(),
                                int(library().cause.size()), MPI_BYTE, peer,
                                RollCallTag, own, &request) == MPI_SUCCESS)
          WEFT_MPI(MPI_Request_free)(&request);
      }
    std::string heard;
    for (Clock::time_point end = Clock::now() + 1s; Clock::now() < end;
         std::this_thread::sleep_for(1ms))
      while (hearsRollCall()) {
        std::array<char, MaxCauseBytes + 1> cause = {};
        MPI_Status from;
        if (WEFT_MPI(MPI_Recv)(cause.data(), MaxCauseBytes, MPI_BYTE,
                               MPI_ANY_SOURCE, RollCallTag, own,
                               &from) != MPI_SUCCESS)
          break;
        missing.erase(from.MPI_SOURCE);
        if (cause[0] != '\0')
          heard = absl::StrCat("process ", from.MPI_SOURCE,
                               " failed: ", cause.data());
      }
    if (missing.empty() && !library().cause.empty())
      heard = library().cause;
    if (!heard.empty())
      return library().failure = absl::AbortedError(heard);

    std::vector listed(
        missing.begin(),
        std::next(missing.begin(),
                  ptrdiff_t(std::min(missing.size(), MaxListed))));
    std::string who =
        missing.empty()
            ? "all processes are waiting, but not for the same thing\n  help: "
              "make the same calls in every process, in the same order"
            : absl::StrCat(missing.size() == 1 ? "process " : "processes ",
                           absl::StrJoin(listed, ", "),
                           missing.size() > MaxListed ? " and more" : "",
                           " of ", size, " did not come",
                           "\n  help: see whether it died, stalled, or skipped "
                           "this call; if it is only slow, raise the timeout");
    return library().failure = absl::DeadlineExceededError(when + who);
  }

  ProcessOptions options;
  std::once_flag started;
  MPI_Comm given = MPI_COMM_NULL, own = MPI_COMM_NULL;
  int ownRank = 0, size = 1;
  bool isConnected = false;
  std::optional<LocalRank> askedLocalRank;
};

} // namespace

std::shared_ptr<Processes> joinProcesses(const ProcessOptions &options) {
  if (!options.join || (mpi::launchedCount() == 1 && !mpi::wasInitialized()))
    return std::make_shared<Processes>();
  if (!mpi::load().ok())
    return mpi::strangers(mpi::load());
  return std::make_shared<MpiProcesses>(options);
}

} // namespace weft
