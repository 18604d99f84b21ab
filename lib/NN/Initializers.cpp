#include "weft/NN/Initializers.h"

#include "weft/Trace/Creation.h"
#include "weft/Trace/Random.h"

#include <cmath>

namespace weft::nn {

Initializer constant(double value) {
  return [=](const Tensor &, const Shape &shape, Fan) {
    return full(shape, value);
  };
}

Initializer normal(double deviation) {
  return [=](const Tensor &key, const Shape &shape, Fan) {
    return randomNormal(key, shape) * deviation;
  };
}

Initializer uniform(double limit) {
  return [=](const Tensor &key, const Shape &shape, Fan) {
    return randomUniform(key, shape) * (2 * limit) - limit;
  };
}

static Initializer normalOverFanIn(double gain) {
  return [=](const Tensor &key, const Shape &shape, Fan fan) {
    return normal(std::sqrt(gain / double(fan.in)))(key, shape, fan);
  };
}

Initializer lecunNormal() { return normalOverFanIn(1); }
Initializer heNormal() { return normalOverFanIn(2); }

Initializer glorotUniform() {
  return [](const Tensor &key, const Shape &shape, Fan fan) {
    return uniform(std::sqrt(6 / double(fan.in + fan.out)))(key, shape, fan);
  };
}

Tensor parameter(const Tensor &key, const Shape &shape,
                 std::vector<std::string> names, const Initializer &initializer,
                 DType dtype, Site site) {
  AttributeTo caller(site);
  if (Tensor checked = Tensor::abstract({dtype, shape}); !checked.ok())
    return checked;
  if (!initializer)
    return Tensor::invalid("parameter: expected an initializer");
  return initializer(key, shape, {shape.with(-1, 1).elements(), shape[-1]})
      .astype(dtype)
      .named(std::move(names));
}

} // namespace weft::nn
