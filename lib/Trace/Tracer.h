// Records the ops of one jitted call into a module.

#ifndef WEFT_TRACE_TRACER_H
#define WEFT_TRACE_TRACER_H

#include "TensorState.h"
#include "weft/Dialect/Builder.h"
#include "weft/Dialect/Program.h"
#include "weft/Trace/CustomOp.h"
#include "weft/Trace/JitOptions.h"

#include <set>

namespace weft::detail {

using ir::Builder;
using ir::Expr;

/// A module and the context that it lives in.
struct OwnedModule {
  std::unique_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<ir::ModuleOp> module;
};

/// The thread's current tracer for as long as it lives.
class Tracer {
public:
  Tracer(Mesh mesh, const JitOptions &options, Site site);
  ~Tracer();
  Tracer(const Tracer &) = delete;
  Tracer &operator=(const Tracer &) = delete;

  static Tracer *current();

  ir::ModuleOp module() const { return *owned.module; }
  mlir::Location locate(const SourceLocation &place);
  /// The builder, set to make ops for `site`.
  Builder &builderAt(Site site);

  /// A new argument of the function, of the type and names of `model`.
  Tensor addArgument(const Tensor &model, Site site);
  /// Null, with the error reported, if `tensor` cannot be used here.
  Expr use(const Tensor &tensor, Site site);
  Tensor wrap(mlir::Value value, Site site,
              std::vector<std::string> names = {}) const;
  /// Takes an error or a warning.
  void report(Diagnostic diagnostic);

  /// Whether the mesh lacks the axis, and the options let it have size 1.
  bool ignores(const std::string &axis) const {
    return absentAxes == AbsentAxes::HaveSizeOne && !mesh.find(axis);
  }
  /// `spec`, less the axes that it ignores.
  PartitionSpec present(const PartitionSpec &spec) const {
    return absentAxes == AbsentAxes::HaveSizeOne ? presentIn(mesh, spec) : spec;
  }

  /// While it lives, the values of the builder's block can be used.
  class Scope {
  public:
    explicit Scope(Tracer &tracer) : tracer(tracer) {
      tracer.openBlocks.push_back(tracer.builder.getBlock());
    }
    ~Scope() { tracer.openBlocks.pop_back(); }
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

  private:
    Tracer &tracer;
  };
  /// How many regions are open.
  size_t depth() const { return openBlocks.size() - 1; }
  /// Takes a block whose op failed. Tensors may still point into it.
  void keepAbandoned(std::unique_ptr<mlir::Block> block);

  /// Ends the function. The tracer can make no more ops after it.
  OwnedModule finish(const std::string &name, mlir::ValueRange results);

  const Mesh mesh;
  const std::string stageAxis;
  const AxisNames batchAxes, sequenceAxes;
  const std::vector<LogicalRule> rules;
  const AbsentAxes absentAxes;
  const bool autoShard;
  /// The logical axes that any tensor has had.
  std::set<std::string> logicalAxes;
  /// Device tensors that the code used without being passed them. They are the
  /// function's last arguments.
  std::vector<Tensor> captured;
  std::vector<Diagnostic> errors, warnings;
  /// The axes of the shardMaps around the code that is being traced.
  std::vector<std::string> deviceAxes;
  bool wantsTaps = false;
  /// How often each tap's name has been used.
  std::map<std::string, int> tapNames;
  /// The users' ops with a host function, by name.
  std::map<std::string, std::shared_ptr<const OpDefinition>> hostOps;
  /// The arguments that an imported function has taken a gradient by.
  std::set<size_t> parameters;
  /// The users' ops whose `backward` is being traced.
  std::set<const OpDefinition *> opsInBackward;

private:
  Tracer *outer;
  uint64_t id;
  OwnedModule owned;
  ir::FuncOp function;
  Builder builder;
  llvm::SmallVector<mlir::Block *> openBlocks;
  llvm::DenseMap<const TensorState *, std::pair<Tensor, mlir::Value>> imported;
};

using OpBody =
    llvm::function_ref<absl::StatusOr<Expr>(Builder &, llvm::ArrayRef<Expr>)>;

/// Traces the op called `name`. `body` runs only if every input is usable, and
/// an error that it returns is reported at `site`.
Tensor traceOp(const char *name, llvm::ArrayRef<Tensor> inputs, Site site,
               OpBody body);

/// `dim`, counted from the end if it is negative, among `rank` dimensions.
absl::StatusOr<int64_t> normalizeDim(int64_t dim, int64_t rank);
absl::StatusOr<ir::Dims> normalizeDims(llvm::ArrayRef<int64_t> dims,
                                       int64_t rank);

/// The dtype in which `a` and `b` meet.
absl::StatusOr<DType> promoteTypes(DType a, DType b);
/// Marks the cast as one that the user did not write.
Expr promoteTo(Builder &b, Expr value, DType dtype);
/// All of `values` in their common dtype.
absl::StatusOr<llvm::SmallVector<Expr>> promoteAll(Builder &b,
                                                   llvm::ArrayRef<Expr> values);

/// These two follow NumPy's rules.
absl::StatusOr<Shape> broadcastShapes(llvm::ArrayRef<Expr> values);
absl::StatusOr<Expr> broadcastValue(Expr value, const Shape &shape);

} // namespace weft::detail

#endif // WEFT_TRACE_TRACER_H
