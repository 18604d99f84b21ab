// Predicts how long an executable's steps would take on a topology.
//
// Hardware/CostModel.h prices each step. Collectives run one at a time beside
// the other steps, which wait for them only where they share a buffer. The
// stages of a pipeline wait for each other at every message.

#ifndef WEFT_PLANNING_PREDICTION_H
#define WEFT_PLANNING_PREDICTION_H

#include "weft/Executable/Playback.h"
#include "weft/Hardware/DeviceAssignment.h"

namespace weft {

struct Prediction {
  Topology topology;
  DeviceAssignment wiring;
  /// The time of one run: in all, and the busiest stage's without any waits.
  double seconds = 0, computeSeconds = 0;
  /// The time of that stage's collectives, whether or not they are waited for.
  double collectiveSeconds = 0;
  /// The operations of matmuls and attention on the mean device, those done
  /// again included.
  double flops = 0;
  /// What each step takes each time that it runs.
  std::vector<double> stepSeconds;
  /// When each task runs.
  std::vector<Event> schedule;
  /// On GPUs: the mesh's axes in an order that is predicted to be faster by a
  /// twentieth or more, if there is one; and the time of a run then.
  std::optional<Mesh> fasterMesh;
  double fasterSeconds = 0;

  /// The part of the chip's 16-bit peak that is reached.
  double utilization() const {
    return seconds > 0 ? flops / seconds / topology.chip.flops : 0;
  }
};

/// What one run of a step computes, reads and writes.
Work workOf(const Executable &executable, const Step &step);

/// The executable's mesh must have as many devices as the topology.
Prediction predict(const Executable &executable, const Topology &topology);

} // namespace weft

#endif // WEFT_PLANNING_PREDICTION_H
