// How a jitted function is laid out and run.

#ifndef WEFT_TRACE_JITOPTIONS_H
#define WEFT_TRACE_JITOPTIONS_H

#include "weft/Sharding/Rules.h"
#include "weft/Trace/Context.h"

namespace weft {

/// The arguments whose tensors have one example for each index of their first
/// dimension, and the mesh axes that share the examples out.
struct Batch {
  std::vector<std::string> arguments;
  AxisNames axes;
};

enum class Engine : uint8_t {
  Compiled,
  /// One device, no optimization, arithmetic in f64: slow, for checking.
  Reference
};

/// A tensor's sharding comes from the first of these that applies: `shardings`,
/// `batch`, `rules`, the way that it already lies on the mesh, and propagation.
struct JitOptions {
  /// The arguments' names, with which their paths start; by default arg0, arg1
  /// and so on. The paths of results start with "result".
  std::vector<std::string> names;
  /// If it has no axes: the mesh that the arguments are on, or one device.
  Mesh mesh;
  /// The first that matches a path wins. Each must match some path.
  std::vector<PathRule> shardings;
  std::vector<LogicalRule> rules;
  Batch batch;
  Uneven uneven = Uneven::Reject;
  /// Of the function in IR and reports.
  std::string name = "main";
  Context context;
  Engine engine = Engine::Compiled;
  /// Times each step, for Compiled::profile.
  bool profile = false;
};

} // namespace weft

#endif // WEFT_TRACE_JITOPTIONS_H
