// Users' ops, with their kernels, against the same arithmetic in plain ops.

#include "NormOp.h"
#include "Traffic.h"
#include "absl/strings/str_replace.h"

namespace weft::test {
namespace {

using Model = std::function<Tensors(const Function &op, const Tensors &)>;

bool isGpu() { return onTarget().context.options().target == Target::Cuda; }

/// Returns the shapes that the op's kernel is called with.
std::vector<Shape> expectLikePlainOps(const OpDefinition &definition,
                                      const Model &model, const Tensors &inputs,
                                      const JitOptions &options) {
  CustomOp op = defineOp(definition);
  Tensors expected =
      must(jit([&](const Tensors &x) { return model(definition.reference, x); },
               {.mesh = options.mesh, .engine = Engine::Reference})(inputs));
  auto fn =
      jit([&](const Tensors &x) { return model(op, x); }, onTarget(options));
  Tensors actual = must(fn(inputs));
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(isNear(actual[i], expected[i], 1e-5)) << "result " << i;
    EXPECT_TRUE(replicasAgree(actual[i])) << "result " << i;
  }
  std::vector<Shape> shapes;
  for (const TensorType &type :
       callsOf(must(fn.compile(inputs)).executable(), definition.name))
    shapes.push_back(type.shape);
  return shapes;
}

Tensors once(const Function &op, const Tensors &x) { return op(x); }

/// Two layers, with the loss and the gradient of their scale.
Tensors train(const Function &op, const Tensors &x) {
  auto [loss, gradient] = valueAndGrad([&](const Tensor &scale) {
    Tensors first = op({x[0] * scale, scale});
    endStage();
    Tensors second = op({sin(first[0]), scale});
    return sum(second[0] * x[0]) + sum(first[1]) + sum(second[1]);
  })(x[1]);
  return {loss, gradient};
}

JitOptions split(const PartitionSpec &spec) {
  return {.mesh = {{"x", 2}, {"y", 2}},
          .shardings = {{"arg0.0", spec}},
          .uneven = Uneven::Pad};
}

TEST(CustomOp, SplitsWhereItsReferenceAllows) {
  Tensors x = normInputs({4, 6, 8});
  EXPECT_THAT(expectLikePlainOps(normDefinition(), once, x, split({"x", "y"})),
              ElementsAre(Shape{2, 3, 8}));
  EXPECT_THAT(
      expectLikePlainOps(normDefinition(), once, x, split({none, "x", "y"})),
      ElementsAre(Shape{4, 3, 8}));
}

TEST(CustomOp, PaddingNeverReachesItsSums) {
  EXPECT_THAT(expectLikePlainOps(normDefinition(), once, normInputs({3, 6, 8}),
                                 split({"x", "y"})),
              ElementsAre(Shape{3, 3, 8}));
}

TEST(CustomOp, IsDifferentiatedInMicrobatchesAndStages) {
  for (int64_t stages : {1, 2})
    EXPECT_THAT(expectLikePlainOps(normDefinition(), train,
                                   normInputs({8, 2, 4}),
                                   {.mesh = {{"stage", stages}, {"x", 2}},
                                    .batch = {{"arg0.0"}, {"x"}, 2},
                                    .verify = true}),
                ElementsAre(Shape{2, 2, 4}, Shape{2, 2, 4}));
}

TEST(CustomOp, GivesWayToItsReferenceInPaddedMicrobatches) {
  JitOptions options{.batch = {{"arg0.0"}, {}, 2},
                     .warnings = Warnings::Ignore};
  Tensors x = normInputs({5, 2, 4});
  EXPECT_THAT(expectLikePlainOps(normDefinition(), train, x, options),
              ElementsAre());
  options.warnings = Warnings::AreErrors;
  EXPECT_THAT(errorOf(jit([op = defineOp(normDefinition())](
                              const Tensors &in) { return train(op, in); },
                          onTarget(options))(x)),
              HasSubstr("'norm_rows' runs as its reference, not its kernel"));
}

TEST(CustomOp, UnderVmapAndShardMapRunsForEachExample) {
  Model mapped = [](const Function &op, const Tensors &x) {
    return vmap([&](const Tensor &example) {
      return train(op, {example, x[1]});
    })(x[0]);
  };
  EXPECT_THAT(expectLikePlainOps(normDefinition(), mapped,
                                 normInputs({6, 4, 2, 4}), split({"x", "y"})),
              ::testing::Each(Shape{2, 2, 4}));
  Model perDevice = [](const Function &op, const Tensors &x) {
    return Tensors{
        shardMap([&](const Tensor &part) { return op({part, x[1]})[0]; },
                 {.axes = {"x"},
                  .shardings = {{"arg0", {"x"}}, {"result", {"x"}}}})(x[0])};
  };
  EXPECT_THAT(expectLikePlainOps(normDefinition(), perDevice,
                                 normInputs({6, 2, 4}), split({"x"})),
              ElementsAre(Shape{3, 2, 4}));
}

/// A linear recurrence along each row, which its reference writes as a scan.
OpDefinition decay() {
  return {.name = "decay",
          .rule = "... t, -> ... t",
          .reference =
              [](const Tensors &in) {
                Tensor steps =
                    transpose(reshape(in[0], {-1, in[0].shape()[-1]}), {1, 0});
                auto next = [&](const Tensor &state, const Tensor &x) {
                  return std::pair(state * in[1] + x, state * in[1] + x);
                };
                Tensor all =
                    scan(next, zeros({steps.shape()[1]}), steps).second;
                return Tensors{reshape(transpose(all, {1, 0}), in[0].shape())};
              },
          .cuda = {.source = R"(
extern "C" __global__ void decay(const float *x, const float *rate, float *y) {
  i64 row = blockIdx.x * Threads + threadIdx.x;
  float state = 0;
  for (i64 t = 0; t < size::t && row < size::rows; ++t)
    y[row * size::t + t] = state = state * *rate + x[row * size::t + t];
})",
                   .blocks = "rows/32",
                   .threads = 32},
          .cpu =
              [](HostCall &call) {
                auto x = call.input<float>(0);
                auto y = call.output<float>(0);
                for (int64_t i = 0; i < call.size("rows") * call.size("t"); ++i)
                  y[i] = x[i] + (i % call.size("t")
                                     ? y[i - 1] * call.input<float>(1)[0]
                                     : 0);
              }};
}

TEST(CustomOp, TakesTheExamplesOfVmapAsMoreRows) {
  Model model = [](const Function &op, const Tensors &x) {
    auto [y, pullback] = vjp(
        [&](const Tensor &rate) {
          return vmap([&](const Tensor &rows) { return op({rows, rate})[0]; })(
              x[0]);
        },
        sum(x[1]) / 5);
    return Tensors{y, pullback(x[0])};
  };
  EXPECT_THAT(expectLikePlainOps(decay(), model, normInputs({6, 3, 5}),
                                 split({"x", "y"})),
              ElementsAre(Shape{3, 2, 5}));
}

TEST(CustomOp, AMeanDividesByTheWholeSize) {
  OpDefinition average{
      .name = "average",
      .rule = "n _ -> ",
      .reference =
          [](const Tensors &in) { return Tensors{mean(max(in[0], 1))}; },
      .cuda = {.source = R"(
extern "C" __global__ void average(const float *x, float *mean) {
  *mean = 0;
  for (int64_t i = 0; i < size::n; ++i)
    *mean += fmaxf(fmaxf(-INFINITY, x[2 * i]), x[2 * i + 1]) / whole::n;
})",
               .blocks = "1",
               .threads = 1},
      .cpu =
          [](HostCall &call) {
            auto x = call.input<float>(0);
            float total = 0;
            for (int64_t i = 0; i < call.size("n"); ++i)
              total += std::max(x[2 * i], x[2 * i + 1]);
            call.output<float>(0)[0] = total / float(call.wholeSize("n"));
          }};
  Model model = [](const Function &op, const Tensors &x) {
    return op({x[0] * x[1]});
  };
  EXPECT_THAT(
      expectLikePlainOps(average, model, normInputs({12, 2}),
                         {.mesh = {{"x", 2}}, .batch = {{"arg0.0"}, {"x"}, 2}}),
      ElementsAre(Shape{3, 2}));
}

TEST(CustomOp, AGradientInAReferenceIsEachDevicesOwn) {
  auto normed = [](const Tensors &in) { return Tensors{plainNorm(in)[0]}; };
  CustomOp gradient = defineOp(
      {.name = "gradient",
       .rule = "b s d, d, b s d -> b s d, d",
       .reference = [&](const Tensors &in) {
         return vjp(normed, Tensors{in[0], in[1]}).second(Tensors{in[2]});
       }});
  OpDefinition definition{
      .name = "normed",
      .rule = "b s d, d -> b s d",
      .reference = normed,
      .backward = [&](const Tensors &in, const Tensors &, const Tensors &d) {
        return gradient({in[0], in[1], d[0]});
      }};
  Model model = [](const Function &op, const Tensors &x) {
    return Tensors{grad([&](const Tensor &scale) {
      return sum(sin(
          shardMap([&](const Tensor &part) { return op({part, scale})[0]; },
                   {.axes = {"x"},
                    .shardings = {{"arg0", {"x"}}, {"result", {"x"}}}})(x[0])));
    })(x[1])};
  };
  expectLikePlainOps(definition, model, normInputs({6, 2, 4}), split({"x"}));
}

TEST(CustomOp, UsesAtomicsOnlyWhereNoReplicaCouldDrift) {
  OpDefinition total{
      .name = "total",
      .rule = "n d -> d",
      .reference = [](const Tensors &in) { return Tensors{sum(in[0], 0)}; },
      .cuda = {.source = R"(
extern "C" __global__ void total(const float *x, float *sums) {
  atomicAdd(sums + threadIdx.x, x[blockIdx.x * size::d + threadIdx.x]);
})",
               .blocks = "n",
               .threads = 8,
               .usesAtomics = true}};
  Model model = [](const Function &op, const Tensors &x) { return op({x[0]}); };
  Tensors x = normInputs({12, 8});
  EXPECT_EQ(expectLikePlainOps(total, model, x, split({{"x", "y"}})).size(),
            size_t(isGpu()));
  EXPECT_THAT(expectLikePlainOps(total, model, x, split({"x"})), ElementsAre());
}

std::string errorOfRunning(const OpDefinition &definition) {
  auto fn = [op = defineOp(definition)](const Tensors &x) { return op(x); };
  return errorOf(jit(fn, onTarget(split({"x"})))(normInputs({4, 3, 8})));
}

TEST(CustomOp, AWrongKernelIsRefusedAtLoad) {
  OpDefinition wrong = normDefinition();
  wrong.cuda.source = absl::StrReplaceAll(
      wrong.cuda.source, {{"= total;", "= total + (i == 5) * 0.1f;"}});
  wrong.cpu = [](HostCall &call) {
    normOnHost(call);
    call.output<float>(1)[5] += 0.1F;
  };
  EXPECT_THAT(errorOfRunning(wrong),
              AllOf(HasSubstr("CustomOpTest.cpp"),
                    HasSubstr("of 'norm_rows' disagrees with its reference"),
                    HasSubstr("f32[2, 3, 8], f32[8]"),
                    HasSubstr("element 5 of output 1")));
  wrong.tolerance = 0.05;
  EXPECT_EQ(errorOfRunning(wrong), "no error");
  wrong.tolerance.reset();
  wrong.checksKernels = false;
  EXPECT_EQ(errorOfRunning(wrong), "no error");

  // The comparison with the reference on real data still finds it.
  auto fn = [op = defineOp(wrong)](const Tensors &x) { return op(x); };
  EXPECT_THAT(
      errorOf(jit(fn, onTarget({.verify = true}))(normInputs({4, 3, 8}))),
      AllOf(HasSubstr("first diverges at this norm_rows"),
            HasSubstr("mend its kernel"), Not(HasSubstr("fault in Weft"))));
}

TEST(CustomOp, AKernelMustNotCountOnZeros) {
  if (isGpu())
    GTEST_SKIP() << "the simulator itself stops at a read of unwritten memory";
  OpDefinition adding = normDefinition();
  adding.cpu = [](HostCall &call) {
    auto totals = call.output<float>(1);
    std::vector before(totals.begin(), totals.end());
    normOnHost(call);
    std::ranges::transform(totals, before, totals.begin(), std::plus());
  };
  EXPECT_THAT(errorOfRunning(adding), HasSubstr("'norm_rows' disagrees"));
}

TEST(CustomOp, AKernelThatCannotRunSaysWhy) {
  auto errorWith = [](const char *from, const char *to,
                      const HostFunction &host) {
    OpDefinition broken = normDefinition();
    broken.cuda.source = absl::StrReplaceAll(broken.cuda.source, {{from, to}});
    broken.cpu = host;
    std::string error = errorOfRunning(broken);
    EXPECT_THAT(error,
                AllOf(HasSubstr("CustomOpTest.cpp"), HasSubstr("'norm_rows'"),
                      Not(HasSubstr("fault in Weft"))));
    return error;
  };
  EXPECT_THAT(
      errorWith("size::s", "size::t", [](HostCall &call) { call.size("t"); }),
      HasSubstr(isGpu() ? "norm_rows.cu(6): error" : "the size 't'"));
  EXPECT_THAT(
      errorWith("extern \"C\"", "",
                [](HostCall &call) { call.output<double>(0)[47] = 1; }),
      HasSubstr(isGpu() ? "has no `extern"
                        : "takes output 0 for f64, but that is f32[2, 3, 8]"));
  EXPECT_THAT(
      errorWith("*totals)", "*totals, int n)",
                [](HostCall &call) { throw std::runtime_error("too odd"); }),
      HasSubstr(isGpu() ? "take 4 pointers" : "failed: too odd"));
}

TEST(CustomOp, ASavedExecutableKeepsItsChecksButNoHostFunction) {
  Tensors x = normInputs({2, 3, 4});
  auto fn = jit(
      [op = defineOp(normDefinition())](const Tensors &in) { return op(in); },
      onTarget());
  // The text holds the reference and the CUDA source.
  Executable saved = must(deserialize(serialize(
      must(compile(must(fn.emitIR(x)), "norm.mlir",
                   {.target = onTarget().context.options().target})))));
  auto errorOfLoading = [&] {
    return errorOf(
        onTarget().context.runtime().load(std::make_shared<Executable>(saved)));
  };
  EXPECT_EQ(saved.checks.size(), 1U);
  if (!isGpu()) {
    EXPECT_THAT(errorOfLoading(),
                HasSubstr("the host function of 'norm_rows' is missing"));
    saved.hostFunctions["norm_rows"] = [](HostCall &) {};
    EXPECT_THAT(errorOfLoading(), HasSubstr("disagrees"));
  }
  saved.hostFunctions["norm_rows"] = normOnHost;
  EXPECT_EQ(errorOfLoading(), "no error");
}

} // namespace
} // namespace weft::test
