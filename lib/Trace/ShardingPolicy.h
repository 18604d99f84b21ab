// Applies a jit's sharding options to its arguments and results.

#ifndef WEFT_TRACE_SHARDINGPOLICY_H
#define WEFT_TRACE_SHARDINGPOLICY_H

#include "Tracer.h"
#include "weft/Trace/Jit.h"

#include <set>

namespace weft::detail {

/// Errors go to the tracer. Each `apply` returns whether it applied to the
/// leaf.
class ShardingPolicy {
public:
  ShardingPolicy(const JitOptions &options, Tracer &tracer, Site definition)
      : options(options), tracer(tracer), definition(definition) {}

  bool applyPathRules(const Leaf &leaf, mlir::NamedAttrList &attributes);
  bool applyImported(const Leaf &leaf, const std::optional<PartitionSpec> &spec,
                     mlir::NamedAttrList &attributes);
  bool applyBatch(const Leaf &leaf, mlir::NamedAttrList &attributes);
  bool applyLogicalRules(const Leaf &leaf, mlir::NamedAttrList &attributes);

  /// Adds the optimizer state's axes to whatever the leaf has so far.
  void applyStateSplit(const Leaf &leaf, mlir::NamedAttrList &attributes);
  /// For an argument that keeps its sharding.
  void keep(const Leaf &leaf, const Sharding &own,
            mlir::NamedAttrList &attributes);

  /// Call it after the last leaf.
  void reportUnusedRules(bool hasGradient);

private:
  struct Origin {
    std::string rule;
    Site site;
  };
  /// There is an origin for each dimension of `spec`.
  void annotate(const Leaf &leaf, const PartitionSpec &spec,
                const std::vector<Origin> &origins,
                mlir::NamedAttrList &attributes);

  const JitOptions &options;
  Tracer &tracer;
  Site definition;
  std::vector<std::string> paths;
  std::set<const void *> used;
};

} // namespace weft::detail

#endif // WEFT_TRACE_SHARDINGPOLICY_H
