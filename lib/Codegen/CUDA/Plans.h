// How each kind of step runs on a GPU.

#ifndef WEFT_CODEGEN_CUDA_PLANS_H
#define WEFT_CODEGEN_CUDA_PLANS_H

#include "PlanBuilder.h"
#include "weft/Transforms/Epilogue.h"

namespace weft::ir::gpu {

/// Adds the fusion's kernel, for the step's `buffers` at these positions.
GpuLaunch launchFusion(PlanBuilder &builder, FusionOp fusion,
                       std::vector<int> buffers);

void planFusion(PlanBuilder &builder, FusionOp fusion);
void planGroup(PlanBuilder &builder, FusionGroupOp group);

/// The step's buffers are the weft.matmul's operands and results.
void planMatmul(PlanBuilder &builder, const MatmulStep &step,
                const Epilogue &epilogue);
LaunchSequence planLibraryMatmul(PlanBuilder &builder,
                                 const Epilogue &epilogue);
void planAttention(PlanBuilder &builder, const AttentionStep &step);

/// Fails, with an error, if GPUs have no kernel of the call's name.
LogicalResult planCall(PlanBuilder &builder, CallOp op, const CallStep &call);

/// Each file in Calls/ plans the launches of one library op.
#define WEFT_ENTRY(Stem, name)                                                 \
  void plan##Stem(PlanBuilder &builder, const CallStep &call);
#include "Entries.inc"
#undef WEFT_ENTRY

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_CUDA_PLANS_H
