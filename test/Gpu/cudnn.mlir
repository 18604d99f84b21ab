// What a user is told when cuDNN cannot be used.
// REQUIRES: cuda

// RUN: rm -rf %t && mkdir %t
// RUN: weft-compile %s --target=cuda -o %t/step.weft
// DEFINE: %{run} = weft-run %t/step.weft --outputs=%t/out.safetensors
// RUN: %{run} --attention=cudnn 2>&1 | count 0

// This machine has the driver alone.
// RUN: ln -s %{build}/test/gpu-sim/libcuda.so.1 %t
// RUN: ln -s %{build}/test/gpu-sim/libgpusim.so.1 %t/libcudnn.so.9
// DEFINE: %{bare} = env LD_LIBRARY_PATH=%t
// RUN: %{bare} %{run} 2>%t/errors | FileCheck %s --check-prefix=NOTE --implicit-check-not=note
// RUN: count 0 < %t/errors
// NOTE:      note: attention may be slower, since Weft cannot load cuDNN
// NOTE-NEXT: help: install cuDNN 9.16 or newer, or choose Weft's attention
// RUN: %{bare} %{run} --attention=weft 2>&1 | count 0
// RUN: %{bare} not %{run} --attention=cudnn 2>&1 | FileCheck %s --check-prefix=FORCED
// FORCED: error: cannot load cuDNN

// RUN: env GPUSIM_FAULT=old-cudnn %{run} | FileCheck %s --check-prefix=OLD
// OLD: note: {{.*}} cannot load cuDNN: its version is 9.10
// RUN: env GPUSIM_FAULT=no-algorithm %{run} --attention=cudnn 2>&1 | FileCheck %s --check-prefix=ENGINE
// ENGINE: cudnn.mlir:{{.*}} warning: cuDNN has no algorithm for this attention, so Weft's kernel runs
// RUN: not %{run} --attention=flash 2>&1 | FileCheck %s --check-prefix=FLAG
// FLAG: error: expected the attention auto, weft or cudnn, but found 'flash'

!t = tensor<1x2x1x8xbf16>
!r = tensor<1x2x1xf32>
func.func @main() -> !t {
  %x = weft.constant dense<1.0> : !t
  %0:2 = weft.attention %x, %x, %x scale 1.0 : (!t, !t, !t) -> (!t, !r)
  %1:2 = weft.attention %0#0, %x, %x scale 1.0 causal : (!t, !t, !t) -> (!t, !r)
  return %1#0 : !t
}
