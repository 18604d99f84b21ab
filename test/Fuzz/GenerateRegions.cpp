// The branches, loops and per-device regions of a random program.

#include "Generator.h"

namespace weft::test {

Tensor Generator::body(const Tensor &x) {
  Tensors outer = values;
  ++depth;
  Tensor y = x;
  for (int64_t count = 1 + below(2); count > 0; --count) {
    Tensor next = step(Tensor(values.emplace_back(y)));
    y = next.shape() == x.shape() ? next : tame(y + total(next));
  }
  --depth;
  values = outer;
  return below(4) ? y : constrain(y, spec(y.rank()));
}

/// A gradient that grew in every round of nested loops could pass 2^53, and
/// round.
static Tensor tameGradient(const Tensor &x) {
  if (x.dtype() != DType::F64)
    return x;
  return customVjp([](const Tensor &v) { return std::pair(v, Tensor()); },
                   [](const Tensor &, const Tensor &d) { return d % 1009; }, x);
}

Tensor Generator::scanned(const Tensor &x) {
  Shape stacked = {1 + below(3)};
  std::ranges::copy(x.shape(), std::back_inserter(stacked));
  Tensors carries = {x, partner(x.shape())};
  Tensor xs = partner(stacked);
  auto [last, all] = scan(
      [&](const Tensors &c, const Tensor &slice) {
        Tensors made = {c[0], c[1], slice,
                        body(tameGradient(tame(c[0] + slice))),
                        tame(c[1] + slice)};
        Tensor second = oneOf(made);
        return std::pair(Tensors{made[3], second}, oneOf(made));
      },
      carries, xs, {.reverse = below(2) == 0});
  return below(2) ? all : tame(last[0] + last[1]);
}

Tensor Generator::collective(const Tensor &x, const std::string &axis) {
  int64_t ways = axisSize(axis), dim = below(x.rank());
  Tensor even = pad(x, dim, 0, (ways - x.shape()[dim] % ways) % ways);
  switch (below(7)) {
  case 0:
    return tameSum(x, [&](const Tensor &v) { return allReduce(v, axis); });
  case 1:
    return stopGradient(
        allReduce(x, axis, below(2) ? Combiner::Max : Combiner::Min));
  case 2:
    return allGather(x, axis, dim);
  case 3:
    return tameSum(
        even, [&](const Tensor &v) { return reduceScatter(v, axis, dim); });
  case 4:
    return allToAll(even, axis, dim, below(x.rank()));
  case 5:
    return permute(x, axis, permutation(int(ways)));
  default:
    return tame(x + axisIndex(axis).astype(dtype));
  }
}

Tensor Generator::perDevice(const Tensor &x) {
  if (mesh.axes().empty() || x.rank() == 0 || isInReference)
    return x;
  auto [axis, ways] = oneOf(mesh.axes());
  if (std::ranges::count(deviceAxes, axis) > 0)
    return x;
  int64_t dim = below(x.rank());
  PartitionSpec in, out;
  in.dims.resize(x.rank());
  out.dims.resize(x.rank());
  in.dims[dim] = axis;
  bool isShared = below(3) == 0;
  if (!isShared)
    out.dims[below(x.rank())] = axis;

  deviceAxes.push_back(axis);
  Tensor result = shardMap(
      [&](const Tensor &part) {
        Tensor y = collective(body(part), axis);
        y = below(2) && y.shape().elements() <= 600 ? body(y) : y;
        return isShared
                   ? tameSum(
                         y, [&](const Tensor &v) { return allReduce(v, axis); })
                   : y;
      },
      {.axes = {axis}, .shardings = {{"arg0", in}, {"result", out}}})(
      pad(x, dim, 0, (ways - x.shape()[dim] % ways) % ways));
  deviceAxes.pop_back();
  return result;
}

/// Gives each dimension the name of one of `model`'s that has its size, if any
/// is left.
static std::string guessNames(const Shape &shape, const Shape &model) {
  std::string names;
  for (int64_t size : shape) {
    char name = '_';
    for (int d = model.rank() - 1; d >= 0; --d)
      if (model[d] == size && names.find(char('a' + d)) == std::string::npos)
        name = char('a' + d);
    names += {name, ' '};
  }
  return names;
}

Tensor Generator::custom(const Tensor &x) {
  auto reference = [start = *this](const Tensors &in) {
    Generator copy = start;
    copy.values = in;
    copy.isInReference = true;
    ++copy.depth;
    Tensor y = copy.step(tame(in[0] * in[1]));
    if (y.shape().elements() <= 600 && y.rank() <= 5 && copy.below(2))
      y = copy.step(Tensor(copy.values.emplace_back(y)));
    Tensor terms = y.astype(accumulatorOf(copy.dtype)) + 1;
    return y.rank() > 0 && copy.below(2)
               ? Tensors{y, sum(terms, copy.below(y.rank())) * 2}
               : Tensors{y};
  };
  Tensors inputs = {x, partner(x.shape())};
  std::string own = guessNames(x.shape(), x.shape()), rule = own + ", " + own;
  const char *separator = "-> ";
  for (const Tensor &output : reference(inputs))
    rule +=
        std::exchange(separator, ", ") + guessNames(output.shape(), x.shape());
  Tensors outputs = defineOp(
      {.name = "random", .rule = rule, .reference = reference})(inputs);
  if (outputs.size() > 1)
    values.push_back(tame(outputs[1]).astype(dtype));
  return outputs.size() > 1 && below(2) ? values.back() : outputs[0];
}

Tensor Generator::region(const Tensor &x) {
  auto inner = [&](const Tensor &v) { return body(v); };
  Tensor count = sum(oneOf(values) > 0);
  switch (below(15)) {
  case 0:
    return cond(
        count % 2 == 0, [&] { return body(x); },
        [&] { return below(3) ? body(x) : x; });
  case 1:
    return switchOn(count % 5 - 1, {[&] { return body(x); }, [&] { return x; },
                                    [&] { return body(x); }});
  case 2:
    return remat(inner,
                 {.keepMatmuls = below(2) == 0, .keepNames = {"kept"}})(x);
  case 3:
    return optimizationBarrier(Tensors{oneOf(values), x})[1];
  case 4:
    return x.rank() > 0 ? vmap(inner)(x) : x;
  case 5:
    if (isInReference)
      return x;
    return stopGradient(whileLoop(
        [](const Tensors &c) { return c[0] > 0; },
        [&](const Tensors &c) { return Tensors{c[0] - 1, body(c[1])}; },
        Tensors{count % 3, x})[1]);
  case 6:
  case 7:
    return scanned(x);
  case 8:
  case 9:
  case 10:
  case 11:
    return custom(x);
  default:
    return perDevice(x);
  }
}

} // namespace weft::test
