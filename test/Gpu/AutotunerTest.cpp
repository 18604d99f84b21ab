// The autotuner and the calls to cuBLASLt, on plans that are written by hand.

#include "Simulated.h"

namespace weft::test {
namespace {

using enum LaunchSequence::Kind;
constexpr int64_t M = 5, N = 12, Pitch = 16;

/// A dot of the first columns of two wider matrices, with the depth outermost.
/// The buffers are lhs, rhs, bias, addend, output and the sums of one operand.
struct Problem {
  DType operands, output;
  GpuLibraryMatmul call;
  int64_t depth = 7;

  /// Sums of quarters are exact, so the one rounding is the reference's.
  Tensors inputs() const {
    std::mt19937 random(1);
    Tensors all;
    for (const TensorType &type : {TensorType{operands, {depth, Pitch}},
                                   {operands, {depth, Pitch}},
                                   {output, {N}},
                                   {output, {M, N}}})
      all.push_back(must(jit([&] {
        return (randomTensor(random, {DType::I32, type.shape}, -4, 5) / 4.0)
            .astype(type.dtype);
      })()));
    return all;
  }

  Tensors operator()(const Tensors &x) const {
    Tensors dense = {slice(x[0], 1, 0, M), slice(x[1], 1, 0, N)};
    Tensor total = einsum("km,kn->mn", dense, DType::F32);
    for (int term : {call.bias, call.addend})
      if (term >= 0)
        total = total + x[term].astype(DType::F32);
    Tensors results = {total.astype(output)};
    if (call.sums >= 0)
      results.push_back(sum(dense[call.summed].astype(DType::F32), 0));
    return results;
  }

  /// Its one step has a first routine that does nothing, and then the call.
  Executable executable() const {
    Executable all =
        must(jit(Function(*this), {.context = gpus()}).compile(inputs()))
            .executable();
    Step step{MatmulStep{.operandType = operands,
                         .m = M,
                         .n = N,
                         .k = depth,
                         .lhs = {.row = 1, .column = Pitch},
                         .rhs = {.row = Pitch, .column = 1},
                         .result = {.row = N, .column = 1}}};
    KernelChoices plan{.routines = {{Weft}, {.kind = CublasLt, .matmul = call}},
                       .answers = {4},
                       .alignment = 16};
    auto add = [&](const std::vector<Port> &ports, BufferRef::Space space,
                   std::vector<BufferRef> &buffers) {
      for (const Port &port : ports) {
        buffers.push_back({space, std::ssize(buffers), port.type.bytes()});
        plan.dtypes.push_back(port.type.dtype);
      }
    };
    add(all.inputs, BufferRef::Space::Input, step.operands);
    add(all.outputs, BufferRef::Space::Output, step.results);
    step.plan = 0;
    all.steps = {step};
    all.gpu.plans = {plan};
    all.stages = {{.endStep = 1, .turns = {{.length = 1}}}};
    all.temporaries.clear();
    return all;
  }

  absl::StatusOr<NamedTensors> run(const Executable &all,
                                   const Context &context) const {
    NamedTensors named;
    for (const Tensor &input : inputs())
      named.emplace(all.inputs[named.size()].name, must(input.toHost()));
    return runNamed(context.runtime(), must(deserialize(serialize(all))),
                    named);
  }

  void expectRight(const Executable &all, const Context &context) const {
    NamedTensors actual = must(run(all, context));
    Tensors expected =
        must(jit(Function(*this), {.engine = Engine::Reference})(inputs()));
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(
          isNear(Tensor(actual.at(all.outputs[i].name)), expected[i], 0))
          << "result " << i;
  }
};

TEST(GpuLibraryMatmul, FinishesTheProductOfOperandsWithPitches) {
  using enum DType;
  for (const Problem &problem : {
           Problem{BF16, BF16, {.output = 4, .bias = 2, .addend = 3}, 300},
           {F16, F32, {.output = 4, .bias = 2}},
           {BF16, F32, {.output = 4, .sums = 5, .summed = 0}},
           {F32, F32, {.output = 4, .addend = 3, .sums = 5, .summed = 1}},
       }) {
    Executable all = problem.executable();
    problem.expectRight(all, gpus(MatmulChoice::CublasLt));
    if (problem.call.addend < 0)
      continue;
    all.stages[0].aliases = {{.input = 3, .output = 0}};
    all.steps[0].results[0] = all.steps[0].operands[3];
    problem.expectRight(all, gpus(MatmulChoice::CublasLt));
  }
}

TEST(GpuLibraryMatmul, ACallThatDoesNotFitItsStepIsRefused) {
  Executable all =
      Problem{DType::BF16, DType::F32, {.output = 4, .sums = 5}}.executable();
  for (const GpuLibraryMatmul &call : {
           GpuLibraryMatmul{},
           {.output = 3},
           {.output = 5},
           {.output = 4, .bias = 0},
           {.output = 4, .bias = 6},
           {.output = 4, .addend = 2},
           {.output = 4, .sums = 2},
           {.output = 4, .sums = 5, .summed = 1},
           {.output = 4, .sums = 5, .summed = 2},
           {.output = 4, .bias = 2, .sums = 5},
       }) {
    all.gpu.plans[0].routines[1].matmul = call;
    EXPECT_THAT(errorOf(deserialize(serialize(all))),
                HasSubstr("inconsistent in step 0"));
  }
}

TEST(GpuAutotuner, ChecksEveryCandidateAgainstTheFirst) {
  Problem problem{DType::F32, DType::F32, {.output = 4}};
  Executable all = problem.executable();
  EXPECT_THAT(errorOf(problem.run(all, gpus(MatmulChoice::Auto))),
              HasSubstr("Weft's matmul and cuBLASLt's disagree"));
  std::vector<LaunchSequence> &routines = all.gpu.plans[0].routines;
  routines.push_back(routines[1]);
  problem.expectRight(all, gpus(MatmulChoice::CublasLt));
  routines.push_back({.kind = CublasLt, .matmul = {.output = 4, .bias = 2}});
  EXPECT_THAT(errorOf(problem.run(all, gpus(MatmulChoice::CublasLt))),
              HasSubstr("two of cuBLASLt's algorithms disagree"));
}

TEST(GpuAutotuner, KeepsTheFastestAlgorithmForEachShape) {
  Context context = gpus(MatmulChoice::CublasLt);
  // Returns how many matmuls ran by each of the library's algorithms.
  auto run = [&](int64_t depth) {
    Problem problem{DType::F32, DType::F32, {.output = 4}, depth};
    Executable all = problem.executable();
    simulation().libraryMatmuls = simulation().splitMatmuls = 0;
    problem.expectRight(all, context);
    return std::pair(simulation().libraryMatmuls - simulation().splitMatmuls,
                     simulation().splitMatmuls);
  };
  simulation().fault = "slow-first-algorithm";
  EXPECT_GT(run(512).first, 0);
  EXPECT_THAT(run(512), ::testing::Pair(0, 1));
  EXPECT_GT(run(520).first, 0);
  simulation().fault = "";
}

} // namespace
} // namespace weft::test
