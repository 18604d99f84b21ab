#include "Pricing.h"

#include "PeakValues.h"
#include "weft/Dialect/Stages.h"
#include "weft/Sharding/Reshard.h"

namespace weft::ir {

Pricing::Pricing(FuncOp function, const ShardingGraph &graph,
                 const AxisChooser &chooser, const OpCosts &costs,
                 double keptShare)
    : graph(graph), chooser(chooser), costs(costs),
      usable(allAxes(meshOf(function))), divisible(graph.nodes.size()),
      runs(graph.nodes.size()) {
  hidesWeights = targetOf(function).isGpu() &&
                 llvm::any_of(function.getArguments(), [&](Value argument) {
                   return chooser.batch.of(argument) != 0;
                 });
  addWork(function.front(), 1);
  addMemory(function, keptShare);
  for (const ShardingGraph::Flow &flow : graph.flows)
    addRoute(flow);
}

void Pricing::addWork(mlir::Block &block, double count) {
  DenseMap<Operation *, double> seconds = costs.secondsIn(block);
  for (Operation &op : block) {
    auto scan = dyn_cast<ScanOp>(op);
    if (isControlFlow(&op))
      for (mlir::Region &region : op.getRegions())
        addWork(region.front(), count * double(scan ? scan.getLength() : 1));
    if (!graph.ops.contains(&op))
      continue;
    int node = graph.ops.lookup(&op);
    runs[node] += count;
    if (isa<Costed>(op) || graph.nodes[node].rule.factors.empty())
      continue;
    // The op takes as long as its largest tensor does, unless it only looks
    // into that one.
    Site site = graph.sites.lookup(op.getResult(0)).reduced();
    double time = seconds.lookup(&op);
    if (isa<ReduceOp>(op)) {
      site.dims = graph.nodes[node].rule.operands[0];
      time = costs.secondsToMove(double(typeOf(op.getOperand(0)).bytes()));
    } else if (!isa<Pointwise, Indexing>(op)) {
      time = costs.secondsToMove(2 * double(typeOf(op.getResult(0)).bytes()));
    }
    divisible[node][site].busySeconds += count * time;
  }
}

void Pricing::addMemory(FuncOp function, double keptShare) {
  // A stage holds its own layers, but as many microbatches as there are stages.
  auto stages = double(pipelineOf(function).route.stages);
  DenseMap<Value, const Site *> firstNeeds, lastNeeds;
  for (const ShardingGraph::Flow &flow : graph.flows) {
    firstNeeds.try_emplace(flow.value, &flow.needs.front());
    lastNeeds[flow.value] = &flow.needs.back();
  }
  for (Value value : valuesAtPeak(function, chooser.batch)) {
    if (!graph.sites.contains(value))
      continue;
    // An activation waits for its gradient in the copy that its user took. A
    // weight's gradient is summed straight into the copy of its first user.
    Operation *op = value.getDefiningOp();
    bool isActivation = op && chooser.batch.of(value) != 0,
         isGradient = op && llvm::any_of(op->getOperands(), [&](Value operand) {
                        return chooser.batch.of(operand) != 0;
                      });
    const Site *copy = isActivation ? lastNeeds.lookup(value)
                       : isGradient ? firstNeeds.lookup(value)
                                    : nullptr;
    Site site = copy ? *copy : graph.sites.lookup(value).reduced();
    divisible[site.node][site].bytes +=
        double(typeOf(value).bytes()) * (isActivation ? keptShare : 1 / stages);
  }
}

static bool passesSums(Operation *op) {
  return llvm::isa_and_present<AddOp, ConvertOp, ReshapeOp, TransposeOp>(op);
}

/// How many products are added up before one collective sums them all.
static int productsBeside(Value value) {
  constexpr size_t MostSteps = 64;
  for (size_t i = 0;
       i < MostSteps && value.hasOneUse() && passesSums(*value.user_begin());
       ++i)
    value = value.user_begin()->getResult(0);
  int count = 0;
  Values terms = {value};
  for (size_t i = 0; i < std::min<size_t>(terms.size(), MostSteps); ++i) {
    Operation *op = terms[i].getDefiningOp();
    if (i > 0 && !terms[i].hasOneUse())
      continue;
    count += llvm::isa_and_present<DotOp>(op);
    if (passesSums(op))
      llvm::append_range(terms, op->getOperands());
  }
  return std::max(count, 1);
}

bool Pricing::Route::operator<(const Route &other) const {
  auto fields = [](const Route &r) {
    return std::tie(r.source, r.needs, r.shape, r.width, r.sumWidth,
                    r.isHidden);
  };
  return fields(*this) < fields(other);
}

void Pricing::addRoute(const ShardingGraph::Flow &flow) {
  Value value = flow.value;
  Shape shape = shapeOf(value);
  bool hasBatch = chooser.batch.of(value) != 0;
  auto width = int(byteWidth(dtypeOf(value)));
  Route route{graph.sites.lookup(value),
              {flow.needs.begin(), flow.needs.end()},
              {shape.begin(), shape.end()},
              width,
              width,
              !hasBatch && hidesWeights};
  llvm::sort(route.needs);
  route.needs.erase(llvm::unique(route.needs), route.needs.end());
  if (route.needs == std::vector{route.source})
    return;
  // What is rounded next is rounded before it moves.
  if (isa<ConvertOp>(flow.user) && value.hasOneUse())
    route.width =
        std::min(width, int(byteWidth(dtypeOf(flow.user->getResult(0)))));
  if (flow.user->getParentOfType<ModuleOp>()->hasAttr(
          hasBatch ? attr::RoundPartialSums : attr::ReductionType))
    route.sumWidth = std::min(width, 2);

  // A gradient that a loop only adds up is summed over the devices after it.
  double count = 1, outermost = 1;
  for (auto scan = flow.user->getParentOfType<ScanOp>(); scan;
       scan = scan->getParentOfType<ScanOp>()) {
    count *= double(scan.getLength());
    outermost *=
        scan->hasAttr(attr::MicrobatchLoop) ? double(scan.getLength()) : 1;
  }
  double share = route.source.result < 0 ? 1 : 1.0 / productsBeside(value);
  Counts &counts = routes[route];
  counts.moves += count;
  counts.scatters += count * share;
  counts.sums += count * share / (hasBatch ? 1 : outermost);
}

/// Transfers come in bursts, so the links stand idle during about half of the
/// kernels' time, however much waits to be sent.
static Usage ofKernels(double seconds) {
  constexpr double IdleShare = 0.5;
  return {seconds, IdleShare * seconds};
}

Usage Pricing::usageOf(int index, const FactorAxes &axes) const {
  Usage usage;
  for (const auto &[site, whole] : divisible[index]) {
    auto shards = double(sizeOf(graph.shardingAt(site, axes).usedAxes()));
    usage += ofKernels(whole.busySeconds / shards);
    usage.bytes += whole.bytes / shards;
  }
  const auto &[rule, op, fixed] = graph.nodes[index];
  if (!op)
    return usage;
  double largest = 0, bytes = 0;
  for (auto [i, operand] : llvm::enumerate(op->getOperands())) {
    auto own = double(localBytes(operand, operandSharding(rule, int(i), axes)));
    largest = std::max(largest, own);
    bytes += own;
  }
  for (auto [i, result] : llvm::enumerate(op->getResults()))
    bytes += double(localBytes(result, resultSharding(rule, int(i), axes)));
  if (auto costed = dyn_cast<Costed>(op)) {
    Work work = costed.work();
    work.flops /= double(sizeOf(Sharding{axes}.usedAxes()));
    work.bytes = bytes;
    usage += ofKernels(runs[index] * costs.secondsOf(work));
  }
  // At worst, a whole shard goes to a neighbour.
  for (auto [factor, own] : llvm::zip(rule.factors, axes))
    if (factor.kind == FactorRule::Kind::Shifted && !own.empty()) {
      double seconds = runs[index] * costs.secondsOf({Traffic::Pattern::Permute,
                                                      own, largest});
      usage += {seconds, seconds};
    }
  return usage;
}

static CollectiveKind collectiveOf(ReshardStep::Kind kind) {
  using Kind = ReshardStep::Kind;
  return kind == Kind::ReduceScatter ? CollectiveKind::ReduceScatter
         : kind == Kind::AllReduce   ? CollectiveKind::AllReduce
         : kind == Kind::AllToAll    ? CollectiveKind::AllToAll
         : kind == Kind::AllGather   ? CollectiveKind::AllGather
                                     : CollectiveKind::Permute;
}

/// A collective cuts and joins along the first dimension that is not 1. Any
/// other takes a copy.
static bool takesCopy(const ReshardStep &step, const Shape &result) {
  return llvm::any_of(
      llvm::seq(std::max<int64_t>({step.splitDim, step.joinDim, 0})),
      [&](int64_t dim) { return result[dim] > 1 || dim == step.splitDim; });
}

Usage Pricing::usageOf(const Route &route, const Counts &counts,
                       const Sharding &from, const Sharding &to) const {
  // The first gather and the last sum of a step have nothing to hide behind.
  constexpr double ExposedShare = 0.05;
  bool isSum = !from.partial.empty();
  double count = !isSum                 ? counts.moves
                 : from.reduced() == to ? counts.sums
                                        : counts.scatters;
  Shape shape(route.shape);
  auto bytesOf = [&](const Sharding &sharding) {
    return sharding.localShape(shape).elements() *
           (isSum ? route.sumWidth : route.width);
  };
  Usage usage;
  int64_t bytes = bytesOf(from);
  for (const ReshardStep &step : planReshard(usable, from, to)) {
    int64_t before = std::exchange(bytes, bytesOf(step.result));
    if (step.kind == ReshardStep::Kind::Slice) {
      usage += ofKernels(count * costs.secondsToMove(2 * double(bytes)));
      continue;
    }
    CollectiveKind kind = collectiveOf(step.kind);
    double seconds =
        count * costs.secondsOf(
                    {patternOf(kind), step.axes,
                     double(bytesSent(kind, sizeOf(step.axes), before, {}))});
    usage += {route.isHidden ? ExposedShare * seconds : seconds, seconds};
    if (takesCopy(step, step.result.localShape(shape)))
      usage += ofKernels(
          count * costs.secondsToMove(2 * double(std::max(before, bytes))));
  }
  return usage;
}

ChoiceProblem
Pricing::problemOf(ArrayRef<std::vector<FactorAxes>> candidates) const {
  ChoiceProblem problem;
  for (auto [node, choices] : llvm::enumerate(candidates)) {
    std::vector<Usage> &usages = problem.choices.emplace_back();
    for (const FactorAxes &axes : choices)
      usages.push_back(usageOf(int(node), axes));
  }
  auto endAt = [&](const Site &site, std::vector<Sharding> &layouts) {
    ChoiceProblem::End end{site.node};
    for (const FactorAxes &axes : candidates[site.node]) {
      Sharding sharding = graph.shardingAt(site, axes);
      end.layouts.push_back(
          int(llvm::find(layouts, sharding) - layouts.begin()));
      if (end.layouts.back() == std::ssize(layouts))
        layouts.push_back(std::move(sharding));
    }
    return end;
  };
  for (const auto &[route, counts] : routes) {
    std::vector<Sharding> made, needed;
    ChoiceProblem::Transfer &transfer = problem.transfers.emplace_back();
    transfer.source = endAt(route.source, made);
    for (const Site &site : route.needs)
      transfer.users.push_back(endAt(site, needed));
    for (const Sharding &from : made) {
      std::vector<Usage> &row = transfer.usage.emplace_back();
      for (const Sharding &to : needed)
        row.push_back(usageOf(route, counts, from, to));
    }
  }
  return problem;
}

} // namespace weft::ir
