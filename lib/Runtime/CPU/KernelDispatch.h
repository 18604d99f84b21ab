// Chooses the code for matmuls and attention that suits the CPU.

#ifndef WEFT_RUNTIME_CPU_KERNELDISPATCH_H
#define WEFT_RUNTIME_CPU_KERNELDISPATCH_H

#include "Matmul.h"
#include "weft/Runtime/CPU/CpuBackend.h"

namespace weft::cpu {

class KernelDispatch {
public:
  explicit KernelDispatch(const CpuOptions &options);

  absl::StatusOr<Routine> prepare(const Matmul &matmul) const;
  Routine prepare(const AttentionStep &step) const {
    return attention(step, hasPairs);
  }

  bool multipliesBf16() const { return hasPairs; }
  void (*round)(const float *from, BFloat16 *to, int64_t count);

private:
  CpuOptions::Matmul choice;
  /// Whether the CPU has bf16 dot products.
  bool hasPairs = false;
  Routine (*product)(const Matmul &, bool hasPairs);
  Routine (*attention)(const AttentionStep &, bool hasPairs);
};

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_KERNELDISPATCH_H
