// Writes an epilogue as CUDA C++.

#ifndef WEFT_CODEGEN_GPU_EPILOGUECODE_H
#define WEFT_CODEGEN_GPU_EPILOGUECODE_H

#include "weft/Transforms/Epilogue.h"

namespace weft::ir::gpu {

/// The body of `finish`, as Kernels/Matmul.cuh describes it. The fusion's other
/// operands and then its results are the kernel's buffers from `first` on.
std::string epilogueCode(Epilogue epilogue, int first);

} // namespace weft::ir::gpu

#endif // WEFT_CODEGEN_GPU_EPILOGUECODE_H
