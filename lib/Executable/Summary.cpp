#include "weft/Executable/Summary.h"

#include "weft/Support/Overloaded.h"

#include "absl/strings/str_cat.h"

#include <array>

namespace weft {

static int64_t bytesSent(const CollectiveStep &step) {
  int64_t bytes = step.operand.bytes(), devices = sizeOf(step.axes);
  switch (step.kind) {
  case CollectiveStep::Kind::AllGather:
    return bytes * (devices - 1);
  case CollectiveStep::Kind::ReduceScatter:
  case CollectiveStep::Kind::AllToAll:
    return bytes - bytes / devices;
  case CollectiveStep::Kind::AllReduce:
    return 2 * (bytes - bytes / devices);
  case CollectiveStep::Kind::Permute:
    break;
  }
  return bytes;
}

Summary summarize(const Executable &executable) {
  Summary summary;
  summary.arenaBytes = executable.arenaBytes;
  summary.peakBytes = executable.arenaBytes + std::ssize(executable.constants);
  for (const auto *ports : {&executable.inputs, &executable.outputs})
    for (const Port &port : *ports)
      summary.peakBytes += port.localBytes();
  for (Alias alias : executable.aliases)
    summary.peakBytes -= executable.outputs[alias.output].localBytes();
  for (const Step &step : executable.steps)
    if (const auto *collective = std::get_if<CollectiveStep>(&step.work))
      summary.bytesSent += bytesSent(*collective);
  return summary;
}

std::string describe(const Executable &executable, const Step &step) {
  static constexpr std::array Collectives = {
      "all-gather", "reduce-scatter", "all-reduce", "all-to-all", "permute"};
  return std::visit(
      Overloaded{
          [&](const KernelStep &work) {
            return "kernel " + executable.code.kernels[work.kernel].name;
          },
          [](const CopyStep &) { return std::string("copy"); },
          [](const AxisIndexStep &) { return std::string("axis-index"); },
          [](const MatmulStep &work) {
            return absl::StrCat(
                "matmul ", toString(work.operandType),
                work.batch.empty() ? "" : toString(Shape(work.batch)),
                " m=", work.m, " n=", work.n, " k=", work.k, " ",
                work.lhs.column == 1 ? "N" : "T",
                work.rhs.column == 1 ? "N" : "T");
          },
          [](const AttentionStep &work) {
            return absl::StrCat(
                work.gradient ? "attention-grad " : "attention ",
                toString(TensorType{
                    work.dtype,
                    {work.batch, work.queries, work.heads, work.headSize}}));
          },
          [&](const CollectiveStep &work) {
            return absl::StrCat(Collectives[int(work.kind)], " ",
                                toString(work.operand), " over ",
                                toString(describe(work.axes, executable.mesh)));
          }},
      step.work);
}

} // namespace weft
