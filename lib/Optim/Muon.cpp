#include "Moments.h"
#include "weft/Optim/Methods.h"
#include "weft/Trace/Contractions.h"
#include "weft/Trace/Placement.h"
#include "weft/Trace/Reductions.h"

namespace weft {

using Leaf = Updates::Leaf;

/// Moves the singular values of each of a stack of wide matrices towards 1.
static Tensor newtonSchulz(Tensor x, int steps) {
  constexpr double Linear = 3.4445, Cubic = -4.7750, Quintic = 2.0315,
                   Epsilon = 1e-8;
  x /= sqrt(sum(square(x), {-2, -1}, KeepDims::Yes)) + Epsilon;
  for (int i = 0; i < steps; ++i) {
    Tensor gram = einsum("...ik,...jk->...ij", {x, x});
    x = Linear * x + matmul(Cubic * gram + Quintic * matmul(gram, gram), x);
  }
  return x;
}

static int64_t productOf(const Shape &shape, int begin, int end) {
  return Shape(shape.begin() + begin, shape.begin() + end).elements();
}

namespace {

/// Parameters of one shape, which are orthogonalized together.
class Stack {
public:
  explicit Stack(const std::vector<Leaf *> &leaves)
      : leaves(leaves), use(MeshUse::current()),
        shape(leaves[0]->param.shape()), dims(leaves[0]->matrix),
        layers(productOf(shape, 0, dims.stacked)),
        inputs(productOf(shape, dims.stacked, dims.stacked + dims.inputs)),
        outputs(productOf(shape, dims.stacked + dims.inputs, shape.rank())) {}

  void orthogonalize(const MuonOptions &options) const {
    std::vector<Tensor> values;
    for (const Leaf *leaf : leaves)
      values.push_back(leaf->value);
    Tensor all = stack(values),
           x = reshape(sharedOut(all),
                       {std::ssize(leaves), layers, inputs, outputs});
    auto widened = [&](const Tensor &m) {
      return inputs > outputs ? swapDims(m, -1, -2) : m;
    };
    x = widened(newtonSchulz(widened(x), options.newtonSchulzSteps));
    x *= options.consistentRms != 0
             ? options.consistentRms *
                   std::sqrt(double(std::max(inputs, outputs)))
             : std::sqrt(std::max(1.0, double(outputs) / double(inputs)));
    all = sharedOut(reshape(x, all.shape()));
    if (isShared())
      all = constrain(all, padded(homeOfStack()));
    for (size_t i = 0; i < leaves.size(); ++i)
      leaves[i]->value = all[i];
  }

private:
  bool isShared() const {
    return use.mesh.deviceCount() > 1 && std::ssize(leaves) * layers > 1;
  }

  /// What the logical rules give the parameters, behind the stack's dimension.
  PartitionSpec homeOfStack() const {
    std::vector<std::string> names = leaves[0]->stored.logicalAxes();
    names.insert(names.begin(), "");
    names.resize(shape.rank() + 1);
    return use.specFor(names);
  }

  /// Gives each device whole matrices. Experts stay where they are, and the
  /// other axes go to the dimension with the most matrices left.
  Tensor sharedOut(const Tensor &all) const {
    if (!isShared())
      return all;
    PartitionSpec spec = homeOfStack();
    spec.dims.resize(dims.stacked + 1);
    size_t longest = dims.stacked > 0 && shape[0] / use.sizeOf(spec.dims[1]) >
                                             std::ssize(leaves)
                         ? 1
                         : 0;
    for (const Mesh::Dimension &axis : use.mesh.axes()) {
      auto takes = [&](const AxisNames &axes) {
        return std::ranges::count(axes.names, axis.name, &AxisName::name) > 0;
      };
      if (!takes(use.stage) && std::ranges::none_of(spec.dims, takes))
        spec.dims[longest].names.emplace_back(axis.name);
    }
    return constrain(all, padded(spec));
  }

  const std::vector<Leaf *> &leaves;
  MeshUse use;
  Shape shape;
  MatrixDims dims;
  int64_t layers, inputs, outputs;
};

} // namespace

/// In a pipeline each stands alone, since a stack would join several stages.
static std::vector<std::vector<Leaf *>> groupAlike(std::vector<Leaf> &leaves) {
  MeshUse use = MeshUse::current();
  std::vector<std::vector<Leaf *>> groups;
  for (Leaf &leaf : leaves) {
    auto keyOf = [](const Leaf &it) {
      return std::tie(it.param.type(), it.stored.logicalAxes(),
                      it.matrix.stacked, it.matrix.inputs);
    };
    auto found = std::ranges::find_if(groups, [&](const auto &group) {
      return keyOf(*group[0]) == keyOf(leaf);
    });
    bool joins = found != groups.end() && use.mesh.deviceCount() > 1 &&
                 use.sizeOf(use.stage) == 1;
    (joins ? *found : groups.emplace_back()).push_back(&leaf);
  }
  return groups;
}

static void updateMatrices(const MuonOptions &options, Updates &updates) {
  Tensor count = updates.count(), rate = rateAt(options.learningRate, count);
  for (Leaf &leaf : updates.leaves) {
    Tensor &mean = updates.moment("momentum", leaf);
    mean = options.momentum * mean + (1 - options.momentum) * leaf.value;
    leaf.value = lookAhead(mean, leaf.value, options.momentum,
                           (count + 1).astype(leaf.param.dtype()));
  }
  for (const std::vector<Leaf *> &group : groupAlike(updates.leaves))
    Stack(group).orthogonalize(options);
  for (Leaf &leaf : updates.leaves) {
    if (options.weightDecay != 0)
      leaf.value += options.weightDecay * leaf.param;
    leaf.value *= -rate.astype(leaf.param.dtype());
  }
}

/// Empty if nothing is wrong.
static std::string findMistake(const MuonOptions &options,
                               const std::vector<Leaf> &matrices) {
  if (std::isnan(options.momentum) || options.momentum < 0 ||
      options.momentum >= 1 || options.newtonSchulzSteps < 1)
    return "expected a momentum in [0, 1), and at least one Newton-Schulz step";
  if (matrices.empty())
    return "no parameter is a layer's weight\nhelp: list the matrices in "
           "MuonOptions::matrices";
  for (const Leaf &leaf : matrices)
    if (auto [stacked, inputs] = leaf.matrix;
        leaf.param.ok() &&
        (stacked < 0 || stacked + inputs >= leaf.param.rank()))
      return absl::StrCat("'", leaf.path, "', ", toString(leaf.stored.type()),
                          ", has no dimension left for a matrix's outputs");
  return "";
}

static void updateMuon(const MuonOptions &options, Updates &updates) {
  std::vector<Leaf> matrices, others;
  for (Leaf &leaf : updates.leaves) {
    if (options.matrices.contains(leaf.path))
      leaf.matrix = options.matrices.at(leaf.path);
    bool isMatrix = leaf.matrix.inputs > 0 &&
                    std::ranges::count(leaf.stored.logicalAxes(), "vocab") == 0;
    (isMatrix ? matrices : others).push_back(leaf);
  }
  if (std::string mistake = findMistake(options, matrices); !mistake.empty()) {
    Tensor error = Tensor::invalid("Muon: " + mistake);
    for (Leaf &leaf : updates.leaves)
      leaf.value = error;
    return;
  }
  updates.leaves = std::move(others);
  updates.run(
      options.others.value_or(AdamW({.learningRate = options.learningRate,
                                     .weightDecay = 0,
                                     .nesterov = true})),
      "others");
  others = std::exchange(updates.leaves, std::move(matrices));
  updateMatrices(options, updates);
  updates.leaves.insert(updates.leaves.end(), others.begin(), others.end());
}

Muon::Muon(const MuonOptions &options)
    : Optimizer(detail::LibraryTransform(),
                std::bind_front(updateMuon, options)) {}

} // namespace weft
