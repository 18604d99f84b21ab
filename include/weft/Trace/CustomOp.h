// Users' own ops, with their own kernels. docs/custom-ops.md has an example.

#ifndef WEFT_TRACE_CUSTOMOP_H
#define WEFT_TRACE_CUSTOMOP_H

#include "weft/Executable/HostFunction.h"
#include "weft/Trace/Tensor.h"

namespace weft {

struct CudaKernel {
  /// CUDA C++ that defines `extern "C" __global__ void NAME(...)`, with a
  /// pointer for each input and then each output. It is compiled for each
  /// device's shapes, and can use the element types `In0`... and `Out0`..., the
  /// constant `Threads`, and for each name `d` in the rule `size::d` and
  /// `whole::d`, its sizes on the device and before any split.
  std::string source;
  /// The number of blocks, as a product of the rule's names and numbers. In
  /// "rows d/256", each row has a block for each 256 elements of `d`, rounded
  /// up.
  std::string blocks;
  int threads = 256;
  /// Dynamic shared memory for each block.
  int sharedBytes = 0;
  /// The outputs start as zeros, and the kernel adds to them in any order. The
  /// reference then runs wherever the order matters: in a deterministic
  /// context, and where several devices do the same work.
  bool usesAtomics = false;
};

struct OpDefinition {
  using Tensors = std::vector<Tensor>;

  /// For messages, reports and the CUDA kernel, so it must suit a C function.
  std::string name;
  /// A name for each dimension of the inputs and outputs: "b s d, d -> b s d".
  /// "..." stands for any leading dimensions, which kernels see as `rows`, and
  /// "_" for a dimension that is never split. Weft finds from the reference
  /// which names it may split.
  std::string rule;
  /// The op in plain ops, which may use only its arguments and constants. It is
  /// the op's meaning, and runs on a target that has no kernel.
  std::function<Tensors(const Tensors &inputs)> reference;
  /// Returns a gradient for each input, or an empty tensor for zeros. By
  /// default the reference is differentiated.
  std::function<Tensors(const Tensors &inputs, const Tensors &outputs,
                        const Tensors &cotangents)>
      backward;
  CudaKernel cuda;
  HostFunction cpu;
  /// How far a kernel may be from the reference, as a part of an output's
  /// largest element. The default suits the op's narrowest dtype.
  std::optional<double> tolerance;
  /// Whether loading a program compares the kernel with the reference. Turn it
  /// off if the kernel cannot take made-up inputs.
  bool checksKernels = true;
};

/// A handle: copies are the same op.
class CustomOp {
public:
  /// Returns a tensor for each output of the rule, even after an error.
  std::vector<Tensor> operator()(const std::vector<Tensor> &inputs,
                                 Site site = {}) const;

  const OpDefinition &definition() const { return *shared; }

private:
  friend CustomOp defineOp(OpDefinition, Site);
  CustomOp(OpDefinition definition, Site site)
      : shared(std::make_shared<const OpDefinition>(std::move(definition))),
        definedAt(site) {}

  std::shared_ptr<const OpDefinition> shared;
  Site definedAt;
};

/// A mistake in the definition is reported when the op is first traced.
CustomOp defineOp(OpDefinition definition, Site site = {});

} // namespace weft

#endif // WEFT_TRACE_CUSTOMOP_H
