// What all kernels on tensor cores share: asynchronous copies into shared
// memory, and the layout of the sums.
//
// A warp's 16x8 piece of a product is four sums in each lane:
//
//   sums[i] is row lane / 4 + 8 * (i / 2), column 2 * (lane % 4) + i % 2

#ifndef WEFT_CODEGEN_GPU_KERNELS_TENSORCORE_CUH
#define WEFT_CODEGEN_GPU_KERNELS_TENSORCORE_CUH

#include "Config.h"

inline u32 rowOfSum(int i) { return lane() / 4 + 8 * (i / 2); }
inline u32 columnOfSum(int i) { return 2 * (lane() % 4) + i % 2; }

inline u32 sharedAddress(u32 offset) {
  return u32(__cvta_generic_to_shared(sharedMemory)) + offset;
}

/// Starts to copy 16 bytes, or to write zeros without touching `from`.
inline void copyAsync(u32 offset, const void *from, bool isReal) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   sharedAddress(offset)),
               "l"(__cvta_generic_to_global(from)), "r"(isReal ? 16 : 0)
               : "memory");
}

inline void copyWordAsync(u32 offset, const void *from, bool isReal) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(
                   sharedAddress(offset)),
               "l"(__cvta_generic_to_global(from)), "r"(isReal ? 4 : 0)
               : "memory");
}

inline void commitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Until the whole block sees all but the last `Pending` commits.
template <int Pending>
void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  __syncthreads();
}

#endif // WEFT_CODEGEN_GPU_KERNELS_TENSORCORE_CUH
