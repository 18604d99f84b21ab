#include "Scratch.h"
#include "Tensors.h"
#include "weft/Support/Checksum.h"

#include <thread>

namespace weft::test {
namespace {

Tensor filled(int64_t count, float value) {
  return Tensor::from(std::vector(count, value), {count});
}

TEST(Runtime, ALoopThatDonatesItsStateAllocatesNothing) {
  Context context({.threads = 2});
  auto step = jit(
      [](const Tensor &x) { return x + 1 + mean(x - x); },
      {.mesh = {{"x", 2}}, .shardings = {{"arg0", {"x"}}}, .context = context});
  Tensor x = filled(1 << 16, 0);
  MemoryStats early;
  for (int i = 0; i < 20; ++i) {
    x = must(step(std::move(x)));
    early = i == 2 ? context.memoryStats() : early;
  }
  EXPECT_EQ(valuesOf(x).back(), 20);
  EXPECT_EQ(context.memoryStats().allocations, early.allocations);
  EXPECT_LT(context.memoryStats().peakBytes, x.type().bytes() * 3 / 2);
}

TEST(Runtime, ARefusedRunDonatesNothing) {
  Context context({.memoryLimit = 1 << 20});
  auto grow = jit([](const Tensor &x) { return broadcastTo(x, {1000, 1000}); },
                  {.context = context});
  Tensor x = filled(1000, 7);
  absl::Status status = grow(std::move(x)).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(errorOf(status),
              AllOf(HasSubstr("RuntimeTest.cpp"), HasSubstr("memory limit")));
  EXPECT_EQ(valuesOf(x).back(), 7); // NOLINT(bugprone-use-after-move)
}

TEST(Runtime, TensorsOutliveTheirContext) {
  Tensor x =
      must(place(filled(4, 3), {{"x", 2}}, {"x"}, Context({.threads = 1})));
  EXPECT_THAT(valuesOf(must(jit([](const Tensor &v) { return sum(v); })(x))),
              ElementsAre(12));
}

TEST(Runtime, ThreadsShareOneJittedFunction) {
  auto total = jit([](const Tensor &x) { return sum(x); },
                   {.mesh = {{"x", 4}}, .shardings = {{"arg0", {"x"}}}});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t)
    threads.emplace_back([&, t] {
      for (int i = 0; i < 50; ++i)
        EXPECT_THAT(valuesOf(must(total(filled(1 << 16 << i % 2, float(t))))),
                    ElementsAre(t << 16 << i % 2));
    });
  threads.clear();
  EXPECT_EQ(total.compileCount(), 2);
}

TEST(Runtime, AnInconsistentExecutableIsRefusedEvenUnderARightChecksum) {
  auto fn = jit(
      [](const Tensor &x) {
        Tensor y = fold([&](const Tensor &c,
                            const Tensor &row) { return matmul(c, x) + row; },
                        x, x),
               q = reshape(y, {1, 4, 2, 2});
        return cond(
            sum(y) > 0, [&] { return attention(q, q, q); },
            [&] { return sort(flip(q, 1)); });
      },
      {.mesh = {{"a", 2}}, .shardings = {{"arg0", {"a"}}}});
  Executable good = must(fn.compile(Tensor::abstract({DType::F32, {4, 4}})))
                        .executable(),
             bad = good;
  bad.stages[0].arenaBytes /= 2;
  EXPECT_THAT(errorOf(deserialize(serialize(bad))),
              HasSubstr("inconsistent in step"));

  constexpr size_t Body = 24;
  std::string bytes = serialize(good);
  std::mt19937 random(0);
  int refused = 0;
  for (int i = 0; i < cases(3000); ++i) {
    std::string body = mutate(bytes.substr(Body), random);
    uint64_t checksum = checksumOf(body);
    absl::StatusOr read =
        deserialize(bytes.substr(0, Body - 8)
                        .append(reinterpret_cast<char *>(&checksum), 8) +
                    body);
    refused += !read.ok();
    if (read.ok())
      EXPECT_THAT(
          textReport(Plan::of(std::make_shared<Executable>(*std::move(read)))),
          HasSubstr("Steps"));
    else
      EXPECT_THAT(errorOf(read), HasSubstr("compile the program again"));
  }
  EXPECT_GT(refused, cases(3000) / 3);
}

TEST(Runtime, ADeferredTensorIsReadOnlyWhereItIsNeeded) {
  std::vector<int64_t> starts;
  Tensor x = Tensor::deferred({DType::F32, {5}}, [&](const Box &box) {
    starts.push_back(box.start[0]);
    return filled(box.shape[0], 2).toHost();
  });
  EXPECT_THAT(valuesOf(must(place(x, {{"a", 4}, {"b", 2}}, padded({"a"})))),
              ElementsAre(2, 2, 2, 2, 2));
  EXPECT_THAT(starts, ElementsAre(0, 2, 4));
  EXPECT_THAT(errorOf(x.read({{4}, {2}})), HasSubstr("is not within f32[5]"));
  EXPECT_THAT(errorOf(Tensor::deferred({DType::F32, {5}},
                                       [](const Box &) { return HostTensor(); })
                          .toHost()),
              HasSubstr("gave f32[] for f32[5]"));
}

TEST(Runtime, AStoredExecutableRunsAndDamageIsNoticed) {
  Tensor table = Tensor::from({1.f, 2.f, 3.f, 4.f}, {4});
  auto fn =
      jit([&](const Tensor &x) { return sum(expm1(x) + table); },
          {.names = {"x"}, .mesh = {{"a", 2}}, .shardings = {{"x", {"a"}}}});
  std::string bytes = serialize(must(fn.compile(table)).executable());
  NamedTensors outputs =
      must(runNamed(Context().runtime(), must(deserialize(bytes)),
                    {{"x", HostTensor(table.type())}}));
  EXPECT_THAT(outputs.at("result").toVector<float>(), ElementsAre(10));

  for (size_t i = 0; i < bytes.size(); i += 13) {
    std::string damaged = bytes;
    damaged[i] ^= 4;
    EXPECT_FALSE(deserialize(damaged).ok()) << i;
    EXPECT_FALSE(deserialize(bytes.substr(0, i)).ok()) << i;
  }
}

} // namespace
} // namespace weft::test
