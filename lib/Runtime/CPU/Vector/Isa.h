// This folder is compiled once for each width of vector, WEFT_VECTOR_BYTES.
//
// A compiler flag would also reach the inline functions of other headers, and
// the linker might keep that copy. So only what stands between WEFT_BEGIN_ISA
// and WEFT_END_ISA gets the wider instructions, in a namespace of its own.

#ifndef WEFT_RUNTIME_CPU_VECTOR_ISA_H
#define WEFT_RUNTIME_CPU_VECTOR_ISA_H

#if WEFT_VECTOR_BYTES == 64
#define WEFT_ISA avx512
// Only intrinsics use the last, and only if the CPU has it.
#define WEFT_FEATURES                                                          \
  "avx2,fma,bmi2,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16"
#include <immintrin.h>
#elif WEFT_VECTOR_BYTES == 32
#define WEFT_ISA avx2
#define WEFT_FEATURES "avx2,fma,bmi2"
#else
#define WEFT_ISA baseline
#endif

#define WEFT_PRAGMA_TEXT(...) _Pragma(#__VA_ARGS__)
#define WEFT_PRAGMA(...) WEFT_PRAGMA_TEXT(__VA_ARGS__)

#ifndef WEFT_FEATURES
#define WEFT_PUSH_TARGET
#define WEFT_POP_TARGET
#elif defined(__clang__)
#define WEFT_PUSH_TARGET                                                       \
  WEFT_PRAGMA(clang attribute push(__attribute__((target(WEFT_FEATURES))),     \
                                   apply_to = function))
#define WEFT_POP_TARGET WEFT_PRAGMA(clang attribute pop)
#else
#define WEFT_PUSH_TARGET                                                       \
  WEFT_PRAGMA(GCC push_options) WEFT_PRAGMA(GCC target(WEFT_FEATURES))
#define WEFT_POP_TARGET WEFT_PRAGMA(GCC pop_options)
#endif

#define WEFT_BEGIN_ISA WEFT_PUSH_TARGET namespace weft::cpu::WEFT_ISA {
#define WEFT_END_ISA                                                           \
  }                                                                            \
  WEFT_POP_TARGET

#endif // WEFT_RUNTIME_CPU_VECTOR_ISA_H
