#include "weft/Executable/Target.h"

#include "weft/Support/Status.h"

namespace weft {

std::string toString(Target target) {
  return target == Target::Cpu ? "cpu" : "cuda";
}

absl::StatusOr<Target> parseTarget(const std::string &name) {
  for (Target target : {Target::Cpu, Target::Cuda})
    if (name == toString(target))
      return target;
  return invalidArgument("expected the target cpu or cuda, but found '", name,
                         "'");
}

} // namespace weft
