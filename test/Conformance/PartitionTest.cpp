// Programs that other partitioners have got wrong, with their right values.

#include "Tensors.h"
#include "Traffic.h"

namespace weft::test {
namespace {

using Kind = CollectiveStep::Kind;

Tensor counting(const Shape &shape) {
  std::vector<float> values(shape.elements());
  std::iota(values.begin(), values.end(), 0);
  return Tensor::from(values, shape);
}

JitOptions on(Mesh mesh, std::vector<PathRule> shardings) {
  return onTarget({.mesh = std::move(mesh),
                   .shardings = std::move(shardings),
                   .uneven = Uneven::Pad});
}

/// The values of `fn(x)`, once its replicas are seen to agree.
std::vector<double> run(const std::function<Tensor(const Tensor &)> &fn,
                        const Tensor &x, const JitOptions &options) {
  Tensor result = must(jit(fn, options)(x));
  EXPECT_TRUE(replicasAgree(result));
  return valuesOf(result);
}

TEST(Partition, AnIndivisibleConstraintIsRefusedOrPaddedButNeverReplicated) {
  auto fn = [](const Tensor &x) { return constrain(x, {"data", none}); };
  Mesh mesh = {{"data", 8}};
  EXPECT_THAT(errorOf(jit(fn, {.mesh = mesh})(counting({17, 16}))),
              AllOf(HasSubstr("PartitionTest.cpp"), HasSubstr("size 17"),
                    HasSubstr("data=8")));
  double total = 0;
  for (const Shard &shard :
       must(must(jit(fn, on(mesh, {}))(counting({17, 16}))).shards())) {
    EXPECT_LE(shard.box.shape[0], 3);
    for (double value : shard.data.toVector<double>())
      total += value;
  }
  EXPECT_EQ(total, 36856);
}

TEST(Partition, PaddingOfAVocabularyNeverReachesTheSoftmax) {
  for (int64_t vocabulary : {5, 50257}) {
    auto step = [&](const Tensor &head) {
      auto [loss, gradient] = valueAndGrad([](const Tensor &w) {
        return mean(nn::crossEntropy(matmul(ones({1, 8}), w),
                                     full({1}, 3, DType::I32)));
      })(head);
      Adam adam({});
      return Tensors{loss, gradient,
                     adam.apply(adam.init(head), gradient).params};
    };
    Tensors results = must(jit(step, on({{"tp", 4}}, {{"arg0", {none, "tp"}}}))(
        Tensor(HostTensor({DType::F32, {8, vocabulary}}))));
    std::vector gradient = valuesOf(results[1]);
    EXPECT_NEAR(valuesOf(results[0])[0], std::log(vocabulary), 2e-6);
    EXPECT_NEAR(gradient[vocabulary - 1], 1.0 / double(vocabulary), 1e-7);
    EXPECT_NEAR(gradient[3], 1.0 / double(vocabulary) - 1, 1e-7);
    EXPECT_EQ(results[2].shape(), (Shape{8, vocabulary}));
  }
}

TEST(Partition, FewerKeyHeadsThanDevices) {
  std::mt19937 random(0);
  Tensors inputs;
  for (const Shape &shape : {Shape{2, 3, 8}, {8, 16}, {8, 8}, {8, 8}})
    inputs.push_back(randomTensor(random, {DType::F32, shape}));
  auto loss = [](const Tensors &in) {
    auto heads = [&](const Tensor &w) {
      return reshape(matmul(in[0], w), {2, 3, -1, 4});
    };
    return sum(square(attention(heads(in[1]), heads(in[2]), heads(in[3]))));
  };
  JitOptions options{.mesh = {{"tp", 4}},
                     .shardings = {{"arg0.0", {}}, {"arg0.*", {none, "tp"}}}};
  expectMatchesReference(grad(loss), inputs, 1e-5, options);
  // Each device works on one query head, and its key head.
  Compiled compiled = must(jit(grad(loss), options).compile(inputs));
  for (const Step &step : compiled.executable().steps)
    if (const auto *work = std::get_if<AttentionStep>(&step.work))
      EXPECT_EQ(work->heads * work->batch, 2);
}

TEST(Partition, ReductionsOverUnevenShardsIgnoreThePadding) {
  auto probes = [](const Tensor &a) {
    return stack({mean(a), max(-1 - a), min(a + 1), sum(exp(0 * a))});
  };
  JitOptions options = on({{"x", 2}}, {{"arg0", {"x", none}}});
  EXPECT_THAT(run(probes, counting({3, 4}), options),
              ElementsAre(5.5, -1, 1, 12));
  EXPECT_THAT(run(probes, counting({1, 4}), options),
              ElementsAre(1.5, -1, 1, 4));
}

TEST(Partition, AnEmbeddingsGradientLandsOnTheRowsThatWereRead) {
  auto loss = [](const Tensor &table) {
    return sum(take(table, constrain(Tensor::from({1, 6}, {2}), {"tp"})));
  };
  EXPECT_THAT(run(grad(loss), counting({8, 2}),
                  on({{"tp", 2}}, {{"arg0", {"tp", none}}})),
              ElementsAre(0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0));
}

TEST(Partition, ASpareAxisDoesNotDoubleAConcatenation) {
  auto joined = [](const Tensor &x) {
    return concatenate({constrain(ones({4}), {"data"}), x * 0 + 1}, 0);
  };
  EXPECT_EQ(run(joined, counting({12}),
                on({{"data", 4}, {"model", 2}}, {{"arg0", {"data"}}})),
            std::vector(16, 1.0));
}

TEST(Partition, ArgmaxGivesTheFirstGlobalIndex) {
  auto of = [](const std::vector<float> &values) {
    return run([](const Tensor &x) { return argmax(x); },
               Tensor::from(values, {std::ssize(values)}),
               on({{"x", 2}}, {{"arg0", {"x"}}}))[0];
  };
  EXPECT_EQ(of({1, 2, 9, 3}), 2);
  EXPECT_EQ(of({7, 1, 7, 0}), 0);
  EXPECT_EQ(of({-5, -4, -1}), 2);
}

TEST(Partition, PartialSumsAreFinishedBeforeAnythingThatIsNotLinear) {
  JitOptions options = on({{"x", 2}}, {{"arg0", {"x", none}}});
  EXPECT_THAT(run([](const Tensor &x) { return sum(x) + 10; },
                  counting({10, 1}), options),
              ElementsAre(55));
  EXPECT_THAT(run([](const Tensor &x) { return sqrt(sum(square(sum(x, 0)))); },
                  Tensor::from({1.F, 3.F, 2.F, 1.F}, {2, 2}), options),
              ElementsAre(5));
}

TEST(Partition, EveryReplicaOfAParameterGetsTheWholeGradient) {
  auto gradient = [](const Tensor &a) {
    return grad([&](const Tensor &g) { return sum(a * g); })(ones({2}));
  };
  EXPECT_THAT(
      run(gradient, counting({4, 2}),
          on({{"dp", 2}, {"tp", 2}}, {{"arg0", {"tp", none}}, {"result", {}}})),
      ElementsAre(12, 16));
}

TEST(Partition, ExpertsThatOnlySomeDevicesUseAreStillReducedByAll) {
  auto gradient = [](const Tensor &choices) {
    return concatenate(grad([&](const Tensors &experts) {
                         return mean(vmap([&](const Tensor &choice) {
                           return cond(
                               choice == 0, [&] { return sum(experts[0]); },
                               [&] { return sum(experts[1]); });
                         })(choices));
                       })(Tensors{ones({4}), ones({8})}),
                       0);
  };
  EXPECT_EQ(run(gradient, counting({2}), on({{"dp", 2}}, {{"arg0", {"dp"}}})),
            std::vector(12, 0.5));
}

TEST(Partition, AReshardNeverHoldsTheWholeTensor) {
  Tensor x = counting({16, 16, 16});
  auto move =
      jit([](const Tensor &v) { return v; },
          on({{"x", 4}, {"y", 2}}, {{"arg0", {"y", none, "x"}},
                                    {"result", {none, {"x", "y"}, none}}}));
  EXPECT_TRUE(isNear(must(move(x)), x, 0));
  EXPECT_LE(must(move.compile(x)).summary().arenaBytes, 2 * 2048);
}

TEST(Partition, WindowsAcrossShardEdgesSendOnlyWhatCrosses) {
  Tensor x = counting({64, 8});
  auto sent = [&](const std::function<Tensor(const Tensor &)> &fn) {
    JitOptions options = on({{"x", 4}}, {{"*", {"x", none}}});
    EXPECT_EQ(run(fn, x, options), run(fn, x, {.engine = Engine::Reference}));
    return must(jit(fn, options).compile(x)).summary().bytesSent;
  };
  constexpr int64_t Row = 8 * sizeof(float);
  EXPECT_EQ(sent([](const Tensor &v) {
              return slice(v, 0, 1, 64) - slice(v, 0, 0, 63);
            }),
            Row);
  EXPECT_EQ(
      sent([](const Tensor &v) { return pad(slice(v, 0, 0, 62), 0, 2, 0); }),
      2 * Row);
  EXPECT_EQ(sent([](const Tensor &v) { return flip(v, 0); }), 16 * Row);
}

TEST(Partition, MicrobatchesTakeLocalRowsButALiteralReshapeMustCommunicate) {
  Tensor x(HostTensor({DType::BF16, {8, 16}})),
      w(HostTensor({DType::BF16, {16}}));
  Compiled cut = must(
      jit([](const Tensor &rows, const Tensor &scale) { return rows * scale; },
          {.mesh = {{"dp", 4}}, .batch = {{"arg0"}, "dp", 2}})
          .compile(x, w));
  EXPECT_EQ(cut.summary().bytesSent, 0);

  auto regroup = [](const Tensor &v) { return reshape(v, {2, 4, 16}); };
  JitOptions options =
      on({{"dp", 4}}, {{"arg0", {"dp"}}, {"result", {none, "dp"}}});
  EXPECT_GT(must(jit(regroup, options).compile(x)).summary().bytesSent, 0);
  EXPECT_EQ(run(regroup, counting({8, 16}), options),
            valuesOf(counting({8, 16})));
}

TEST(Partition, RingAttentionMatchesOneDeviceAndGathersNothing) {
  std::mt19937 random(0);
  for (auto [dtype, tolerance] :
       {std::pair(DType::F32, 1e-5), {DType::BF16, 3e-2}})
    for (auto [length, window] : {std::pair(64, 0), {61, 0}, {64, 9}}) {
      SCOPED_TRACE(absl::StrCat(toString(dtype), " ", length, " ", window));
      Tensors inputs;
      for (int64_t heads : {2, 1, 1})
        inputs.push_back(randomTensor(random, {dtype, {1, length, heads, 16}}));
      Function fn = [&](const Tensors &given) {
        auto [out, pullback] = vjp(
            [&](const Tensors &in) {
              return attention(in[0], in[1], in[2],
                               {.causal = true,
                                .window = window,
                                .dropout = 0.1,
                                .key = randomKey(1)});
            },
            given);
        Tensors all = pullback(out);
        all.push_back(out);
        return all;
      };
      JitOptions options = on({{"seq", 4}}, {{"arg0.*", {none, "seq"}}});
      expectMatchesReference(fn, inputs, tolerance, options);
      Compiled compiled = must(jit(fn, options).compile(inputs));
      EXPECT_EQ(countOf(compiled.executable(), Kind::AllGather), 0);
      EXPECT_GT(countOf(compiled.executable(), Kind::Permute), 0);
    }
}

TEST(Partition, AForcedCopyOfSomethingLargeWarnsWithItsLineAndBytes) {
  int line = __LINE__ + 1;
  auto fn = [](const Tensor &x) { return argsort(x); };
  JitOptions options{.mesh = {{"x", 4}}, .shardings = {{"arg0", {"x"}}}};
  Tensor large = Tensor::abstract({DType::F32, {1 << 20}});
  Compiled compiled = must(jit(fn, options).compile(large));
  ASSERT_EQ(compiled.warnings().size(), 1U);
  EXPECT_EQ(compiled.warnings()[0].location.line, line);
  EXPECT_THAT(compiled.warnings()[0].message,
              HasSubstr("4.00 MiB of it, not 1.00 MiB"));

  options.warnings = Warnings::AreErrors;
  EXPECT_THAT(errorOf(jit(fn, options).compile(large)),
              HasSubstr("argsort gathers"));
  // With another dimension to split, nothing need be copied.
  options.shardings = {{"arg0", {none, "x"}}};
  EXPECT_EQ(
      errorOf(jit(fn, options)
                  .compile(Tensor::abstract({DType::F32, {64, 1 << 14}}))),
      "no error");
}

} // namespace
} // namespace weft::test
