// For lit, under mpirun: a program that starts and ends MPI itself, and whose
// context outlives it.

#include "weft/weft.h"

#include <mpi.h>

#include <iostream>

using namespace weft;

int main(int argc, char **argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  Context context({.target = argc > 1 ? Target::Cuda : Target::Cpu});
  auto total = jit(
      [](const Tensor &x) { return sum(x); },
      {.mesh = {{"x", 2}}, .shardings = {{"arg0", {"x"}}}, .context = context});
  absl::StatusOr result = total(Tensor::from({1.F, 2.F}, {2}));
  std::cout << (result.ok() ? absl::StrCat("sum ", *result->item<float>())
                            : result.status().ToString()) +
                   "\n";
  MPI_Finalize();
  std::cout << absl::StrCat(
      context.processes().agree("ending", absl::OkStatus()).message(), "\n");
}
