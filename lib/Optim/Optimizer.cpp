#include "weft/Optim/Optimizer.h"

#include "weft/Support/Checksum.h"
#include "weft/Trace/Creation.h"
#include "weft/Trace/Random.h"

namespace weft {

using detail::FlatTree;

Tensor &Updates::slot(const std::string &name, const Tensor &initial) {
  auto [entry, isNew] = current.try_emplace(prefix + name, initial);
  if (isNew && isInitializing) {
    initials.insert(*entry);
  } else if (isNew) {
    if (missing.empty())
      missing =
          Tensor::invalid("the state has no '" + entry->first +
                              "'\nhelp: make it with this optimizer's init",
                          site);
    entry->second = missing;
  }
  return entry->second;
}

Tensor &Updates::moment(const std::string &name, const Leaf &leaf) {
  AttributeTo caller(site);
  return slot(name + (leaf.path.empty() ? "" : ".") + leaf.path,
              isInitializing ? zerosLike(leaf.stored).astype(leaf.param.dtype())
                             : Tensor());
}

Tensor Updates::count() {
  AttributeTo caller(site);
  Tensor &calls = slot("count", zeros({}, DType::I32));
  return std::exchange(calls, calls + 1);
}

void Updates::run(const Optimizer &inner, const std::string &scope) {
  std::string outer =
      std::exchange(prefix, prefix + scope + (scope.empty() ? "" : "."));
  detail::AttributeAnew anew;
  std::optional<AttributeTo> caller;
  if (!inner.isUsers)
    caller.emplace(site);
  if (inner.transform)
    inner.transform(*this);
  prefix = outer;
}

void Updates::runIf(const Tensor &condition, const Optimizer &inner,
                    const std::string &scope) {
  OptimizerState before = current;
  run(inner, scope);
  AttributeTo caller(site);
  for (const auto &[name, old] : before)
    if (name.starts_with(prefix + scope + (scope.empty() ? "" : ".")))
      current[name] = where(condition, current[name], old);
  for (Leaf &leaf : leaves)
    leaf.value = where(condition, leaf.value, 0);
}

static Updates::Leaf leafFor(const std::string &path, const Tensor &param,
                             const Tensor &gradient, MatrixDims matrix) {
  DType wide = accumulatorOf(param.dtype());
  return {path, param, param.astype(wide), gradient.astype(wide), matrix};
}

/// Stochastic rounding: one of the two nearest values of the narrow `dtype`,
/// the more likely the nearer it is.
static Tensor roundAtRandom(const Tensor &exact, DType dtype,
                            const Tensor &key) {
  Tensor nearest = exact.astype(dtype), near = nearest.astype(exact.dtype()),
         bits = bitcast(nearest, isFloat8(dtype) ? DType::U8 : DType::U16);
  // An exact value is its own neighbour: one step down from zero is a NaN.
  Tensor inward = where(abs(exact) < abs(near), bits - 1, bits),
         other =
             bitcast(where(abs(exact) > abs(near), bits + 1, inward), dtype);
  Tensor gap = abs(other.astype(exact.dtype()) - near);
  return where(randomUniform(key, exact.shape()) * gap < abs(exact - near),
               other, nearest);
}

static Tensor checkPaths(const FlatTree &params) {
  absl::Status status = params.checkPaths();
  return status.ok() ? Tensor()
                     : Tensor::invalid(std::string(status.message()));
}

/// A transform says what state it has by using it, so this runs it once. All
/// but the first values is dead code.
Tensor Optimizer::initialize(const FlatTree &params,
                             OptimizerState &slots) const {
  if (Tensor error = checkPaths(params); !error.empty())
    return error;
  Updates updates;
  updates.isInitializing = true;
  for (const auto &[path, param] : params.leaves)
    if (isFloat(param->dtype()))
      updates.leaves.push_back(
          leafFor(path, *param, *param, params.matrixOf(param)));
  updates.run(*this, "");
  slots = std::move(updates.initials);
  return zeros({}, DType::I32);
}

Tensor Optimizer::update(const FlatTree &params, const FlatTree &gradients,
                         OptimizerState &slots, const Tensor &step) const {
  if (Tensor error = checkPaths(params); !error.empty())
    return error;
  std::map<std::string, Tensor *> byPath;
  for (const detail::Leaf &leaf : params.leaves)
    byPath[leaf.path] = leaf.tensor;

  Updates updates;
  updates.current = slots;
  for (const auto &[path, gradient] : gradients.leaves) {
    const Tensor *param = byPath.contains(path) ? byPath[path] : nullptr;
    bool isKnown = gradient->ok() && (!param || param->ok());
    if (isKnown && (!param || param->shape() != gradient->shape() ||
                    !isFloat(param->dtype())))
      return Tensor::invalid(absl::StrCat(
          "the gradient '", path, "', ", toString(gradient->type()),
          ", matches no float parameter of that path and shape"));
    updates.leaves.push_back(leafFor(path, param ? *param : *gradient,
                                     *gradient, params.matrixOf(param)));
  }
  updates.run(*this, "");

  for (const Updates::Leaf &leaf : updates.leaves) {
    DType dtype = leaf.stored.dtype();
    Tensor next = broadcastTo(leaf.param + leaf.value, leaf.param.shape());
    next = accumulatorOf(dtype) == dtype
               ? next.astype(dtype)
               : roundAtRandom(next, dtype,
                               foldIn(randomKey(checksumOf(leaf.path)), step));
    if (!next.ok())
      return next;
    if (byPath.contains(leaf.path))
      *byPath[leaf.path] = next.named(leaf.stored.logicalAxes());
  }
  for (auto &[name, slot] : slots)
    slot = updates.current[name].astype(slot.dtype()).named(slot.logicalAxes());
  return step + 1;
}

} // namespace weft
