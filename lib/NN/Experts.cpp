// Each sequence sorts its own tokens by expert, into one buffer for each shard
// of the experts:
//
//   [batch, parts, tokens, width]        split by batch and by parts
//   [batch, parts, shards, rows, width]  sorted, and split alike
//   the same                             split by shards: an all-to-all
//
// So examples stay independent, and every shape is known before the routing is.

#include "weft/NN/Experts.h"

#include "weft/NN/Functions.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Indexing.h"
#include "weft/Trace/Placement.h"
#include "weft/Trace/Random.h"
#include "weft/Trace/Reductions.h"
#include "weft/Trace/Sorting.h"
#include "weft/Trace/Transforms.h"

#include <cmath>

namespace weft::nn {

MixtureOfExperts MixtureOfExperts::create(const Tensor &key, int64_t width,
                                          int64_t hidden,
                                          const ExpertsOptions &o, Site site) {
  AttributeTo caller(site);
  const MlpOptions &mlp = o.mlp;
  MixtureOfExperts layer{
      Linear::create(foldIn(key, 0), width, o.experts,
                     {{"embed", ""}, false, mlp.initializer, mlp.dtype})};
  if (mlp.bias || o.shared < 0 || !mlp.outputInitializer)
    layer.router.weight =
        Tensor::invalid("MixtureOfExperts: expected initializers, no biases, "
                        "and at least 0 shared experts");
  if (!layer.router.weight.ok())
    return layer;
  auto stacked = [&](int number, bool isOutput) {
    Fan fan = isOutput ? Fan{hidden, width} : Fan{width, hidden};
    Tensor weight = (isOutput ? mlp.outputInitializer : mlp.initializer)(
        foldIn(key, number), {o.experts, fan.in, fan.out}, fan);
    return Linear{
        .weight = weight.astype(mlp.dtype).named(
            {"expert", isOutput ? "mlp" : "embed", isOutput ? "embed" : "mlp"}),
        .weightRank = 2};
  };
  layer.experts = {mlp.gated ? std::optional(stacked(1, false)) : std::nullopt,
                   stacked(2, false), stacked(3, true)};
  if (o.shared > 0)
    layer.shared =
        FeedForward::create(foldIn(key, 4), width, o.shared * hidden, mlp);
  layer.routing = o.routing;
  return layer;
}

/// `x` is [batch, parts, rows, width], and `indices` are [batch, parts, count].
static Tensor takeRows(const Tensor &x, const Tensor &indices) {
  return vmap(vmap([](const Tensor &rows, const Tensor &at) {
    return take(rows, at);
  }))(x, indices);
}

/// No row is taken twice, so the gradient is a gather too: by `inverse`, with
/// no atomics and no wider dtype.
static Tensor permuteRows(const Tensor &x, const Tensor &indices,
                          const Tensor &inverse) {
  return customVjp(
      [&](const Tensor &rows) {
        return std::pair(takeRows(rows, indices), inverse);
      },
      [](const Tensor &back, const Tensor &d) { return takeRows(d, back); }, x);
}

/// No rewrite could find the buffers later. So without a rule, they suit a
/// spare axis that divides the experts, and the solver may split them.
static int64_t shardsOf(int64_t experts, const AxisNames &axes,
                        const MeshUse &use) {
  int64_t shards = use.sizeOf(axes);
  if (std::ranges::count(use.rules, "expert", &LogicalRule::name) > 0)
    return shards;
  for (const AxisName &axis : use.spare.names) {
    int64_t size = use.sizeOf(AxisNames(axis.name));
    if (size == 1 || experts % size != 0)
      continue;
    shards = size;
    if (axis.name == "expert")
      break;
  }
  return shards;
}

namespace {

/// Where each choice of an expert goes, and how it comes back.
class Dispatch {
public:
  /// `choices` are [batch, length, perToken], and `experts` for one that is
  /// dropped. No expert gets more than `capacity` of a sequence.
  Dispatch(const Tensor &choices, int64_t experts, int64_t capacity)
      : use(MeshUse::current()), expertAxes(use.specFor({"expert"}).dims[0]),
        batch(choices.shape()[0]), perToken(choices.shape()[2]),
        parts(dividing(use.sizeOf(use.sequence), choices.shape()[1])),
        tokens(choices.shape()[1] / parts),
        shards(shardsOf(experts, expertAxes, use)), groups(experts / shards),
        rows(std::min(tokens * std::min(perToken, groups), capacity * groups)) {
    Tensor flat = reshape(choices, {batch, parts, tokens * perToken}),
           order = argsort(flat);
    sizes = reshape(sum(oneHot(flat, experts, DType::I32), 2),
                    {batch, parts, shards, groups});
    Tensor counts = sum(sizes, -1), firsts = cumsum(counts) - counts;

    Tensor row = arange(rows), sorted = where(row < expandDims(counts, -1),
                                              expandDims(firsts, -1) + row, -1);
    sorted = reshape(sorted, {batch, parts, shards * rows});
    choiceOfRow = where(sorted < 0, -1, takeAlong(order, sorted, -1));
    Tensor shard = floorDivide(flat, groups);
    rowOfChoice =
        where(shard < shards,
              shard * rows + argsort(order) - takeAlong(firsts, shard, -1), -1);
    // Every shard learns all the sizes, which are few.
    sizes = atExperts(atSources(sizes), none);
  }

  /// From [batch, length, width] to the experts' rows.
  Tensor send(const Tensor &x) const {
    int64_t width = x.shape()[-1];
    Tensor copies = broadcastTo(reshape(x, {batch, parts, tokens, 1, width}),
                                {batch, parts, tokens, perToken, width}),
           sorted = permuteRows(
               reshape(copies, {batch, parts, tokens * perToken, width}),
               choiceOfRow, rowOfChoice);
    return atExperts(
        atSources(reshape(sorted, {batch, parts, shards, rows, width})),
        expertAxes);
  }

  Tensor multiply(const Tensor &x, const Linear &layer) const {
    const Shape &shape = layer.weight.shape();
    if (layer.lora || !layer.bias.empty())
      return Tensor::invalid(
          "MixtureOfExperts: an expert can have no adapter and no bias");
    return raggedDot(
        x,
        reshape(layer.weight.astype(x.dtype()),
                {shards, groups, shape[1], shape[2]}),
        sizes, {.balancedRows = (tokens * perToken + shards - 1) / shards});
  }

  /// From the experts' rows to [batch, length, perToken, width].
  Tensor receive(const Tensor &y) const {
    int64_t width = y.shape()[-1];
    Tensor sorted = reshape(atSources(atExperts(y, expertAxes)),
                            {batch, parts, shards * rows, width});
    return reshape(permuteRows(sorted, rowOfChoice, choiceOfRow),
                   {batch, parts * tokens, perToken, width});
  }

private:
  static int64_t dividing(int64_t ways, int64_t size) {
    return size % ways == 0 ? ways : 1;
  }

  Tensor atSources(const Tensor &x) const {
    return lying(x, {use.batch, parts > 1 ? use.sequence : AxisNames()});
  }

  Tensor atExperts(const Tensor &x, const AxisNames &ofShards) const {
    PartitionSpec spec = {use.batch, parts > 1 ? use.sequence : AxisNames(),
                          ofShards};
    for (int d : {0, 1})
      for (const AxisName &axis : expertAxes.names)
        std::erase(spec.dims[d].names, axis);
    return lying(x, spec);
  }

  Tensor lying(const Tensor &x, const PartitionSpec &spec) const {
    return use.sizeOf(expertAxes) > 1 ? constrain(x, padded(spec)) : x;
  }

  MeshUse use;
  AxisNames expertAxes;
  int64_t batch, perToken, parts, tokens, shards, groups, rows;
  Tensor sizes, choiceOfRow, rowOfChoice;
};

} // namespace

static Tensor checkInput(const MixtureOfExperts &layer, const Tensor &x,
                         FeedForward::Activation activation) {
  const RoutingOptions &routing = layer.routing;
  const Tensor &router = layer.router.weight;
  if (!x.ok() || !router.ok())
    return x.ok() ? router : x;
  auto refuse = [](const auto &...parts) {
    return Tensor::invalid(absl::StrCat("MixtureOfExperts: ", parts...));
  };
  if (x.rank() != 3 || x.shape().elements() == 0 || !isFloat(x.dtype()) ||
      x.shape()[-1] != router.shape()[0] || !activation)
    return refuse("expected an activation, and floats of [batch, length, ",
                  router.shape()[0], "], but found ", toString(x.type()));
  if (routing.perToken < 1 || routing.perToken > router.shape()[1])
    return refuse("cannot choose ", routing.perToken, " of ", router.shape()[1],
                  " experts");
  MeshUse use = MeshUse::current();
  if (AxisNames axes = use.specFor({"expert"}).dims[0];
      router.shape()[1] % use.sizeOf(axes) != 0)
    return refuse("cannot share ", router.shape()[1], " experts out over ",
                  toString(axes), "=", use.sizeOf(axes),
                  "\nhelp: use an axis that divides them, and give the other "
                  "devices to data or fsdp");
  if (!std::isfinite(routing.capacityFactor) || routing.capacityFactor < 0)
    return refuse("expected a capacity factor of at least 0, but found ",
                  routing.capacityFactor);
  if (int64_t group = routing.balanceGroup;
      group < RoutingOptions::WholeBatch ||
      (group > 0 && x.shape()[1] % group != 0))
    return refuse("balance groups of ", group, " do not divide the length, ",
                  x.shape()[1]);
  return x;
}

/// Both are [batch, length, experts]. Each sums to 1 for a token.
static Tensor balanceLoss(Tensor probabilities, Tensor shares, int64_t group) {
  const Shape shape = shares.shape();
  Along tokens = group == RoutingOptions::WholeBatch ? Along{0, 1} : Along(-2);
  if (group > 0)
    for (Tensor *values : {&probabilities, &shares})
      *values = reshape(*values, {shape[0], shape[1] / group, group, shape[2]});
  return shape[2] *
         mean(sum(mean(probabilities, tokens) * mean(shares, tokens), -1));
}

MixtureOfExperts::Result MixtureOfExperts::operator()(
    const Tensor &x, FeedForward::Activation activation, Site site) const {
  AttributeTo caller(site);
  if (Tensor checked = checkInput(*this, x, activation); !checked.ok())
    return {checked, checked, checked, checked, checked, checked};
  int64_t length = x.shape()[1], count = router.weight.shape()[1];
  DType wide = accumulatorOf(x.dtype());
  Tensor logits = router(x.astype(wide)), probabilities = softmax(logits),
         choices = topK(stopGradient(logits), routing.perToken).second,
         isChosen = oneHot(choices, count, DType::Bool),
         chosen = sum(isChosen, 2),
         gates = sum(where(isChosen, expandDims(probabilities, 2), 0), -1);
  if (routing.normalizes)
    gates /= sum(gates, -1, KeepDims::Yes);

  int64_t capacity = length;
  if (routing.capacityFactor > 0)
    capacity = int64_t(
        std::min(double(length),
                 std::ceil(routing.capacityFactor *
                           double(length * routing.perToken) / double(count))));
  Tensor dropped = zeros({}, DType::I32);
  if (capacity < length) {
    Tensor isLate =
        any(isChosen & expandDims(cumsum(chosen, 1) > capacity, 2), -1);
    choices = where(isLate, count, choices);
    dropped = sum(isLate);
  }

  Dispatch dispatch(choices, count, capacity);
  Tensor rows = dispatch.send(x), hidden = dispatch.multiply(rows, experts.up);
  hidden =
      experts.gate
          ? activation(dispatch.multiply(rows, *experts.gate), site) * hidden
          : activation(hidden, site);
  Tensor y = sum(
      dispatch.receive(dispatch.multiply(hidden, experts.down)).astype(wide) *
          expandDims(gates, -1),
      2);
  if (shared)
    y += shared->down.product(shared->hidden(x, activation));
  return {y.astype(x.dtype()),
          balanceLoss(probabilities, chosen.astype(wide) / routing.perToken,
                      routing.balanceGroup),
          mean(nn::zLoss(logits)),
          dropped,
          probabilities,
          chosen.astype(wide)};
}

} // namespace weft::nn
