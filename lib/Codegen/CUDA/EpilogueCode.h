// Writes an epilogue as CUDA C++.

#ifndef WEFT_CODEGEN_CUDA_EPILOGUECODE_H
#define WEFT_CODEGEN_CUDA_EPILOGUECODE_H

#include "PlanBuilder.h"
#include "weft/Transforms/Epilogue.h"

namespace weft::ir::gpu {

/// The body of `finish`, as Kernels/Finish.cuh describes it, for `run` columns.
/// The step's buffers after lhs and rhs are the kernel's from `first` on.
std::string epilogueCode(const Epilogue &epilogue, const PlanBuilder &builder,
                         int first, int64_t run);

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_CUDA_EPILOGUECODE_H
