#include "Scratch.h"
#include "Tensors.h"

#include <sys/resource.h>

#include <csignal>

namespace weft::test {
namespace {

using Tree = std::map<std::string, Tensor>;

Tensor counting(const Shape &shape, float first = 0) {
  std::vector<float> values(shape.elements());
  std::iota(values.begin(), values.end(), first);
  return Tensor::from(values, shape);
}

Tree treeAt(int step) {
  return {{"w", must(place(counting({5, 3}, float(step)), {{"x", 2}},
                           padded({"x"})))},
          {"flag", Tensor::scalar(true)},
          {"none", counting({0, 2})}};
}

void saveSteps(Checkpoints &checkpoints, const std::vector<int> &steps) {
  for (int step : steps)
    ASSERT_EQ(errorOf(checkpoints.save(step, treeAt(step), "note")),
              "no error");
  ASSERT_EQ(errorOf(checkpoints.wait()), "no error");
}

TEST(Checkpoint, RestoresOnAnyMeshWithItsOptimizerStateAndKey) {
  Adam adam({});
  using State = std::pair<TrainState<Tensor>, Tensor>;
  auto train = [&](const State &state) {
    Tensor gradient =
        sin(state.first.params) + randomNormal(state.second, {10, 6});
    return State(adam.apply(state.first, gradient), foldIn(state.second, 1));
  };
  auto on = [](const Mesh &mesh, const PartitionSpec &spec) {
    return JitOptions{
        .mesh = mesh, .shardings = {{"*.params", spec}}, .uneven = Uneven::Pad};
  };
  JitOptions square = on({{"x", 2}, {"y", 2}}, {"x", "y"});
  State state = must(jit(
            [&] { return train({adam.init(counting({10, 6})), randomKey(7)}); },
            square)()),
        like = abstractOf(state);
  std::vector<HostTensor> saved;
  for (const auto &[path, leaf] : treeLeaves(state))
    saved.push_back(must(leaf.toHost()));

  Scratch folder;
  Checkpoints checkpoints(folder / "run");
  ASSERT_TRUE(checkpoints.save(1, state, std::string("a\0b", 3)).ok());
  State next = must(jit(train, square)(std::move(state)));
  ASSERT_TRUE(checkpoints.wait().ok());

  for (const JitOptions &options : {on({{"x", 3}}, {"x"}), on({}, {})}) {
    Restored restored = must(checkpoints.restore(like));
    EXPECT_EQ(restored.step, 1);
    EXPECT_EQ(restored.userBytes, std::string("a\0b", 3));
    State placed = must(
        jit([](const State &same) { return same; }, options)(restored.tree));
    for (size_t i = 0; const auto &[path, leaf] : treeLeaves(placed))
      EXPECT_EQ(must(leaf.toHost()), saved[i++]) << path;
    EXPECT_TRUE(isNear(must(jit(train, options)(restored.tree)).first.params,
                       next.first.params, 1e-6));
  }
  EXPECT_EQ(must(checkpoints.restoreAll()).tree.at("0.params").shape(),
            (Shape{10, 6}));
  EXPECT_EQ(
      must(must(checkpoints.restore(like.first.params, {.subtree = "0.params"}))
               .tree.toHost()),
      saved[0]);
}

TEST(Checkpoint, FusedWeightsKeepTheirLogicalOrder) {
  // Each device has half of the gate's rows and half of the others.
  Tensor fused = must(place(counting({2, 4, 1}), {{"tp", 2}}, {none, "tp"}));
  Scratch folder;
  Checkpoints checkpoints(folder.path);
  ASSERT_TRUE(checkpoints.save(0, Tensors{fused, fused}).ok() &&
              checkpoints.wait().ok());
  for (const Tensor &leaf :
       must(checkpoints.restore(Tensors{fused, fused})).tree) {
    EXPECT_THAT(valuesOf(must(place(leaf, {{"fsdp", 4}}, {none, "fsdp"}))),
                ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
    EXPECT_THAT(
        valuesOf(must(place(leaf, {{"fsdp", 2}, {"tp", 2}}, {"fsdp", "tp"}))),
        ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  }
}

TEST(Checkpoint, TheLastFewAreKeptAndAnyOfThemRestores) {
  Scratch folder;
  Checkpoints checkpoints(folder.path, {.keep = 2}), rival(folder.path);
  EXPECT_TRUE(absl::IsNotFound(checkpoints.restore(treeAt(0)).status()));
  std::filesystem::create_directories(folder / "step-3.partial/junk");
  saveSteps(checkpoints, {5, 10, 10, 100});
  EXPECT_THAT(must(checkpoints.steps()), ElementsAre(10, 100));
  // The third entry is the lock.
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}),
            3);
  EXPECT_EQ(
      valuesOf(must(checkpoints.restore(treeAt(0), {.step = 10})).tree["w"])[0],
      10);
  EXPECT_THAT(errorOf(checkpoints.restore(treeAt(0), {.step = 5})),
              HasSubstr("no checkpoint of step 5"));
  EXPECT_THAT(errorOf(rival.save(7, treeAt(7))), HasSubstr("another run"));
}

TEST(Checkpoint, AnotherModelIsRefusedWithTheLeavesThatDiffer) {
  Scratch folder;
  Checkpoints checkpoints(folder.path);
  saveSteps(checkpoints, {1});
  EXPECT_THAT(errorOf(checkpoints.restore(
                  Tree{{"w", counting({5, 4})}, {"b", counting({4})}})),
              AllOf(HasSubstr("'w' is f32[5, 4], but was saved as f32[5, 3]"),
                    HasSubstr("'b' was not saved"),
                    HasSubstr("'flag' was saved")));
  EXPECT_THAT(errorOf(checkpoints.save(2, abstractOf(treeAt(0)))),
              HasSubstr("abstract"));
}

TEST(Checkpoint, AFullDiskLeavesTheLastGoodOne) {
  Scratch folder;
  Checkpoints checkpoints(folder.path, {.keep = 1});
  saveSteps(checkpoints, {1});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  rlimit small{100, usual.rlim_max};
  auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  absl::Status started = checkpoints.save(2, treeAt(2)),
               finished = checkpoints.wait();
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(std::signal(SIGXFSZ, handler), SIG_IGN);

  EXPECT_TRUE(started.ok());
  EXPECT_THAT(errorOf(finished), AllOf(HasSubstr("step 2 was not saved"),
                                       HasSubstr("File too large")));
  EXPECT_EQ(must(checkpoints.restore(treeAt(0))).step, 1);
  EXPECT_FALSE(std::filesystem::exists(folder / "step-2.partial"));
}

TEST(Checkpoint, AnyDamageIsNamedAndTheOneBeforeIsUsed) {
  Scratch folder;
  std::string warning;
  Checkpoints checkpoints(
      folder.path,
      {.context = Context({.threads = 1, .sink = [&](const Diagnostic &d) {
                             warning = d.message;
                           }})});
  saveSteps(checkpoints, {1, 2});
  Tree like = treeAt(0);
  std::mt19937 random(0);
  for (const char *name : {"index.json", "shards-0.safetensors", "user.bin"}) {
    std::string path = folder / "step-2/" + name, whole = must(readFile(path));
    for (int i = 0; i < cases(300); ++i) {
      put(path, mutate(whole, random));
      if (i == 0)
        std::filesystem::remove(path);
      if (i == 1)
        std::filesystem::resize_file(path, int64_t(1) << 36);
      warning = "";
      ASSERT_EQ(must(checkpoints.restore(like)).step, 1) << name << " " << i;
      ASSERT_THAT(warning,
                  AllOf(HasSubstr("step-2' is damaged"), HasSubstr(name)));
      ASSERT_TRUE(
          absl::IsDataLoss(checkpoints.restore(like, {.step = 2}).status()));
    }
    put(path, whole);
  }
  EXPECT_EQ(must(checkpoints.restore(like)).step, 2);
}

TEST(Checkpoint, FormatVersionOneKeepsOpening) {
  Restored restored =
      must(Checkpoints("test/Checkpoint/version-1").restore(treeAt(0)));
  EXPECT_EQ(restored.userBytes, "note");
  EXPECT_TRUE(isNear(restored.tree["w"], counting({5, 3}, 4), 0));
}

WeightTable foreignTable() {
  return {{{"q", "qkv", true, 1, 0, 2},
           {"k", "qkv", true, 1, 1, 2},
           {"stack", "layer.#.bias"},
           {"list.#", "item#"}},
          {"*.mask"}};
}

NamedTensors foreignFile() {
  auto half = jit([](const Tensor &x) { return x.astype(DType::F16); });
  return {{"qkv", must(must(half(counting({8, 2}))).toHost())},
          {"layer.0.bias", must(counting({3}).toHost())},
          {"layer.1.bias", must(counting({3}, 3).toHost())},
          {"item7", must(counting({}, 9).toHost())},
          {"layer.mask", HostTensor()}};
}

Tree ownTree() {
  return abstractOf(Tree{{"q", counting({2, 2, 2})},
                         {"k", counting({2, 2, 2})},
                         {"stack", counting({2, 3})},
                         {"list.7", counting({})}});
}

TEST(WeightTable, RenamesTransposesSplitsStacksAndCastsStraightIntoShards) {
  Scratch folder;
  ASSERT_TRUE(
      writeSafetensors(folder / "model.safetensors", foreignFile()).ok());
  Tree tree = must(loadWeights(folder.path, foreignTable(), ownTree()));
  Mesh mesh = {{"x", 2}, {"y", 2}};
  EXPECT_THAT(valuesOf(must(place(tree["k"], mesh, {"x", none, "y"}))),
              ElementsAre(8, 10, 12, 14, 9, 11, 13, 15));
  EXPECT_THAT(valuesOf(must(place(tree["stack"], mesh, padded({"x", "y"})))),
              ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(valuesOf(tree["list.7"]), ElementsAre(9));

  // Over the file that the tree still reads from.
  ASSERT_EQ(errorOf(saveWeights(folder.path, foreignTable(), tree,
                                {.maxFileBytes = 30})),
            "no error");
  EXPECT_FALSE(std::filesystem::exists(folder / "model.safetensors"));
  EXPECT_EQ(must(readSafetensors(folder / "model-00002-of-00002.safetensors"))
                .at("qkv"),
            must(counting({8, 2}).toHost()));
  for (const auto &[path, leaf] :
       must(loadWeights(folder.path, foreignTable(), ownTree())))
    EXPECT_TRUE(isNear(leaf, tree[path], 0)) << path;
}

TEST(WeightTable, ListsWhatIsMissingUnusedOrOfAnotherShape) {
  Scratch folder;
  NamedTensors file = foreignFile();
  file.erase("layer.1.bias");
  file["qkv"] = file["spare"] = HostTensor();
  ASSERT_TRUE(writeSafetensors(folder / "a", file).ok());
  Tree like = ownTree();
  like["new"] = like["q"];
  EXPECT_THAT(
      errorOf(loadWeights(folder / "a", foreignTable(), like)),
      AllOf(HasSubstr("'stack' is missing: the files have no 'layer.1.bias'"),
            HasSubstr("'spare' is in the files, but unused"),
            HasSubstr("'q' needs 'qkv' to be f32[8, 2], but it is f32[]"),
            HasSubstr("'new' has no rule")));
  put(folder / "model.safetensors.index.json",
      R"({"weight_map": {"qkv": "../a"}})");
  EXPECT_THAT(errorOf(loadWeights(folder.path, foreignTable(), like)),
              HasSubstr("in its own folder"));
  EXPECT_THAT(errorOf(saveWeights(folder.path, foreignTable(),
                                  Tree{{"q", counting({2, 2, 2})}})),
              HasSubstr("each of its parts"));
}

TEST(WeightTable, ADamagedFileIsRefusedOrReadWithinItsBounds) {
  Scratch folder;
  ASSERT_TRUE(writeSafetensors(folder / "a", foreignFile()).ok());
  std::string whole = must(readFile(folder / "a"));
  std::mt19937 random(0);
  int refused = 0;
  for (int i = 0; i < cases(1000); ++i) {
    put(folder / "a", mutate(whole, random));
    absl::StatusOr tree = loadWeights(folder / "a", foreignTable(), ownTree());
    refused += !tree.ok();
    EXPECT_THAT(errorOf(tree),
                HasSubstr(tree.ok() ? "no error" : folder / "a"));
    for (const auto &[path, leaf] : tree.value_or(Tree()))
      EXPECT_TRUE(leaf.toHost().ok());
  }
  EXPECT_GT(refused, cases(1000) / 2);
}

} // namespace
} // namespace weft::test
