#include "weft/Compiler/Verifier.h"

#include "Probes.h"
#include "weft/Support/Status.h"

namespace weft::ir {
namespace {

struct Divergence {
  /// Orders divergences as the program meets them.
  std::vector<int64_t> time;
  Diagnostic error;
};

/// One probe, as the devices and as the twin computed it.
class Comparison {
public:
  Comparison(const Probe &probe, const DeviceTensor &sharded,
             const HostTensor &expected, const HostTensor &scales)
      : probe(probe), sharded(sharded), expected(expected),
        scales(scales.toVector<double>()) {}

  absl::Status run(std::optional<Divergence> &earliest) {
    std::map<std::vector<int64_t>, std::pair<int64_t, HostTensor>> firsts;
    for (const DeviceShard &shard : sharded.shards) {
      if (shard.box.shape.elements() == 0)
        continue;
      WEFT_ASSIGN_OR_RETURN(HostTensor data, Runtime::fetch(sharded, shard));
      auto [first, isNew] =
          firsts.try_emplace(shard.box.start, shard.device, data);
      if (isNew || data != first->second.second)
        dispatch(data.dtype(), [&]<class T>(T) {
          compare<T>(shard, data, first->second, earliest);
        });
    }
    return absl::OkStatus();
  }

private:
  template <class T>
  void compare(const DeviceShard &shard, const HostTensor &data,
               const std::pair<int64_t, HostTensor> &replica,
               std::optional<Divergence> &earliest) const {
    const Box &box = shard.box;
    std::vector<int64_t> index = box.start,
                         strides = expected.shape().strides();
    int64_t perIteration = expected.shape().elements() / std::ssize(scales);
    int64_t at = std::inner_product(index.begin(), index.end(), strides.begin(),
                                    int64_t(0));
    const T *found = data.values<T>().data(),
            *copies = replica.second.values<T>().data(),
            *wanted = expected.values<T>().data();
    for (int64_t i = 0, count = box.shape.elements(); i < count; ++i) {
      bool isRight =
          isSame(found[i], wanted[at]) || std::isinf(probe.tolerance) ||
          (probe.tolerance > 0 &&
           std::abs(double(found[i]) - double(wanted[at])) <=
               probe.tolerance * scales[at / perIteration] + probe.floor);
      if (!isRight)
        note(earliest, index, shard.device, found[i],
             "one device computes from the same operands", wanted[at]);
      else if (!isSame(found[i], copies[i]))
        note(earliest, index, shard.device, found[i],
             absl::StrCat("its replica, device ", replica.first, ", has"),
             copies[i]);
      for (int d = box.shape.rank() - 1; d >= 0; --d) {
        at += strides[d];
        if (++index[d] < box.start[d] + box.shape[d])
          break;
        index[d] = box.start[d];
        at -= strides[d] * box.shape[d];
      }
    }
  }

  template <class T>
  static bool isSame(T a, T b) {
    return a == b || (std::isnan(double(a)) && std::isnan(double(b)));
  }

  template <class T>
  void note(std::optional<Divergence> &earliest, ArrayRef<int64_t> index,
            int64_t device, T found, const std::string &other, T wanted) const {
    std::vector<int64_t> time, iterations;
    for (auto [place, direction] : llvm::zip(probe.places, probe.directions)) {
      time.push_back(place);
      if (direction != 0)
        time.push_back(direction *
                       iterations.emplace_back(index[iterations.size()]));
    }
    if (earliest && earliest->time <= time)
      return;
    auto text = [](T number) {
      return isFloat(weft::dtypeOf<T>())
                 ? absl::StrFormat("%.9g", double(number))
                 : absl::StrCat(int64_t(number));
    };
    TensorType type = sharded.type;
    type.shape = splice(type.shape, 0, std::ssize(iterations), {});
    earliest = {
        time,
        {.location = probe.location,
         .message = absl::StrCat(
             "verify: the sharded program first diverges at this ",
             probe.subject, "\ndevice ", device, " has ", text(found), " at [",
             absl::StrJoin(index.drop_front(iterations.size()), ", "), "] of ",
             toString(type),
             iterations.empty()
                 ? ""
                 : ", for slice " + absl::StrJoin(iterations, ", ") +
                       " of its loop",
             "\nwhere ", other, " ", text(wanted))}};
    if (probe.isUsers)
      earliest->error.help = {"one device ran the op's reference; mend its "
                              "kernel, or raise its `tolerance`"};
  }

  const Probe &probe;
  const DeviceTensor &sharded;
  const HostTensor &expected;
  /// One for each iteration of the loops around the probe.
  std::vector<double> scales;
};

} // namespace

struct Verifier::Trial {
  std::vector<Probe> probes;
  /// The sharded program's inputs.
  std::vector<weft::Port> ports;
  size_t ownResults = 0;
  bool isSplit = false;
  std::shared_ptr<const LoadedExecutable> sharded, twin;
  /// The twin that makes its own sums. It is dropped once it has shown a tie.
  std::shared_ptr<const LoadedExecutable> freeTwin;
  std::optional<Diagnostic> tie;

  absl::Status findTie(Runtime &runtime,
                       const std::vector<DeviceTensor> &given) {
    std::vector<DeviceTensor> inputs = given;
    WEFT_ASSIGN_OR_RETURN(std::vector own, runtime.run(*freeTwin, inputs));
    for (size_t i = 0; i < probes.size() && !tie; ++i) {
      if (!probes[i].isChoice)
        continue;
      WEFT_ASSIGN_OR_RETURN(HostTensor alone, Runtime::fetch(own[2 * i]));
      WEFT_ASSIGN_OR_RETURN(
          HostTensor split,
          Runtime::fetch(given[given.size() - probes.size() + i]));
      if (alone != split)
        tie = {
            Diagnostic::Severity::Warning, probes[i].location,
            "verify: a near tie in this topK falls differently on one device"};
    }
    if (tie) {
      tie->help = {"this is no fault: both choices are right within rounding, "
                   "but the results on two meshes will drift apart"};
      freeTwin.reset();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<Divergence>>
  run(Runtime &runtime, const std::vector<DeviceTensor> &inputs) {
    // The probes may move a pipeline's boundaries.
    std::vector<DeviceTensor> given;
    for (auto [input, port] : llvm::zip(inputs, ports)) {
      WEFT_ASSIGN_OR_RETURN(
          given.emplace_back(),
          runtime.place(input, input.mesh, port.sharding, port.stages));
    }
    WEFT_ASSIGN_OR_RETURN(std::vector found, runtime.run(*sharded, given));
    for (const DeviceTensor &tensor : llvm::concat<const DeviceTensor>(
             inputs, ArrayRef(found).drop_front(ownResults))) {
      WEFT_ASSIGN_OR_RETURN(
          given.emplace_back(),
          runtime.place(tensor, Mesh(),
                        Sharding::replicated(tensor.type.shape.rank())));
    }
    std::vector<DeviceTensor> kept = given;
    WEFT_ASSIGN_OR_RETURN(std::vector expected, runtime.run(*twin, given));
    std::optional<Divergence> earliest;
    for (size_t i = 0; i < probes.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(HostTensor value, Runtime::fetch(expected[2 * i]));
      WEFT_ASSIGN_OR_RETURN(HostTensor scales,
                            Runtime::fetch(expected[2 * i + 1]));
      WEFT_RETURN_IF_ERROR(
          Comparison(probes[i], found[i], value, scales).run(earliest));
    }
    if (freeTwin && !earliest)
      WEFT_RETURN_IF_ERROR(findTie(runtime, kept));
    return earliest;
  }
};

Verifier::Verifier(ModuleOp module, CompileOptions options,
                   DiagnosticSink onTie)
    : traced(module.clone()), options(std::move(options)),
      onTie(std::move(onTie)) {
  this->options.warnings = Warnings::Ignore;
}

Verifier::~Verifier() = default;

absl::StatusOr<std::unique_ptr<Verifier::Trial>>
Verifier::prepare(Runtime &runtime, bool everyOp) {
  mlir::OwningOpRef<ModuleOp> sharded = traced->clone();
  WEFT_RETURN_IF_ERROR(reshardModule(*sharded, options));
  mlir::OwningOpRef<ModuleOp> twin = sharded->clone(), freeTwin;
  auto function = cast<FuncOp>(sharded->getBody()->front());
  auto trial = std::make_unique<Trial>();
  trial->ownResults = function.getNumResults();
  trial->isSplit = meshOf(function).deviceCount() > 1;
  trial->probes = addProbes(function, everyOp);
  if (onTie && !everyOp && trial->isSplit &&
      llvm::any_of(trial->probes, std::mem_fn(&Probe::isChoice))) {
    freeTwin = twin->clone();
    makeTwin(cast<FuncOp>(freeTwin->getBody()->front()), everyOp,
             /*followsSums=*/false);
  }
  makeTwin(cast<FuncOp>(twin->getBody()->front()), everyOp);
  for (auto [module, loaded] : {std::pair(*sharded, &trial->sharded),
                                {*twin, &trial->twin},
                                {*freeTwin, &trial->freeTwin}}) {
    if (!module)
      continue;
    WEFT_ASSIGN_OR_RETURN(Executable executable,
                          compileResharded(module, options));
    if (module == *sharded)
      trial->ports = executable.inputs;
    WEFT_ASSIGN_OR_RETURN(*loaded, runtime.load(std::make_shared<Executable>(
                                       std::move(executable))));
  }
  return trial;
}

absl::Status Verifier::check(Runtime &runtime,
                             const std::vector<DeviceTensor> &inputs) {
  auto run = [&](std::unique_ptr<Trial> &trial,
                 bool everyOp) -> absl::StatusOr<std::optional<Divergence>> {
    if (!trial) {
      WEFT_ASSIGN_OR_RETURN(trial, prepare(runtime, everyOp));
    }
    return trial->run(runtime, inputs);
  };
  absl::StatusOr found = run(sums, false);
  if (absl::IsResourceExhausted(found.status()))
    return absl::ResourceExhaustedError(absl::StrCat(
        "verify keeps the result of every sum, and that does not fit: ",
        found.status().message()));
  WEFT_ASSIGN_OR_RETURN(std::optional divergence, found);
  if (std::optional tie = std::exchange(sums->tie, std::nullopt))
    onTie(*tie);
  Processes alone, &processes = sums->isSplit ? runtime.processes() : alone;
  auto verdict = [&](const std::optional<Divergence> &own) {
    return processes.agree(
        "verifying", own ? toStatus({own->error}, absl::StatusCode::kInternal)
                         : absl::OkStatus());
  };
  if (absl::Status status = verdict(divergence); !absl::IsInternal(status))
    return status;
  // The fault may lie in an op between two sums, if there is memory to look.
  std::unique_ptr<Trial> all;
  if (std::optional earlier = run(all, true).value_or(std::nullopt))
    divergence = earlier;
  if (divergence && divergence->error.help.empty())
    divergence->error.help = {reportAsFault(*traced)};
  return verdict(divergence);
}

} // namespace weft::ir
