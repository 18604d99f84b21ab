#include "PlanBuilder.h"

#include "weft/Support/Status.h"

namespace weft::ir::gpu {

int64_t PlanBuilder::alignmentOf(const BufferRef &buffer) {
  return std::reduce(buffer.strides.begin(), buffer.strides.end(), int64_t(16),
                     std::gcd<int64_t, int64_t>);
}

PlanBuilder::PlanBuilder(const Step &step, ValueRange values,
                         bool allowsAtomics, std::vector<KernelDraft> &drafts)
    : allowsAtomics(allowsAtomics), drafts(drafts) {
  for (const BufferRef &buffer :
       llvm::concat<const BufferRef>(step.operands, step.results)) {
    if (sizes.size() >= step.operands.size())
      plan.answers.push_back(int(sizes.size()));
    plan.dtypes.push_back(dtypeOf(values[sizes.size()]));
    alignments.push_back(alignmentOf(buffer));
    sizes.push_back(buffer.bytes);
  }
  plan.alignment = int(*llvm::min_element(alignments));
}

int PlanBuilder::addScratch(const TensorType &type) {
  plan.dtypes.push_back(type.dtype);
  sizes.push_back(scratchBytes = type.bytes());
  return int(sizes.size()) - 1;
}

GpuLaunch PlanBuilder::addKernel(KernelDraft draft, std::vector<int> buffers,
                                 size_t firstWritten) {
  std::string header = "// buffers:";
  for (auto [i, buffer] : llvm::enumerate(buffers))
    absl::StrAppend(&header, i < firstWritten ? " r" : " w", sizes[buffer]);
  draft.job = [header,
               job = std::move(draft.job)]() -> absl::StatusOr<std::string> {
    WEFT_ASSIGN_OR_RETURN(std::string ptx, job());
    return header + "\n" + ptx;
  };
  drafts.push_back(std::move(draft));
  return {int(drafts.size()) - 1, std::move(buffers)};
}

} // namespace weft::ir::gpu
