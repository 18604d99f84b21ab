// A function that JAX has lowered, as part of a trace or as a whole step.

#ifndef WEFT_TRACE_IMPORTED_H
#define WEFT_TRACE_IMPORTED_H

#include "weft/Trace/Jit.h"

namespace weft {

/// It takes and returns the leaves of JAX's trees, in order. A random key is
/// its data, and a complex number is a last dimension of two floats.
class ImportedFunction {
public:
  struct Leaf {
    /// As in "state.0.blocks.1.kernel". Without debug_info, the arguments are
    /// arg0, arg1 and so on.
    std::string path;
    TensorType type;
    /// Of the options, only `shardings` comes before it.
    std::optional<PartitionSpec> sharding;
    bool isDonated = false;
  };

  /// Reads the text of `jax.jit(f, keep_unused=True).lower(...)`. The axes that
  /// it names become those of `mesh`, if that has any. `fileName` is for error
  /// messages.
  static absl::StatusOr<ImportedFunction> parse(std::string_view text,
                                                const std::string &fileName,
                                                const Mesh &mesh = {});

  /// Inside jit: copies its ops into the trace. JAX's `debug.print`s become
  /// taps.
  std::vector<Tensor> operator()(const std::vector<Tensor> &inputs,
                                 Site site = {}) const;

  /// `jit` heeds their paths, shardings and donation, which you may change.
  std::vector<Leaf> arguments, results;
  Mesh mesh;
  /// Lowering drops JAX's `stop_gradient` and custom derivatives. So a gradient
  /// through the function draws a warning, unless this says that it had none.
  bool hasPlainDerivative = false;

private:
  /// In the weft dialect.
  std::shared_ptr<const std::string> text;
};

/// As Jitted, for leaves that are known only at run time.
class JittedImport {
public:
  /// The options' `names` are not used, and by default their mesh is the
  /// function's.
  explicit JittedImport(ImportedFunction function, JitOptions options = {},
                        Site site = {});

  /// The function's donated arguments are given up, unless the call is refused.
  /// Those that were on the host stay on the devices, for later calls.
  absl::StatusOr<std::vector<Tensor>> operator()(absl::Span<Tensor> arguments,
                                                 Site site = {}) const;

  // Without arguments, these take abstract ones.
  absl::StatusOr<Compiled> compile(std::vector<Tensor> arguments = {},
                                   Site site = {}) const;
  absl::StatusOr<Plan> plan(const Topology &topology,
                            std::vector<Tensor> arguments = {},
                            Site site = {}) const;
  absl::StatusOr<std::string> emitIR(std::vector<Tensor> arguments = {},
                                     Site site = {}) const;

  int64_t compileCount() const { return cache->compileCount(); }

private:
  absl::StatusOr<detail::Call> describe(absl::Span<Tensor> arguments,
                                        Site site) const;
  absl::Span<Tensor> orAbstract(std::vector<Tensor> &arguments) const;

  std::shared_ptr<const ImportedFunction> function;
  std::shared_ptr<detail::JitCache> cache;
};

inline JittedImport jit(ImportedFunction function, JitOptions options = {},
                        Site site = {}) {
  return JittedImport(std::move(function), std::move(options), site);
}

} // namespace weft

#endif // WEFT_TRACE_IMPORTED_H
