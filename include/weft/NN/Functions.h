// The parts of a network that have no parameters.

#ifndef WEFT_NN_FUNCTIONS_H
#define WEFT_NN_FUNCTIONS_H

#include "weft/Trace/Tensor.h"

namespace weft::nn {

Tensor relu(const Tensor &x, Site site = {});
Tensor silu(const Tensor &x, Site site = {});
/// x times the normal distribution's mass below x.
Tensor gelu(const Tensor &x, Site site = {});
/// The approximation that GPT-2 uses.
Tensor geluTanh(const Tensor &x, Site site = {});

/// log(1 + exp(x)) and log(sigmoid(x)), without overflow.
Tensor softplus(const Tensor &x, Site site = {});
Tensor logSigmoid(const Tensor &x, Site site = {});

/// Zeroes a fraction `rate` of the elements, and scales the rest to keep the
/// mean.
Tensor dropout(const Tensor &key, const Tensor &x, double rate, Site site = {});

/// -log softmax(logits)[label] for each label, in at least f32. The classes are
/// the last dimension, which is never gathered if it is sharded. A negative
/// label gives 0, and one past the last class gives NaN.
Tensor crossEntropy(const Tensor &logits, const Tensor &labels, Site site = {});

/// The square of each logSumExp. A little of it in the loss keeps the logits
/// from drifting.
Tensor zLoss(const Tensor &logits, Site site = {});

} // namespace weft::nn

#endif // WEFT_NN_FUNCTIONS_H
