#include "PlanBuilder.h"

namespace weft::ir::gpu {

int64_t PlanBuilder::alignmentOf(const BufferRef &buffer) {
  return std::reduce(buffer.strides.begin(), buffer.strides.end(), int64_t(16),
                     std::gcd<int64_t, int64_t>);
}

PlanBuilder::PlanBuilder(const Step &step, ValueRange values,
                         bool allowsAtomics, KernelDrafts &drafts)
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
  alignments.push_back(alignmentOf(BufferRef()));
  sizes.push_back(scratchBytes.emplace_back(type.bytes()));
  return int(sizes.size()) - 1;
}

GpuLaunch PlanBuilder::addKernel(KernelDraft draft, std::vector<int> buffers,
                                 size_t firstWritten,
                                 const OtherAccesses &others) {
  std::string &header = draft.kernel.ptx = "// buffers:";
  for (auto [i, buffer] : llvm::enumerate(buffers))
    absl::StrAppend(
        &header,
        llvm::is_contained(others.untouched, buffer)                  ? " n"
        : llvm::is_contained(others.updated, buffer)                  ? " u"
        : i < firstWritten || llvm::is_contained(others.read, buffer) ? " r"
                                                                      : " w",
        sizes[buffer]);
  header += '\n';
  drafts.all.push_back(std::move(draft));
  return {int(drafts.all.size()) - 1, std::move(buffers)};
}

} // namespace weft::ir::gpu
