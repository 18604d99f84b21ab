#include "Launcher.h"

#include "weft/Runtime/MPI/Join.h"

#include <cstdlib>
#include <cstring>
#include <sched.h>
#include <unistd.h>

namespace weft {

/// Slurm writes counts as lists over the nodes, as in 2(x3),1. A list of
/// unequal ones does not say which is this node's.
static std::optional<int> numberIn(const char *variable) {
  const char *text = std::getenv(variable);
  if (!text || std::strchr(text, ','))
    return std::nullopt;
  return int(std::clamp<long>(std::strtol(text, nullptr, 10), 0, 1 << 24));
}

int mpi::launchedCount() {
  for (const char *name : {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE",
                           "PMI_SIZE", "SLURM_STEP_NUM_TASKS"})
    if (std::optional count = numberIn(name))
      return std::max(*count, 1);
  return 1;
}

std::optional<Processes::LocalRank> mpi::launchedLocalRank() {
  // An mpirun inside a Slurm job inherits that one's variables, so they are
  // last.
  for (auto [indexName, countName] :
       {std::pair("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
        {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
        {"PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"},
        {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}})
    if (std::optional index = numberIn(indexName), count = numberIn(countName);
        index && count && *index < *count)
      return Processes::LocalRank{*index, *count};
  return std::nullopt;
}

namespace {
class Strangers final : public Processes {
public:
  explicit Strangers(absl::Status why) : why(std::move(why)) {}

  int count() override { return mpi::launchedCount(); }
  absl::Status exchange(uint64_t, absl::Span<const Message>,
                        absl::Span<const Message>) override {
    return count() > 1 ? why : absl::OkStatus();
  }

private:
  absl::Status why;
};
} // namespace

std::shared_ptr<Processes> mpi::strangers(absl::Status why) {
  return std::make_shared<Strangers>(std::move(why));
}

std::optional<Diagnostic> checkCoreBinding() {
  // One core shows as two where it has two hardware threads.
  constexpr int OneCore = 2;
  std::optional seat = mpi::launchedLocalRank();
  cpu_set_t cores;
  // Without a binding, the cores were limited by something else.
  const char *policy = std::getenv("OMPI_MCA_hwloc_base_binding_policy");
  if (!seat || std::getenv("SLURM_CPUS_PER_TASK") ||
      (policy && std::string_view(policy) == "none") ||
      sched_getaffinity(0, sizeof cores, &cores) != 0)
    return std::nullopt;
  int allowed = CPU_COUNT(&cores),
      share = int(sysconf(_SC_NPROCESSORS_ONLN)) / seat->count;
  if (allowed > OneCore || 2 * allowed > share)
    return std::nullopt;
  return Diagnostic{
      .severity = Diagnostic::Severity::Warning,
      .message = absl::StrCat("the launcher lets this process use ", allowed,
                              " of the ", share, " cores that are its share"),
      .help = {"give mpirun --bind-to none, or srun --cpus-per-task"}};
}

} // namespace weft
