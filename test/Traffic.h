// Counts an executable's collectives and calls.

#ifndef WEFT_TEST_TRAFFIC_H
#define WEFT_TEST_TRAFFIC_H

#include "weft/Executable/Executable.h"

#include <algorithm>

namespace weft::test {

/// The steps of `kind` whose operand has at least `elements`.
inline int countOf(const Executable &executable, CollectiveStep::Kind kind,
                   int64_t elements = 0) {
  return int(std::ranges::count_if(executable.steps, [&](const Step &step) {
    const auto *work = std::get_if<CollectiveStep>(&step.work);
    return work && work->kind == kind &&
           work->operand.shape.elements() >= elements;
  }));
}

/// The first operand of each step that calls the kernel `name`.
inline std::vector<TensorType> callsOf(const Executable &executable,
                                       const std::string &name) {
  std::vector<TensorType> firsts;
  for (const Step &step : executable.steps)
    if (const auto *call = std::get_if<CallStep>(&step.work);
        call && call->name == name)
      firsts.push_back(call->operands[0]);
  return firsts;
}

} // namespace weft::test

#endif // WEFT_TEST_TRAFFIC_H
