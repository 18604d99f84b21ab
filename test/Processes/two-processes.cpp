// For lit, under mpirun: plays the scene that its argument names, and prints
// any error.

#include "Tensors.h"

#include <unistd.h>

#include <iostream>

using namespace weft;
using namespace weft::test;

static absl::Status play(const std::string &scene, Target target) {
  Context context({.target = target,
                   .cuda = {MatmulChoice::Weft, 2},
                   .processes = {.timeoutSeconds = 2}});
  int rank = context.processes().rank(), count = context.processes().count();
  bool isOdd = rank == count - 1;
  JitOptions options{.mesh = {{"x", count + (scene == "indivisible")}},
                     .shardings = {{"arg0", {"x"}}},
                     .name = "step",
                     .context = context};
  auto step = jit(
      [&](const Tensor &x) {
        return sum(scene == "different" && isOdd ? -x : x, 0);
      },
      options);

  // Each process must be asked only for its own row.
  Tensor rows = Tensor::deferred(
      {DType::F32, {options.mesh.deviceCount(), 4}}, [&](const Box &box) {
        return box == Box{{rank, 0}, {1, 4}}
                   ? Tensor::from(std::vector(4, float(rank + 1)), {1, 4})
                         .toHost()
                   : invalidArgument("read another's rows");
      });
  // Compiling takes some longer than others, and is no part of the scene.
  WEFT_RETURN_IF_ERROR(step.compile(rows).status());
  WEFT_RETURN_IF_ERROR(
      Context().processes().agree("compiling", absl::OkStatus()));

  for (int i = 1; i <= 6; ++i) {
    if (i == 5 && isOdd && scene == "stall")
      pause();
    if (i == 5 && isOdd && scene == "elsewhere")
      return context.processes().agree("doing something else",
                                       absl::OkStatus());
    WEFT_ASSIGN_OR_RETURN(Tensor total, step(rows));
    WEFT_ASSIGN_OR_RETURN(std::vector values, total.toVector<float>());
    if (rank == 0 && i == 6)
      std::cout << "sum " << values[3] << "\n";
  }
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  absl::Status status =
      play(argc > 1 ? argv[1] : "", argc > 2 ? Target::Cuda : Target::Cpu);
  std::cerr << absl::StrCat(status.message(), "\n");
  return status.ok() ? 0 : 1;
}
