// What users' kernels expect of the C library's headers, which NVRTC lacks.

#ifndef WEFT_CODEGEN_GPU_KERNELS_STANDARDNAMES_CUH
#define WEFT_CODEGEN_GPU_KERNELS_STANDARDNAMES_CUH

#include "Common.cuh"

using int8_t = i8;
using int16_t = i16;
using int32_t = i32;
using int64_t = i64;
using uint8_t = u8;
using uint16_t = u16;
using uint32_t = u32;
using uint64_t = u64;

#define INFINITY __builtin_bit_cast(f32, 0x7f800000U)
#define NAN __builtin_bit_cast(f32, 0x7fc00000U)
#define FLT_MAX __builtin_bit_cast(f32, 0x7f7fffffU)
#define FLT_MIN __builtin_bit_cast(f32, 0x00800000U)
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)

#endif // WEFT_CODEGEN_GPU_KERNELS_STANDARDNAMES_CUH
