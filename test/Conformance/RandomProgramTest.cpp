// The promise itself: any program, on any mesh, with any annotations, gives the
// one-device result. The programs hold small whole numbers, so every order of
// summing gives the same bits and no tolerance is needed.

#include "Tensors.h"

#include <numeric>

namespace weft::test {
namespace {

class Generator {
public:
  explicit Generator(int seed) : random(seed) {
    const std::vector<Mesh> meshes = {{},
                                      {{"x", 2}},
                                      {{"x", 3}},
                                      {{"x", 4}},
                                      {{"x", 2}, {"y", 2}},
                                      {{"x", 2}, {"y", 3}},
                                      {{"x", 4}, {"y", 2}},
                                      {{"x", 2}, {"y", 1}, {"z", 2}},
                                      {{"x", 2}, {"y", 2}, {"z", 2}}};
    mesh = oneOf(meshes);
    dtype = oneOf<DType>(
        {DType::F32, DType::F32, DType::F64, DType::I32, DType::BF16});
  }

  int64_t below(int64_t limit) { return int64_t(random() % limit); }

  template <class T>
  T oneOf(const std::vector<T> &choices) {
    return choices[below(std::ssize(choices))];
  }

  int64_t size() {
    return oneOf<int64_t>({1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 17, 32, 70});
  }

  Shape shape() {
    Shape result;
    for (int64_t rank = below(5); rank > 0; --rank)
      result.push_back(result.elements() < 150 ? size() : 1);
    return result;
  }

  PartitionSpec spec(int rank) {
    PartitionSpec result;
    result.dims.resize(rank);
    for (const Mesh::Dimension &axis : mesh.axes())
      if (rank > 0 && below(4) != 0) {
        std::vector<AxisName> &names = result.dims[below(rank)].names;
        names.insert(names.begin() + below(std::ssize(names) + 1), axis.name);
      }
    return result;
  }

  /// Keeps the numbers small, and the gradient 1.
  static Tensor tame(const Tensor &x) {
    return x - stopGradient(x - (x % 5 - 2));
  }

  /// Exact in every dtype, since the sum is not rounded before it is tamed.
  Tensor tameSum(const Tensor &x,
                 const std::function<Tensor(const Tensor &)> &fn) const {
    return tame(fn(x.astype(accumulatorOf(dtype)))).astype(dtype);
  }

  /// An earlier value that fits `wanted`, or else a pattern.
  Tensor partner(const Shape &wanted) {
    for (int tries = 0; tries < 8; ++tries)
      if (Tensor other = oneOf(values);
          other.shape().elements() == wanted.elements())
        return reshape(other, wanted);
    Tensor pattern =
        randomInt(randomKey(random()), wanted, -2, 3).astype(dtype);
    return below(2) ? pattern : constrain(pattern, spec(wanted.rank()));
  }

  Tensor indices(const Shape &wanted, int64_t limit) {
    return constrain(
        randomInt(randomKey(random()), wanted, -1, int32_t(limit) + 1),
        spec(wanted.rank()));
  }

  std::vector<int64_t> permutation(int rank) {
    std::vector<int64_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (int i = 1; i < rank; ++i)
      std::swap(order[i], order[below(i + 1)]);
    return order;
  }

  Tensor regroup(const Tensor &x) {
    Shape target;
    for (int64_t left = x.shape().elements(); left > 1 || target.rank() == 0;) {
      int64_t factor =
          target.rank() == 3 ? left : std::gcd(left, size() * size());
      target.push_back(factor);
      left /= factor;
    }
    return reshape(x, target);
  }

  Tensor contract(const Tensor &x) {
    std::string lhs = std::string("abcdefgh").substr(0, x.rank()), rhs, result;
    Shape other;
    for (int64_t d : permutation(x.rank())) {
      int64_t role = below(3);
      if (role > 0) {
        rhs += lhs[d];
        other.push_back(x.shape()[d]);
      }
      if (role < 2)
        result += lhs[d];
    }
    rhs += 'n';
    other.push_back(size());
    result.insert(below(std::ssize(result) + 1), "n");
    std::string signature = lhs + "," + rhs + "->" + result;
    return tame(einsum(signature, {x, partner(other)}, accumulatorOf(dtype)))
        .astype(dtype);
  }

  Tensor alongDim(const Tensor &x) {
    int64_t dim = below(x.rank()), length = x.shape()[dim];
    switch (below(13)) {
    case 10:
      return sort(x, dim, Order(below(2)));
    case 11:
      return tameSum(x, [&](const Tensor &v) { return cumsum(v, dim); });
    case 12: {
      Tensor start = sum(x > 0) % length,
             part = dynamicSlice(x, dim, start, 1 + below(length));
      return below(2) ? part : dynamicUpdate(x, dim, start - 1, -part);
    }
    case 0:
      return tameSum(
          x, [&](const Tensor &v) { return sum(v, dim, KeepDims(below(2))); });
    case 1:
      return tame(x - stopGradient(below(2) ? max(x, dim, KeepDims::Yes)
                                            : min(x, dim, KeepDims::Yes)));
    case 2: {
      int64_t start = below(length), stop = start + 1 + below(length - start);
      return slice(x, dim, start, stop, 1 + below(3));
    }
    case 3: {
      int64_t before = below(4);
      return pad(x, dim, before, below(4), 1);
    }
    case 4:
      return concatenate({x, partner(x.shape().with(dim, size()))}, dim);
    case 5:
      return take(x, indices({size()}, length), dim);
    case 6:
      return takeAlong(x, indices(x.shape().with(dim, size()), length), dim);
    case 7: {
      Tensor where = indices({size()}, length),
             updates = partner(gather(x, {where}, {dim}).shape());
      Combiner combiner = below(2) ? Combiner::Sum : Combiner::Replace;
      return tameSum(x, [&](const Tensor &v) {
        return scatter(v, {where}, {dim}, updates, combiner);
      });
    }
    case 8:
      return (argmax(x, dim) % 3).astype(dtype);
    default:
      return tame(x + tameSum(x, [&](const Tensor &v) {
                    return sum(v, dim, KeepDims::Yes);
                  }));
    }
  }

  /// A few steps that end in the shape of `x`. What they make stays inside.
  Tensor body(const Tensor &x) {
    Tensors outer = values;
    ++depth;
    Tensor y = x;
    for (int64_t count = 1 + below(2); count > 0; --count) {
      Tensor next = step(Tensor(values.emplace_back(y)));
      y = next.shape() == x.shape()
              ? next
              : tame(y + tameSum(next, [](const Tensor &v) { return sum(v); }));
    }
    --depth;
    values = outer;
    return below(4) ? y : constrain(y, spec(y.rank()));
  }

  Tensor region(const Tensor &x) {
    auto inner = [&](const Tensor &v) { return body(v); };
    switch (below(6)) {
    case 0:
      return cond(
          sum(oneOf(values) > 0) % 2 == 0, [&] { return body(x); },
          [&] { return below(3) ? body(x) : x; });
    case 1:
      return remat(inner, {.keepMatmuls = below(2) == 0})(x);
    case 2:
      return optimizationBarrier(Tensors{oneOf(values), x})[1];
    case 3:
      return x.rank() > 0 ? vmap(inner)(x) : x;
    default:
      Shape stacked = {1 + below(3)};
      std::ranges::copy(x.shape(), std::back_inserter(stacked));
      Tensors carries = {x, partner(x.shape())};
      Tensor xs = partner(stacked);
      auto [last, all] = scan(
          [&](const Tensors &c, const Tensor &slice) {
            Tensors made = {c[0], c[1], slice, body(tame(c[0] + slice)),
                            tame(c[1] + slice)};
            return std::pair(Tensors{made[3], oneOf(made)}, oneOf(made));
          },
          carries, xs, {.reverse = below(2) == 0});
      return below(2) ? all : tame(last[0] + last[1]);
    }
  }

  Tensor step(const Tensor &x) {
    if (depth < 2 && x.shape().elements() <= 600 && below(6) == 0)
      return region(x);
    switch (below(x.rank() > 0 ? 16 : 8)) {
    case 0:
      return tame(x * partner(x.shape()));
    case 1:
      return tame(x + partner(x.shape()));
    case 2:
      return where(x < partner(x.shape()), x, -1);
    case 3:
      return constrain(x, spec(x.rank()));
    case 4:
      return regroup(x);
    case 5: {
      int64_t dim = below(x.rank() + 1);
      Tensor thin = expandDims(x, dim);
      return broadcastTo(thin, thin.shape().with(dim, size()));
    }
    case 6:
    case 8:
      return contract(x);
    case 7:
      return tameSum(x, [](const Tensor &v) { return sum(v); });
    case 9:
      return transpose(x, permutation(x.rank()));
    default:
      return alongDim(x);
    }
  }

  Tensors program(const Tensors &inputs) {
    values = inputs;
    for (int64_t count = 3 + below(10); count > 0; --count) {
      Tensor next = step(Tensor(below(2) ? values.back() : oneOf(values)));
      if (next.shape().elements() <= 4000 && next.rank() <= 5)
        values.push_back(next);
    }
    return {values.back(), oneOf(values), oneOf(values)};
  }

  std::mt19937 random;
  Mesh mesh;
  DType dtype;
  Tensors values;
  int depth = 0;
};

void checkProgram(int seed) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  Generator generator(seed);
  JitOptions options{.mesh = generator.mesh, .uneven = Uneven::Pad};
  Tensors inputs;
  for (int i = 0; i < 3; ++i) {
    inputs.push_back(
        randomTensor(generator.random, {DType::I32, generator.shape()}, -2, 3));
    if (generator.below(4) != 0)
      options.shardings.emplace_back("arg0." + std::to_string(i),
                                     generator.spec(inputs[i].rank()));
  }
  if (generator.below(2) && inputs[0].rank() > 0)
    options.batch = {{"arg0.0"}, {}, 1 + generator.below(4)};

  Function fn = [&](const Tensors &given) {
    Generator copy = generator;
    Tensors converted =
        treeMap([&](const Tensor &x) { return x.astype(copy.dtype); }, given);
    if (copy.dtype != DType::F64)
      return copy.program(converted);
    // Only f64 keeps gradients, which nothing tames, exact.
    auto [results, pullback] =
        vjp([&](const Tensors &x) { return copy.program(x); }, converted);
    Tensors all = pullback(results);
    all.insert(all.end(), results.begin(), results.end());
    return all;
  };
  if (options.batch.microbatches > 1 &&
      errorOf(jit(fn, options).compile(inputs))
              .find("cannot cut this step into microbatches") !=
          std::string::npos)
    options.batch.microbatches = 1;
  expectMatchesReference(fn, inputs, 0, options);
}

TEST(RandomProgram, GivesTheOneDeviceResult) {
  for (int seed = 0; seed < casesOnTarget(400) && !HasFailure(); ++seed)
    EXPECT_NO_THROW(checkProgram(seed)) << "seed " << seed;
}

TEST(RandomProgram, VmapGivesWhatEachExampleWould) {
  for (int seed = 0; seed < cases(100) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Generator generator(seed);
    Shape shape = generator.shape();
    Tensor shared = randomTensor(generator.random, {DType::I32, shape}, -2, 3);
    Tensors examples = {randomTensor(generator.random, shared.type(), -2, 3),
                        randomTensor(generator.random, shared.type(), -2, 3)};
    auto one = [&](const Tensor &x) {
      Generator copy = generator;
      return copy.program({shared.astype(copy.dtype), x.astype(copy.dtype)});
    };
    JitOptions options{.mesh = generator.mesh, .engine = Engine::Reference};
    Tensors mapped =
        must(jit([&] { return vmap(one)(stack(examples)); }, options)());
    Tensors looped = must(jit(
        [&] {
          return treeStack(std::vector{one(examples[0]), one(examples[1])});
        },
        options)());
    for (size_t i = 0; i < mapped.size(); ++i)
      EXPECT_TRUE(isNear(mapped[i], looped[i], 0));
  }
}

TEST(RandomProgram, ReshardsBetweenAnyTwoLayouts) {
  for (int seed = 0; seed < casesOnTarget(300) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Generator generator(seed);
    Tensor x =
        randomTensor(generator.random, {DType::I32, generator.shape()}, 0, 1e6);
    PartitionSpec from = generator.spec(x.rank()),
                  to = generator.spec(x.rank());
    JitOptions options{.mesh = generator.mesh,
                       .shardings = {{"arg0", from}, {"result", to}},
                       .uneven = Uneven::Pad};
    Tensor moved =
        must(jit([](const Tensor &v) { return v; }, onTarget(options))(x));
    EXPECT_TRUE(isNear(moved, x, 0));
    EXPECT_TRUE(replicasAgree(moved));
    EXPECT_EQ(moved.sharding(),
              must(place(x, generator.mesh, padded(to))).sharding());
  }
}

} // namespace
} // namespace weft::test
