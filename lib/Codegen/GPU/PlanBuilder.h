// Collects the kernels and routines of one kind of step.

#ifndef WEFT_CODEGEN_GPU_PLANBUILDER_H
#define WEFT_CODEGEN_GPU_PLANBUILDER_H

#include "weft/Dialect/Program.h"
#include "weft/Executable/Executable.h"

#include <numeric>

namespace weft::ir::gpu {

/// Makes a kernel's PTX. It may run on any thread.
using PtxJob = std::function<absl::StatusOr<std::string>()>;

struct KernelDraft {
  /// Without its PTX.
  GpuKernel kernel;
  PtxJob job;
};

class PlanBuilder {
public:
  /// `values` are the step's operands followed by its results.
  PlanBuilder(const Step &step, ValueRange values, bool allowsAtomics,
              std::vector<KernelDraft> &drafts);

  /// The largest power of two, up to 16, that the buffer's address is a
  /// multiple of in every round of its loops.
  static int64_t alignmentOf(const BufferRef &buffer);
  int64_t alignmentOf(int buffer) const { return alignments[buffer]; }
  /// The positions of all buffers but the scratch.
  std::vector<int> buffers() const {
    std::vector<int> all(alignments.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  /// Gives the step one more result, and returns its position.
  int addScratch(const TensorType &type);

  /// The kernel writes the buffers from the `firstWritten`-th on.
  GpuLaunch addKernel(KernelDraft draft, std::vector<int> buffers,
                      size_t firstWritten);

  const bool allowsAtomics;
  GpuPlan plan;
  /// Why a generated kernel is slow, if it is.
  std::string obstacle;
  int64_t scratchBytes = 0;

private:
  std::vector<int64_t> alignments, sizes;
  std::vector<KernelDraft> &drafts;
};

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_GPU_PLANBUILDER_H
