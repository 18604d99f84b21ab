// Chooses every sharding that no annotation fixes, as Alpa does (Zheng et al.,
// 2022), by an integer program over the ops' strategies.
//
// The strategies multiply with each mesh axis. So it starts from data
// parallelism, and solves for one axis at a time, with the others held, until
// none gains. Only a small program is then solved for all axes at once.

#include "Pricing.h"
#include "ProgramPass.h"
#include "Spmd/FreeValues.h"
#include "absl/strings/str_format.h"
#include "weft/Dialect/Stages.h"
#include "weft/Support/Diagnostic.h"

namespace weft::ir {

#define GEN_PASS_DEF_AUTOSHARD
#include "weft/Transforms/Passes.h.inc"

/// `axes` with one more on a factor, in the mesh's order.
static FactorAxes with(FactorAxes axes, size_t factor, const Axis &axis) {
  axes[factor] = sortedByStride(concat(axes[factor], {axis}));
  return axes;
}

namespace {

class Solver {
public:
  Solver(FuncOp function, const AxisChooser &chooser, const OpCosts &costs,
         const AutoShardOptions &options)
      : function(function), chooser(chooser), graph(merged(function, chooser)),
        pricing(function, graph, chooser, costs,
                options.remat ? KeptByRemat : 1),
        axes(without(allAxes(meshOf(function)), pipelineOf(function).axis)),
        memory(double(options.memory)) {
    splitBatch();
  }

  void run() {
    constexpr size_t FewNodes = 12, FewAxes = 2, MostSweeps = 3;
    constexpr double LeastGain = 1e-3, SureGain = 0.15;
    Usage start = usageOf(chosen);
    // One percent too much memory costs as much as a whole step.
    if (memory > 0)
      excessPrice = 100 * std::max(start.seconds(), 1e-6) / memory;
    // The last axis has the fastest links, so it chooses first.
    for (size_t turn = 0, settled = 0;
         settled < axes.size() && turn < MostSweeps * axes.size(); ++turn)
      settled = improve({axes.rbegin()[long(turn % axes.size())]}) > LeastGain
                    ? 1
                    : settled + 1;
    if (graph.nodes.size() <= FewNodes && axes.size() == FewAxes)
      improve(axes);
    if (Usage end = usageOf(chosen);
        end != start && start.bytes <= memory &&
        end.seconds() > (1 - SureGain) * start.seconds())
      function->setAttr(attr::SmallGain,
                        mlir::UnitAttr::get(function->getContext()));
  }

  void record() const {
    DenseMap<Value, const ShardingGraph::Site *> firstNeeds;
    for (const ShardingGraph::Flow &flow : graph.flows)
      firstNeeds.try_emplace(flow.value, &flow.needs.front());
    // A sum goes straight to where it is first needed.
    auto targetOf = [&](Value value) {
      if (!graph.sites.contains(value))
        return Sharding::replicated(shapeOf(value).rank());
      Sharding made = shardingAt(graph.sites.lookup(value));
      return made.partial.empty() || !firstNeeds.contains(value)
                 ? made.reduced()
                 : shardingAt(*firstNeeds[value]);
    };
    for (Operation *op : allOps<Operation *>(function))
      if (op->getNumResults() > 0)
        setShardings(op, llvm::map_to_vector(op->getResults(), targetOf));
    for (auto [op, node] : graph.ops)
      op->setAttr(attr::Strategy, toAttribute(op, {chosen[node]}));
    // Otherwise it might follow its operand, and send all the copies.
    for (BroadcastOp op : allOps<BroadcastOp>(function))
      if (FactorAxes made = targetOf(op).dims;
          chooser.canRun(chooser.ruleOf(op), made))
        op->setAttr(attr::Strategy, toAttribute(op, {made}));

    Usage total = usageOf(chosen);
    std::map<int, mlir::ArrayAttr> reasons;
    editPorts(function, [&](Port port, mlir::NamedAttrList &attributes) {
      if (port.isResult || port.get(attr::Sharding))
        return;
      int node = graph.sites.lookup(port.value()).node;
      if (!reasons.contains(node))
        reasons[node] = explain(node, total);
      attributes.set(attr::Sharding, toAttribute(function, {chosen[node]}));
      attributes.set(attr::Origin, reasons[node]);
    });
    function->setAttr(attr::EstimatedBytes,
                      mlir::Builder(function).getI64IntegerAttr(
                          int64_t(std::min(total.bytes, 0x1p62))));
  }

private:
  /// About what is left of a layer's activations when it keeps only its input.
  static constexpr double KeptByRemat = 0.125;

  static ShardingGraph merged(FuncOp function, const AxisChooser &chooser) {
    ShardingGraph graph(function, chooser);
    graph.mergeEqualNodes();
    return graph;
  }

  Sharding shardingAt(const ShardingGraph::Site &site) const {
    return graph.shardingAt(site, chosen[site.node]);
  }

  /// Nothing is padded that the user did not pad.
  bool allows(size_t index, const FactorAxes &choice) const {
    const auto &[rule, op, fixed] = graph.nodes[index];
    auto divides = [&](Value value, const Sharding &sharding) {
      return sharding.divides(shapeOf(value));
    };
    for (auto [factor, own] : llvm::zip(rule.factors, choice))
      if (factor.size % sizeOf(own) != 0)
        return false;
    for (int i = 0; op && i < int(op->getNumOperands()); ++i)
      if (!divides(op->getOperand(i), operandSharding(rule, i, choice)))
        return false;
    for (int i = 0; op && i < int(op->getNumResults()); ++i)
      if (!divides(op->getResult(i), resultSharding(rule, i, choice)))
        return false;
    return !fixed && chooser.canRun(rule, choice);
  }

  void splitBatch() {
    for (const ShardingGraph::Node &node : graph.nodes)
      chosen.push_back(
          node.fixed.value_or(FactorAxes(node.rule.factors.size())));
    std::vector<bool> isDone(chosen.size());
    auto split = [&](Value value, const ShardingGraph::Site &site) {
      auto dim = size_t(std::countr_zero(chooser.batch.of(value)));
      if (dim >= site.dims.size() || site.dims[dim].empty() ||
          isDone[site.node])
        return;
      isDone[site.node] = true;
      for (const Axis &axis : axes)
        if (FactorAxes more = with(chosen[site.node], site.dims[dim][0], axis);
            allows(site.node, more))
          chosen[site.node] = more;
    };
    for (const auto &[value, site] : graph.sites)
      split(value, site);
    for (const ShardingGraph::Flow &flow : graph.flows)
      for (const ShardingGraph::Site &site : flow.needs)
        split(flow.value, site);
  }

  /// The node's choice, and then those that differ from it only along `free`.
  std::vector<FactorAxes> alternatives(size_t node, const Axes &free) const {
    std::vector<FactorAxes> all = {Sharding{chosen[node]}.unsplit(free).dims};
    for (const Axis &axis : free)
      for (size_t i = 0, count = all.size(); i < count; ++i)
        for (size_t factor = 0; factor < chosen[node].size(); ++factor)
          all.push_back(with(all[i], factor, axis));
    llvm::erase_if(all, [&](const FactorAxes &choice) {
      return choice == chosen[node] || !allows(node, choice);
    });
    all.insert(all.begin(), chosen[node]);
    return all;
  }

  /// Returns the part of the cost that it saved.
  double improve(const Axes &free) {
    std::vector<std::vector<FactorAxes>> candidates;
    for (size_t node = 0; node < chosen.size(); ++node)
      candidates.push_back(alternatives(node, free));
    ChoiceProblem problem = pricing.problemOf(candidates);
    problem.memoryLimit = memory;
    problem.secondsPerExcessByte = excessPrice;
    ChoiceProblem::Assignment start(chosen.size()), best = problem.solve(start);
    for (auto [choice, all, index] : llvm::zip(chosen, candidates, best))
      choice = all[index];
    return best == start ? 0 : 1 - problem.costOf(best) / problem.costOf(start);
  }

  Usage usageOf(ArrayRef<FactorAxes> choices) const {
    std::vector<std::vector<FactorAxes>> candidates;
    for (const FactorAxes &choice : choices)
      candidates.push_back({choice});
    return pricing.problemOf(candidates)
        .usageOf(ChoiceProblem::Assignment(choices.size()));
  }

  /// For each dimension of an argument.
  mlir::ArrayAttr explain(int node, const Usage &total) const {
    SmallVector<Attribute> origins;
    for (auto [dim, own] : llvm::enumerate(chosen[node])) {
      std::string text = "the solver found no gain in splitting it";
      if (!own.empty()) {
        std::vector<FactorAxes> whole = chosen;
        whole[node][dim].clear();
        Usage other = usageOf(whole);
        text = absl::StrFormat(
            "the solver's choice; keeping it whole here and in like tensors "
            "would "
            "take %s more, and %+.1f%% of the time, by its estimate",
            formatBytes(int64_t(std::max(other.bytes - total.bytes, 0.0))),
            100 * (other.seconds() / std::max(total.seconds(), 1e-12) - 1));
      }
      origins.push_back(
          OriginAttr::get(function->getContext(), text, "", 0, 0));
    }
    return mlir::ArrayAttr::get(function->getContext(), origins);
  }

  FuncOp function;
  const AxisChooser &chooser;
  ShardingGraph graph;
  Pricing pricing;
  Axes axes;
  double memory, excessPrice = 0;
  /// For each node.
  std::vector<FactorAxes> chosen;
};

class AutoShard : public ProgramPass<impl::AutoShardBase<AutoShard>> {
public:
  using ProgramPass::ProgramPass;

private:
  LogicalResult runOn(FuncOp function) override {
    if (function->hasAttr(attr::Partitioned) ||
        meshOf(function).deviceCount() == 1)
      return success();
    cloneFreeValues(function);
    std::optional<AxisChooser> chooser = AxisChooser::analyze(function);
    std::optional<OpCosts> costs = OpCosts::on(topology, function);
    if (!chooser || !costs)
      return failure();
    Solver solver(function, *chooser, *costs, {topology, memory, remat});
    if (!batchOnly)
      solver.run();
    solver.record();
    return success();
  }
};

} // namespace
} // namespace weft::ir
