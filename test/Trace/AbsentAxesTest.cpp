// One program, on meshes that have some, all or none of its axes.

#include "Tensors.h"

namespace weft::test {
namespace {

Tensor layer(const Tensor &w, const Tensor &x) {
  Tensor hidden =
      constrain(matmul(x, w.named({"embed", "mlp"})), {"data", "tensor"});
  auto perDevice = shardMap(
      [](const Tensor &part) {
        Tensor turned = passOn(allToAll(part, "tensor", 0, 1), "tensor", 0),
               back = allToAll(turned, "tensor", 1, 0);
        return allReduce(sum(back, 1) + 0 * axisIndex("tensor"), "tensor") +
               allReduce(ownCopy(ones({}), "tensor"), "tensor") -
               axisSize("tensor");
      },
      {.axes = {"tensor"}, .shardings = {{"arg0", {none, "tensor"}}}});
  return perDevice(constrainLogical(hidden, {"batch", "mlp"}));
}

TEST(AbsentAxes, HaveSizeOneWhereverTheyAreNamed) {
  std::mt19937 random(0);
  Tensor w = randomTensor(random, {DType::F32, {6, 4}}),
         x = randomTensor(random, {DType::F32, {8, 6}}),
         expected = must(jit([&] { return sum(matmul(x, w), 1); })());
  JitOptions options{.names = {"w", "x"},
                     .shardings = {{"w", {"fsdp", "tensor"}}},
                     .rules = {{"batch", {"data", "fsdp"}}, {"mlp", "tensor"}},
                     .batch = {{"x"}, {"data", "fsdp"}},
                     .optimizerState = {"data"},
                     .warnings = Warnings::AreErrors};
  EXPECT_THAT(errorOf(jit(layer, options)(w, x)), HasSubstr("data"));
  options.absentAxes = AbsentAxes::HaveSizeOne;
  for (const char *mesh :
       {"", "data=2", "tensor=2", "data=2,fsdp=2,tensor=2"}) {
    options.mesh = must(Mesh::parse(mesh));
    EXPECT_TRUE(
        isNear(must(jit(layer, onTarget(options))(w, x)), expected, 1e-5))
        << mesh;
  }
}

} // namespace
} // namespace weft::test
