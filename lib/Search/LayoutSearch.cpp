#include "weft/Search/LayoutSearch.h"

#include "LayoutBounds.h"
#include "absl/strings/str_format.h"
#include "weft/Support/Status.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <numeric>
#include <sys/resource.h>
#include <thread>

namespace weft {

using namespace detail;

namespace {

/// Where a candidate's cost comes from.
enum class Basis : uint8_t { Others, TwoLayers, FourLayers, WholePlan };

/// The parts of an estimate that count as a bound. The first layer is often
/// unlike the rest, so a line through it is the less certain.
constexpr double RoughTrust = 0.9, CloseTrust = 0.97;

/// Candidates advance in rounds of this many, whatever the number of threads,
/// so that the result depends on neither that nor timing.
constexpr size_t RoundSize = 8;

struct Candidate : Arrangement {
  /// The candidates of its mesh.
  size_t firstSibling = 0, endSibling = 0;
  /// Its place among all, from the simplest.
  size_t simplicity = 0;
  Basis basis = Basis::Others;
  /// A lower bound, until the whole plan is made.
  Cost cost;
  /// The estimate from its deepest copy so far.
  CostEstimate estimate;
  /// The least that automatic remat adds, as a part of the matmuls' time.
  double recomputed = 0;
  /// Only while it might be listed.
  std::shared_ptr<const Plan> plan;
};

using Candidates = std::vector<Candidate *>;

struct Job {
  Trial trial;
  absl::StatusOr<Plan> plan = absl::UnknownError("not planned");
};

class Search {
public:
  Search(const JitOptions &options, const SearchOptions &search,
         const Planner &planner, std::vector<Arrangement> layouts);

  absl::StatusOr<Ranking> run();

private:
  Job jobFor(const ParallelConfig &layout, int64_t layers, bool isWhole) const;
  void work(std::vector<Job> &jobs);
  void reportProgress();

  /// The depths of the first copies. A shallow model is its own copy.
  std::vector<int64_t> firstDepths() const {
    return search.layers > 3 ? std::vector<int64_t>{1, 2}
                             : std::vector{search.layers};
  }
  bool needsCopies(const Candidate &candidate) const {
    return !search.exhaustive &&
           candidate.basis <
               (search.layers > 4 ? Basis::FourLayers : Basis::TwoLayers);
  }
  Cost boundOf(const Candidate &candidate) const {
    return candidate.basis == Basis::WholePlan
               ? candidate.cost
               : Cost{candidate.cost.seconds * trust.seconds *
                          (candidate.stages > 1 ? pipelineMarkup() : 1),
                      candidate.cost.bytes * trust.bytes};
  }
  /// A bound takes stages to be equal and their messages free. Once enough
  /// pipelines have all cost more than that, the others are taken to as well.
  double pipelineMarkup() const {
    constexpr int Enough = 8;
    return pipelinesPlanned < Enough ? 1
                                     : std::max(leastMarkup * CloseTrust, 1.0);
  }
  /// What is chosen to fit the memory can take less of it than a copy did.
  Cost boundFrom(CostEstimate estimate, const Candidate &candidate) const {
    if (options.autoRemat || options.autoShard)
      estimate.arenaBytes = estimate.activationBytes = estimate.keptBytes = 0;
    if (options.autoShard)
      estimate.heldBytes = leastHeldBytes * double(candidate.stages);
    estimate.seconds += estimate.batchSeconds * candidate.recomputed;
    estimate.batchSeconds *= 1 + candidate.recomputed;
    return estimate.boundOn(candidate);
  }
  double excessOf(const Candidate &candidate) const {
    const Chip &chip = search.topology.chip;
    return std::max(boundOf(candidate).bytes -
                        double(chip.memoryBytes - chip.reservedBytes),
                    0.0);
  }
  absl::Span<Candidate> siblingsOf(const Candidate &candidate) {
    return {&all[candidate.firstSibling],
            candidate.endSibling - candidate.firstSibling};
  }

  Candidates inOrder();
  void startFromOneDevice();
  Candidates chooseToEstimate(const Candidates &order, size_t wanted);
  void estimate(const Candidates &chosen);
  void learn(Candidate &candidate, const absl::StatusOr<CostEstimate> &whole);
  void planInFull(const Candidates &chosen);
  void noteFasterOrder(const Candidate &candidate, const Job &job);
  void add(std::vector<Arrangement> layouts);

  std::string whatItNeeds(const Candidate &first);
  absl::Status describeMiss(const Candidate &nearest) const;
  absl::StatusOr<Ranking> conclude();

  const JitOptions &options;
  const SearchOptions &search;
  const Planner &planner;
  std::vector<Candidate> all;
  /// They join `all` between rounds.
  std::vector<Arrangement> reordered;
  /// The least that a whole plan has cost, as a part of its bound.
  Cost trust = {1, 1};
  /// The same for the time of pipelines alone.
  double leastMarkup = INFINITY;
  int pipelinesPlanned = 0;
  int64_t plans = 0;
  /// A device's share of the arguments, if none is replicated.
  double leastHeldBytes = 0;
};

} // namespace

Search::Search(const JitOptions &options, const SearchOptions &search,
               const Planner &planner, std::vector<Arrangement> layouts)
    : options(options), search(search), planner(planner) {
  add(std::move(layouts));
}

void Search::add(std::vector<Arrangement> layouts) {
  for (Arrangement &next : layouts) {
    size_t first = !all.empty() && all.back().layout.mesh == next.layout.mesh
                       ? all.back().firstSibling
                       : all.size();
    all.push_back({std::move(next), first});
    all[first].endSibling = all.size();
  }
  std::vector<std::pair<std::array<int64_t, 4>, size_t>> places;
  for (const Candidate &candidate : all)
    places.emplace_back(complexityOf(candidate), places.size());
  std::ranges::sort(places);
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].endSibling = all[all[i].firstSibling].endSibling;
    all[places[i].second].simplicity = i;
  }
}

/// Leaves the trial the devices at one place along an outer axis.
static void dropAxis(const std::string &name, Trial &trial) {
  std::vector<Mesh::Dimension> axes = trial.options.mesh.axes();
  int64_t left = 1;
  for (Mesh::Dimension &axis : axes)
    if (axis.name == name)
      left = std::exchange(axis.size, 1);
  trial.options.mesh = Mesh(axes);
  for (Topology::Level &level : trial.topology.levels) {
    int64_t share = std::gcd(level.size, left);
    level.size /= share;
    left /= share;
  }
}

Job Search::jobFor(const ParallelConfig &layout, int64_t layers,
                   bool isWhole) const {
  Trial trial{options, search.topology, layout.remat, layers};
  trial.options.mesh = layout.mesh;
  trial.options.batch.microbatches = layout.microbatches;
  // The winner's warnings come when it is compiled.
  if (!isWhole || options.warnings == Warnings::Report)
    trial.options.warnings = Warnings::Ignore;
  if (isWhole)
    return {std::move(trial)};
  // A copy has too few layers to cut, so its stages are idle replicas.
  trial.options.pipeline.axis = "";
  // It bounds the time, so it must give none up for memory.
  trial.options.autoRemat = false;
  if (options.autoShard) {
    trial.topology.chip.memoryBytes = int64_t(1) << 60;
    // The solver would put those replicas to work.
    dropAxis(options.pipeline.axis, trial);
  }
  return {std::move(trial)};
}

void Search::work(std::vector<Job> &jobs) {
  plans += std::ssize(jobs);
  std::atomic<size_t> next = 0;
  auto serve = [&] {
    for (size_t i = next++; i < jobs.size(); i = next++) {
      Job &job = jobs[i];
      job.plan = planner(job.trial);
      if (job.plan.ok() && (!job.plan->prediction || !job.plan->executable ||
                            job.plan->executable->mesh.deviceCount() !=
                                job.trial.topology.deviceCount()))
        job.plan = invalidArgument(
            "expected a plan for the trial's topology\n  help: return "
            "jit(step, trial.options).plan(trial.topology, ...)");
    }
  };
  size_t count =
      search.threads > 0 ? search.threads : std::thread::hardware_concurrency();
  // MLIR does not check all its allocations, so a thread that finds no address
  // space left would crash.
  constexpr rlim_t BytesPerThread = rlim_t(1) << 30;
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0)
    count = std::min<size_t>(count, limit.rlim_cur / BytesPerThread);
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min(count, jobs.size()))
      helpers.emplace_back(serve);
  } catch (const std::system_error &) {
    // The threads that did start get the same result.
    helpers.clear();
  }
  serve();
}

/// Lists the candidates that may fit by time, and then the others by how far
/// they miss.
Candidates Search::inOrder() {
  // Times are rounded, so that sums in another order still tie.
  std::vector<std::tuple<double, float, size_t, Candidate *>> keys;
  for (Candidate &candidate : all)
    if (candidate.refusal.ok())
      keys.emplace_back(excessOf(candidate), float(boundOf(candidate).seconds),
                        candidate.simplicity, &candidate);
  std::ranges::sort(keys);
  Candidates order;
  for (const auto &key : keys)
    order.push_back(std::get<Candidate *>(key));
  return order;
}

/// Extends `last`, the deepest estimate so far, by the plans of deeper copies.
static absl::StatusOr<CostEstimate>
estimateWhole(absl::Span<const Job> jobs, const Arrangement &arrangement,
              int64_t layers, CostEstimate &last) {
  CostEstimate before;
  for (const Job &job : jobs) {
    WEFT_RETURN_IF_ERROR(job.plan.status());
    before = std::exchange(
        last, CostEstimate::of(*job.plan, arrangement, job.trial.layers));
  }
  return last.layers == layers ? last
                               : CostEstimate::extend(before, last, layers);
}

static void raise(Cost &cost, Cost estimate, double trust) {
  cost = {std::max(cost.seconds, estimate.seconds * trust),
          std::max(cost.bytes, estimate.bytes * trust)};
}

void Search::startFromOneDevice() {
  std::vector<Mesh::Dimension> axes;
  for (const std::string &name : search.axes)
    axes.push_back({name});
  for (bool remat : {false, true}) {
    if (search.remat.value_or(remat) != remat)
      continue;
    Arrangement alone{{Mesh(axes), 1, remat}};
    std::vector<Job> jobs;
    for (int64_t layers : search.layers > 4 ? std::vector<int64_t>{2, 4}
                                            : std::vector{search.layers}) {
      Trial &trial =
          jobs.emplace_back(jobFor(alone.layout, layers, false)).trial;
      trial.topology.levels = {{"alone", 1, 1}};
    }
    work(jobs);
    CostEstimate last;
    absl::StatusOr whole = estimateWhole(jobs, alone, search.layers, last);
    if (!whole.ok())
      continue;
    leastHeldBytes = whole->heldBytes / double(search.topology.deviceCount());
    const Chip &chip = search.topology.chip;
    for (Candidate &candidate : all) {
      if (candidate.layout.remat != remat)
        continue;
      CostEstimate part =
          whole->over(search.topology.deviceCount() / candidate.stages);
      if (options.autoRemat)
        candidate.recomputed = part.recomputedOn(
            candidate, double(chip.memoryBytes - chip.reservedBytes));
      raise(candidate.cost, boundFrom(part, candidate), RoughTrust);
    }
  }
}

/// Looks no further than the first `wanted` that need no more estimates.
Candidates Search::chooseToEstimate(const Candidates &order, size_t wanted) {
  Candidates chosen;
  for (Candidate *candidate : order) {
    if (wanted == 0 || chosen.size() == RoundSize ||
        (excessOf(*candidate) > 0 && excessOf(*order[0]) == 0))
      break;
    if (!needsCopies(*candidate)) {
      --wanted;
      continue;
    }
    // The one with the fewest microbatches gives a bound on all the others.
    Candidate *root = &all[candidate->firstSibling];
    while (root->layout.remat != candidate->layout.remat)
      ++root;
    Candidate *next =
        root->refusal.ok() && needsCopies(*root) ? root : candidate;
    if (std::ranges::count(chosen, next) == 0)
      chosen.push_back(next);
  }
  return chosen;
}

/// The solver gives an axis its use, so no one order suits every step.
void Search::noteFasterOrder(const Candidate &candidate, const Job &job) {
  if (!options.autoShard || !job.plan.ok() || !job.plan->prediction->fasterMesh)
    return;
  // A copy takes the stages to be outermost, so they stay there.
  std::vector<Mesh::Dimension> order = job.plan->prediction->fasterMesh->axes();
  std::erase_if(order, [&](const Mesh::Dimension &axis) {
    return axis.name == options.pipeline.axis;
  });
  Mesh mesh = inOrderOf(candidate.layout.mesh, Mesh(order));
  auto hasIt = [&](const Arrangement &other) {
    return other.layout.mesh == mesh;
  };
  if (std::ranges::any_of(all, hasIt) || std::ranges::any_of(reordered, hasIt))
    return;
  addLayouts(mesh, options, search, reordered);
}

void Search::estimate(const Candidates &chosen) {
  std::vector<Job> jobs;
  std::vector<size_t> starts = {0};
  for (const Candidate *candidate : chosen) {
    for (int64_t layers : candidate->basis == Basis::Others
                              ? firstDepths()
                              : std::vector<int64_t>{4})
      jobs.push_back(jobFor(candidate->layout, layers, false));
    starts.push_back(jobs.size());
  }
  work(jobs);
  for (size_t i = 0; i < chosen.size(); ++i) {
    noteFasterOrder(*chosen[i], jobs[starts[i + 1] - 1]);
    learn(*chosen[i],
          estimateWhole({&jobs[starts[i]], starts[i + 1] - starts[i]},
                        *chosen[i], search.layers, chosen[i]->estimate));
  }
}

void Search::learn(Candidate &candidate,
                   const absl::StatusOr<CostEstimate> &whole) {
  bool isClose = candidate.basis != Basis::Others;
  // More microbatches and remat only add work, and cure no refusal.
  for (Candidate &sibling : siblingsOf(candidate)) {
    if (sibling.layout.microbatches < candidate.layout.microbatches ||
        sibling.layout.remat < candidate.layout.remat ||
        sibling.basis >= Basis::FourLayers)
      continue;
    if (whole.ok())
      raise(sibling.cost, boundFrom(*whole, sibling), RoughTrust);
    else
      sibling.refusal.Update(whole.status());
  }
  // The solver may use any axis for anything.
  if (whole.ok() && !options.autoShard)
    for (Candidate &other : all)
      if (other.basis == Basis::Others)
        raise(other.cost, {whole->secondsOnCoarser(candidate, other)},
              RoughTrust);
  candidate.basis = isClose ? Basis::FourLayers : Basis::TwoLayers;
  // Its own figures replace what it had from others, where they are as good.
  if (whole.ok()) {
    candidate.cost = {0,
                      isClose && !options.autoShard ? 0 : candidate.cost.bytes};
    raise(candidate.cost, boundFrom(*whole, candidate),
          isClose && candidate.stages == 1 ? CloseTrust : RoughTrust);
  }
}

void Search::planInFull(const Candidates &chosen) {
  std::vector<Job> jobs;
  for (const Candidate *candidate : chosen)
    jobs.push_back(jobFor(candidate->layout, search.layers, true));
  work(jobs);
  for (size_t i = 0; i < chosen.size(); ++i) {
    Candidate &candidate = *chosen[i];
    noteFasterOrder(candidate, jobs[i]);
    candidate.basis = Basis::WholePlan;
    candidate.refusal = jobs[i].plan.status();
    if (!candidate.refusal.ok())
      continue;
    candidate.plan = std::make_shared<Plan>(*std::move(jobs[i].plan));
    Cost bound = std::exchange(candidate.cost,
                               {candidate.plan->prediction->seconds,
                                double(candidate.plan->summary.peakBytes)});
    if (candidate.stages > 1 && bound.seconds > 0) {
      leastMarkup =
          std::min(leastMarkup, candidate.cost.seconds / bound.seconds);
      ++pipelinesPlanned;
    }
    for (auto figure : {&Cost::seconds, &Cost::bytes})
      if (candidate.cost.*figure < bound.*figure) {
        // The further off one estimate is, the more the others' errors vary.
        double share = candidate.cost.*figure / bound.*figure;
        trust.*figure = std::min(trust.*figure,
                                 share * std::min(CloseTrust, (3 + share) / 4));
      }
  }
  int kept = 0;
  for (Candidate *candidate : inOrder())
    if (candidate->plan && ++kept > search.keep)
      candidate->plan = nullptr;
}

void Search::reportProgress() {
  if (!search.onProgress)
    return;
  double best = 0;
  for (const Candidate &candidate : all)
    if (candidate.plan && excessOf(candidate) == 0 &&
        (best == 0 || candidate.cost.seconds < best))
      best = candidate.cost.seconds;
  search.onProgress({std::ssize(all), plans, best});
}

absl::StatusOr<Ranking> Search::run() {
  // When nothing can fit, the nearest miss is worth only so many whole plans.
  constexpr size_t MaxMisses = 4;
  if (!search.exhaustive)
    startFromOneDevice();
  for (size_t misses = 0;;) {
    if (!reordered.empty())
      add(std::exchange(reordered, {}));
    reportProgress();
    Candidates order = inOrder();
    bool mayFit = !order.empty() && excessOf(*order[0]) == 0;
    size_t wanted = !mayFit ? 1
                    : search.exhaustive
                        ? std::max<size_t>(search.keep, RoundSize)
                        : search.keep;
    Candidates front;
    for (Candidate *candidate : absl::MakeSpan(order).subspan(0, wanted))
      if (candidate->basis != Basis::WholePlan &&
          (!mayFit || excessOf(*candidate) == 0))
        front.push_back(candidate);
    if (front.empty() || (!mayFit && misses == MaxMisses))
      return conclude();
    if (std::ranges::any_of(
            front, [&](const Candidate *next) { return needsCopies(*next); })) {
      estimate(chooseToEstimate(order, wanted));
      continue;
    }
    planInFull(front);
    misses += !mayFit && front[0]->refusal.ok();
  }
}

/// What it cannot do without, if it is to fit.
std::string Search::whatItNeeds(const Candidate &first) {
  const ParallelConfig &own = first.layout;
  bool needsRemat = false, needsMicrobatches = false;
  for (const Candidate &other : siblingsOf(first)) {
    bool isTooLarge = other.refusal.ok() && excessOf(other) > 0;
    if (other.layout.microbatches == own.microbatches &&
        other.layout.remat < own.remat)
      needsRemat = isTooLarge;
    if (other.layout.microbatches < own.microbatches &&
        other.layout.remat == own.remat)
      needsMicrobatches = isTooLarge;
  }
  if (!needsRemat && !needsMicrobatches)
    return "";
  return absl::StrCat("; too large ", needsRemat ? "without remat" : "",
                      needsRemat && needsMicrobatches ? " or " : "",
                      needsMicrobatches ? "with fewer microbatches" : "");
}

absl::Status Search::describeMiss(const Candidate &nearest) const {
  const Chip &chip = search.topology.chip;
  Diagnostic error = diagnosticsOf(nearest.plan->checkFits(
      chip.memoryBytes - chip.reservedBytes, search.topology.name))[0];
  error.message =
      absl::StrCat("none of the ", all.size(), " layouts fits ",
                   search.topology.name, "; the nearest miss found is ",
                   toString(nearest.layout), "\n", error.message);
  // The plan's own advice is what the search has already tried.
  error.help.clear();
  if (search.microbatches || search.remat == false)
    error.help.emplace_back("leave the microbatches and remat to the search");
  error.help.push_back(absl::StrFormat(
      "use devices with more memory, or more of them: about %.0f",
      std::ceil(double(search.topology.deviceCount()) * nearest.cost.bytes /
                double(chip.memoryBytes - chip.reservedBytes))));
  return toStatus({error}, absl::StatusCode::kResourceExhausted);
}

absl::StatusOr<Ranking> Search::conclude() {
  Ranking ranking{.candidates = std::ssize(all)};
  const Candidate *refused = nullptr;
  for (const Candidate &candidate : all) {
    ranking.planned += candidate.basis == Basis::WholePlan;
    ranking.refused += !candidate.refusal.ok();
    // The step's own error says more than one about the batch.
    auto keyOf = [](const Candidate &other) {
      return std::pair(other.basis == Basis::Others, other.simplicity);
    };
    if (!candidate.refusal.ok() &&
        (!refused || keyOf(candidate) < keyOf(*refused)))
      refused = &candidate;
  }
  if (refused) {
    ranking.firstRefused = refused->layout;
    ranking.refusal = refused->refusal;
  }

  Candidates order = inOrder();
  if (order.empty()) {
    std::vector errors = diagnosticsOf(ranking.refusal);
    errors[0].notes.push_back(
        {{},
         absl::StrCat("that is on ", toString(ranking.firstRefused),
                      ", and every layout of ", search.topology.name,
                      " is refused")});
    return toStatus(errors, ranking.refusal.code());
  }
  if (excessOf(*order[0]) > 0)
    return describeMiss(**std::ranges::find_if(
        order, [](const Candidate *other) { return bool(other->plan); }));
  for (const Candidate *candidate : order) {
    if (excessOf(*candidate) > 0) {
      ++ranking.tooLarge;
    } else if (std::ssize(ranking.best) == search.keep) {
      ++ranking.slower;
    } else {
      Ranking::Entry entry{candidate->layout, *candidate->plan};
      entry.reason = ranking.best.empty()
                         ? whyFirst(entry) + whatItNeeds(*candidate)
                         : whySlower(entry, ranking.best[0]);
      ranking.best.push_back(std::move(entry));
    }
  }
  return ranking;
}

std::function<void(const SearchOptions::Progress &)>
progressLines(std::function<void(const std::string &)> print) {
  using Clock = std::chrono::steady_clock;
  return [print = std::move(print), last = Clock::now()](
             const SearchOptions::Progress &progress) mutable {
    if (Clock::now() - last < std::chrono::seconds(10))
      return;
    last = Clock::now();
    print(
        absl::StrFormat("searching %d layouts: %d plans made%s",
                        progress.layouts, progress.plans,
                        progress.bestSeconds > 0
                            ? absl::StrFormat(", the best predicted at %.3g s",
                                              progress.bestSeconds)
                            : ""));
  };
}

absl::StatusOr<Ranking> searchLayouts(const JitOptions &options,
                                      const SearchOptions &search,
                                      const Planner &planner) {
  if (!planner)
    return invalidArgument("a search needs a function that plans the step");
  WEFT_ASSIGN_OR_RETURN(std::vector layouts, listLayouts(options, search));
  SearchOptions limited = search;
  Chip &chip = limited.topology.chip;
  if (int64_t limit = options.context.options().memoryLimit;
      limit > 0 && limit < chip.memoryBytes - chip.reservedBytes &&
      (options.autoRemat || options.autoShard))
    chip.memoryBytes = chip.reservedBytes + limit;
  return Search(options, limited, planner, std::move(layouts)).run();
}

} // namespace weft
