#include "Tensors.h"

namespace weft::test {
namespace {

struct Pair {
  Tensor up, down;
  WEFT_FIELDS(up, down);
};

struct Nest {
  std::vector<Pair> layers;
  std::map<std::string, Tensor> extras;
  std::optional<std::tuple<Tensor, int>> last;
  WEFT_FIELDS(layers, extras, last);
};

Tensor matrix(int64_t rows = 4, int64_t columns = 4) {
  std::vector<float> values(rows * columns);
  std::iota(values.begin(), values.end(), 0.f);
  return Tensor::from(values, {rows, columns});
}

const Mesh mesh = {{"x", 2}, {"y", 2}};

template <class T>
std::vector<std::string> pathsOf(const T &tree) {
  std::vector<std::string> paths;
  for (const auto &[path, leaf] : treeLeaves(tree))
    paths.push_back(path);
  return paths;
}

TEST(Tree, PathsSelectAndMerge) {
  Tensor one = Tensor::scalar(1), two = Tensor::scalar(2);
  Nest nest{{{one, one}, {one, {}}}, {{"a", one}}, std::tuple(one, 5)};
  EXPECT_THAT(pathsOf(nest), ElementsAre("layers.0.up", "layers.0.down",
                                         "layers.1.up", "extras.a", "last.0"));
  Nest ups =
      treeMap([&](const Tensor &) { return two; }, treeSelect(nest, "*.up"));
  EXPECT_THAT(pathsOf(ups), ElementsAre("layers.0.up", "layers.1.up"));
  Nest merged = treeMerge(ups, nest);
  EXPECT_EQ(toString(merged.layers[1].up) + toString(merged.layers[0].down),
            "i32[] 2i32[] 1");
  Nest mixed =
      treeMap([](const Tensor &a, const Tensor &) { return a; }, nest, ups);
  EXPECT_THAT(errorOf(mixed.layers[0].up.status()),
              HasSubstr("only some have a tensor at 'layers.0.down'"));
}

TEST(Tree, Stacks) {
  Pair a{Tensor::scalar(1), Tensor::scalar(2)},
      b{Tensor::scalar(3), Tensor::scalar(4)};
  Pair stacked = must(jit([](const std::vector<Pair> &all) {
    return treeStack(all);
  })(std::vector{a, b}));
  EXPECT_THAT(valuesOf(stacked.down), ElementsAre(2, 4));
}

TEST(Jit, CompilesOnceForEachTypeAndStaticValue) {
  auto scale = jit([](const Tensor &x, double by, const Tensor &add) {
    return sum(x) * by + add;
  });
  Tensor x = matrix(2, 2), wider = matrix(2, 3);
  EXPECT_THAT(valuesOf(must(scale(x, 2, Tensor::scalar(1.f)))),
              ElementsAre(13));
  EXPECT_THAT(valuesOf(must(scale(x, 2, Tensor::scalar(5.f)))),
              ElementsAre(17));
  EXPECT_EQ(scale.compileCount(), 1);
  EXPECT_THAT(valuesOf(must(scale(x, 3, Tensor::scalar(1.f)))),
              ElementsAre(19));
  EXPECT_THAT(valuesOf(must(scale(wider, 3, Tensor::scalar(1.f)))),
              ElementsAre(46));
  EXPECT_EQ(scale.compileCount(), 3);
}

TEST(Jit, EquivalentShardingsShareAProgramAndARealMissSaysWhy) {
  Mesh flat = {{"x", 2}, {"y", 1}};
  auto step = jit([](const Tensor &x) { return x + 1; }, {.mesh = flat});
  Tensor x = matrix();
  for (const PartitionSpec &spec :
       {PartitionSpec(), PartitionSpec{none, none}, PartitionSpec{"y"}})
    x = must(place(must(step(x)), flat, spec));
  EXPECT_EQ(step.compileCount(), 1);
  x = matrix(2);
  must(step(x));
  EXPECT_EQ(step.whyRecompiled(),
            "'arg0' is f32[2, 4], where before 'arg0' is f32[4, 4]");
}

TEST(Jit, DonationGivesWayToShardingAndToASecondUse) {
  JitOptions options{.mesh = mesh,
                     .shardings = {{"arg0", {}}, {"result", {"x"}}}};
  auto add =
      jit([](const Tensor &a, const Tensor &b) { return a + b; }, options);
  Tensor x = must(place(matrix(), mesh)), same = x;
  EXPECT_EQ(valuesOf(must(add(std::move(x), same)))[5], 10);
  EXPECT_EQ(valuesOf(same)[5], 5);
  options.warnings = Warnings::AreErrors;
  EXPECT_THAT(errorOf(jit([](const Tensor &a) { return a + 1; },
                          options)(std::move(same))),
              HasSubstr("cannot reuse the memory of the donated 'arg0'"));
}

TEST(Jit, ADonatedTensorNamesTheCallAndCopiesSurvive) {
  auto step = jit([](const Pair &p) { return Pair{p.up + 1, p.down + 1}; },
                  {.names = {"state"}});
  Pair state = must(step(Pair{matrix(), matrix()}));
  Tensor kept = state.down;
  int line = __LINE__ + 1;
  Pair next = must(step(std::move(state)));
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_THAT(errorOf(state.up.toHost()),
              AllOf(HasSubstr("was donated"), HasSubstr("as 'state.up'"),
                    HasSubstr(absl::StrCat("JitTest.cpp:", line))));
  EXPECT_THAT(errorOf(step(state)), HasSubstr("was donated"));
  EXPECT_EQ(valuesOf(kept)[0], 1);
  EXPECT_EQ(valuesOf(next.down)[0], 2);
}

TEST(Jit, OneTensorDonatedTwiceOrReturnedTwice) {
  auto step =
      jit([](const Pair &p) { return Pair{p.up + p.down, p.down * 3}; });
  Pair twins = must(jit([](const Tensor &x) { return Pair{x, x}; })(matrix()));
  twins.down = twins.up;
  Pair next = must(step(std::move(twins)));
  EXPECT_EQ(valuesOf(next.up)[1], 2);
  EXPECT_EQ(valuesOf(next.down)[1], 3);
}

TEST(Jit, TakesTheMeshAndShardingsOfItsArguments) {
  auto twice = jit([](const Tensor &x) { return x * 2; });
  for (const PartitionSpec &spec :
       {PartitionSpec{"x", "y"}, PartitionSpec{"y", none},
        PartitionSpec{"x", "y"}}) {
    Tensor result = must(twice(must(place(matrix(), mesh, spec))));
    EXPECT_EQ(result.mesh(), mesh);
    EXPECT_EQ(result.sharding(), spec);
  }
  EXPECT_EQ(twice.compileCount(), 2);
  EXPECT_EQ(
      valuesOf(must(twice(must(place(matrix(3), mesh, padded({"x"})))))).back(),
      22);
}

TEST(Jit, CapturedDeviceTensorsAreNotCopiedIntoTheProgram) {
  Tensor weights = must(place(matrix(), mesh, {"x"})),
         one = Tensor::scalar(1.f);
  auto fn =
      jit([&](const Tensor &x) { return sum(weights) + x; }, {.mesh = mesh});
  EXPECT_THAT(valuesOf(must(fn(one))), ElementsAre(121));
  EXPECT_TRUE(must(fn.compile(one)).executable().constants.empty());
}

TEST(Jit, OptimizerStateFollowsItsParameter) {
  AdamW adamw({});
  JitOptions options{.mesh = mesh, .shardings = {{"*.params.up", {"x", "y"}}}};
  auto state = must(jit(
      [&] { return adamw.init(Pair{ones({4, 4}), ones({4})}); }, options)());
  auto step =
      jit([&](const TrainState<Pair> &s) { return adamw.apply(s, s.params); },
          options);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(toString(state.optimizer.at("meanSquare.up").sharding()),
              "[x, y]");
    state = must(step(std::move(state)));
  }
  EXPECT_EQ(step.compileCount(), 1);
}

TEST(Jit, PatternsBeatLogicalRulesAndASpareRuleIsAWarning) {
  std::vector<std::string> warnings;
  Context context(
      {.sink = [&](const Diagnostic &d) { warnings.push_back(d.message); }});
  Tensors made = must(jit(
      [] {
        Tensor x = ones({4, 4}).named({"rows", "columns"});
        return Tensors{x, x, constrainLogical(ones({4}), {"columns"})};
      },
      {.mesh = mesh,
       .shardings = {{"*.0", {"x"}}},
       .rules = {{"columns", "y"}, {"colums", "x"}},
       .context = context})());
  EXPECT_EQ(toString(made[0].sharding()) + toString(made[1].sharding()) +
                toString(made[2].sharding()),
            "[x, -][-, y][y]");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("'colums'")));
}

TEST(Jit, ItsTextCompilesWhateverTheNames) {
  using Named = std::map<std::string, Tensor>;
  auto fn = jit([](const Named &x) { return sum(x.begin()->second); },
                {.name = "a \"step\"\n}"});
  Named odd = {{"\"} // \\", matrix()}};
  Executable executable = must(compile(must(fn.emitIR(odd)), "text"));
  EXPECT_EQ(executable.name, "a \"step\"\n}");
  EXPECT_EQ(executable.inputs[0].name, "arg0.\"} // \\");
}

TEST(Jit, InsideAnotherItIsACall) {
  auto inner = jit([](const Tensor &x) { return square(x); });
  auto slope = jit(grad([&](const Tensor &x) { return must(inner(x)); }));
  EXPECT_THAT(valuesOf(must(slope(Tensor::scalar(3.f)))), ElementsAre(6));
  EXPECT_EQ(inner.compileCount(), 0);
}

TEST(Tensor, ShowsItsShardsAndValues) {
  Tensor x = must(place(matrix(3, 10), mesh, padded({"x"})));
  Shard last = must(x.shards()).at(3);
  EXPECT_EQ(last.box, (Box{{2, 0}, {1, 10}}));
  EXPECT_EQ(last.data.toVector<int>().front(), 20);
  EXPECT_EQ(toString(x), "f32[3, 10] as [x, -] on x=2,y=2\n"
                         "[[0, 1, 2, ..., 7, 8, 9],\n"
                         " [10, 11, 12, ..., 17, 18, 19],\n"
                         " [20, 21, 22, ..., 27, 28, 29]]");
}

TEST(Jit, AnObserverSeesEachPassOnce) {
  std::vector<std::string> names;
  std::string fused;
  JitOptions options = {.mesh = {{"x", 2}}, .verify = true};
  options.onPass = [&](const PassRecord &pass) {
    names.push_back(pass.name);
    if (pass.name != "weft-fuse")
      return;
    fused = pass.printIR();
    EXPECT_EQ(pass.statistics.at("kernels"), 1);
  };
  must(jit([] { return exp(arange(4) * 0.5); }, options)());
  EXPECT_EQ(std::ranges::count(names, "weft-partition"), 1);
  EXPECT_THAT(fused, HasSubstr("weft.fusion"));
}

TEST(Jit, AnInterruptionStopsAnEndlessLoop) {
  auto endless = jit([](const Tensor &x) {
    return whileLoop([](const Tensor &y) { return y < 2; },
                     [](const Tensor &y) { return sin(y); }, x);
  });
  Interruption interruption([] { return true; });
  EXPECT_TRUE(
      absl::IsCancelled(endless(Tensor::from<float>({1}, {})).status()));
}

TEST(Jit, NoDonationOverwritesBorrowedBytes) {
  auto twice = jit([](const Tensor &x) { return x * 2; });
  Tensor x = must(twice(Tensor::from<float>({1}, {1})));
  std::shared_ptr bytes = must(x.borrow());
  EXPECT_THAT(valuesOf(must(twice(std::move(x)))), ElementsAre(4));
  EXPECT_EQ(*reinterpret_cast<const float *>(bytes.get()), 2);
}

} // namespace
} // namespace weft::test
