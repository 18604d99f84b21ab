#include "weft/NN/Functions.h"

#include "weft/Trace/Creation.h"
#include "weft/Trace/Grad.h"
#include "weft/Trace/Random.h"
#include "weft/Trace/Reductions.h"

#include <cmath>
#include <numbers>

namespace weft::nn {

/// x * gate(x), rounded once.
static Tensor gated(const Tensor &x, Site site,
                    Tensor (*gate)(const Tensor &)) {
  AttributeTo caller(site);
  Tensor wide = x.astype(accumulatorOf(x.dtype())), y = wide * gate(wide);
  return isFloat(x.dtype()) ? y.astype(x.dtype()) : y;
}

Tensor relu(const Tensor &x, Site site) {
  AttributeTo caller(site);
  return where(x <= 0, 0, x);
}

Tensor silu(const Tensor &x, Site site) {
  return gated(x, site, [](const Tensor &v) { return sigmoid(v); });
}

Tensor gelu(const Tensor &x, Site site) {
  return gated(x, site, [](const Tensor &v) {
    return 0.5 * (1 + erf(v * std::sqrt(0.5)));
  });
}

Tensor geluTanh(const Tensor &x, Site site) {
  return gated(x, site, [](const Tensor &v) {
    double slope = std::sqrt(2 / std::numbers::pi);
    return 0.5 * (1 + tanh(v * (slope + slope * 0.044715 * square(v))));
  });
}

Tensor softplus(const Tensor &x, Site site) {
  AttributeTo caller(site);
  DType dtype = isFloat(x.dtype()) ? x.dtype() : DType::F32;
  // One condition serves both terms, so that the gradient at 0 is right.
  Tensor wide = x.astype(accumulatorOf(dtype)), isPositive = wide > 0;
  return (where(isPositive, wide, 0) +
          log1p(exp(where(isPositive, -wide, wide))))
      .astype(dtype);
}

Tensor logSigmoid(const Tensor &x, Site site) {
  AttributeTo caller(site);
  return -softplus(-x.astype(isFloat(x.dtype()) ? x.dtype() : DType::F32));
}

Tensor dropout(const Tensor &key, const Tensor &x, double rate, Site site) {
  AttributeTo caller(site);
  if (std::isnan(rate) || rate < 0 || rate >= 1)
    return Tensor::invalid(
        absl::StrCat("dropout: expected a rate in [0, 1), but found ", rate));
  if (rate == 0)
    return x;
  Tensor scaled = (x.astype(accumulatorOf(x.dtype())) * (1 / (1 - rate)));
  return where(randomBernoulli(key, x.shape(), rate), 0,
               isFloat(x.dtype()) ? scaled.astype(x.dtype()) : scaled);
}

Tensor crossEntropy(const Tensor &logits, const Tensor &labels, Site site) {
  AttributeTo caller(site);
  int64_t classes = logits.shape()[-1];
  Shape expected = labels.shape();
  expected.push_back(classes);
  if (!logits.ok() || !labels.ok())
    return logits + labels;
  if (logits.shape() != expected || !isInteger(labels.dtype()) ||
      !isFloat(logits.dtype()))
    return Tensor::invalid(absl::StrCat(
        "crossEntropy: expected float logits [..., classes] and integer labels "
        "[...], but found ",
        toString(logits.type()), " and ", toString(labels.type())));
  Tensor wide = logits.astype(accumulatorOf(logits.dtype()));
  Tensor label =
      labels.astype(byteWidth(labels.dtype()) > 4 ? DType::I64 : DType::I32);
  // A sum, unlike a gather, shares its pass over the logits with the softmax.
  Tensor shifted = wide - max(stopGradient(wide), -1, KeepDims::Yes);
  Tensor picked =
      sum(where(expandDims(label, -1) == arange(classes), shifted, 0), -1);
  Tensor loss =
      where(label < classes, log(sum(exp(shifted), -1)) - picked, std::nan(""));
  return where(label < 0, 0, loss);
}

Tensor zLoss(const Tensor &logits, Site site) {
  AttributeTo caller(site);
  Tensor wide = logits.astype(accumulatorOf(logits.dtype())),
         top = max(stopGradient(wide), -1, KeepDims::Yes);
  // Written as in crossEntropy, so that the two share their sum.
  return square(log(sum(exp(wide - top), -1)) + squeeze(top, -1));
}

} // namespace weft::nn
