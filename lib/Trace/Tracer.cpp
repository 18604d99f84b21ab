#include "Tracer.h"

#include "weft/Compiler/Driver.h"

#include <atomic>

namespace weft::detail {

using namespace ir;

static thread_local Tracer *currentTracer = nullptr;
static std::atomic<uint64_t> traceCount = 0;

Tracer::Tracer(Mesh mesh, const JitOptions &options, Site site)
    : mesh(std::move(mesh)), stageAxis(options.pipeline.axis),
      batchAxes(options.batch.axes), sequenceAxes(options.batch.sequenceAxes),
      rules(options.rules), absentAxes(options.absentAxes),
      autoShard(options.autoShard), outer(std::exchange(currentTracer, this)),
      id(++traceCount), owned{createContext()},
      builder(mlir::UnknownLoc::get(owned.context.get()), owned.context.get()) {
  owned.module = ModuleOp::create(builderAt(site).getLoc());
  if (!this->mesh.axes().empty())
    (*owned.module)->setAttr(attr::Mesh, builder.getAttr<MeshAttr>(this->mesh));
  builder.setInsertionPointToStart(owned.module->getBody());
  function = FuncOp::create(builder, "main", builder.getFunctionType({}, {}));
  builder.setInsertionPointToStart(
      openBlocks.emplace_back(function.addEntryBlock()));
}

Tracer::~Tracer() { currentTracer = outer; }

Tracer *Tracer::current() { return currentTracer; }

Location Tracer::locate(const SourceLocation &place) {
  return mlir::FileLineColLoc::get(builder.getContext(), place.file, place.line,
                                   place.column);
}

Builder &Tracer::builderAt(Site site) {
  Location location = locate(site.resolve());
  if (!NameScope::current().empty())
    location = mlir::NameLoc::get(builder.getStringAttr(NameScope::current()),
                                  location);
  builder.setLoc(location);
  return builder;
}

Tensor Tracer::addArgument(const Tensor &model, Site site) {
  logicalAxes.insert(model.logicalAxes().begin(), model.logicalAxes().end());
  Type type = toMLIR(builder.getContext(), model.type());
  return wrap(function.front().addArgument(type, locate(site.resolve())), site,
              model.logicalAxes());
}

Expr Tracer::use(const Tensor &tensor, Site site) {
  const auto *traced = contentOf<TensorState::Traced>(tensor);
  if (traced && traced->trace == id) {
    Value value = Value::getFromOpaquePointer(traced->value);
    if (llvm::is_contained(openBlocks, value.getParentBlock()))
      return builder(value);
    Diagnostic error =
        errorAt(site,
                "this tensor was made inside a branch, loop or transformed "
                "function that has ended",
                {"return it from that function, or look at it with tap"});
    error.notes.push_back({traced->origin, "it was made here"});
    report(error);
    return {};
  }
  if (std::optional error = whyNoData(tensor, site)) {
    if (traced)
      error->message = "this tensor belongs to another trace";
    report(*error);
    return {};
  }

  auto &[keptAlive, value] = imported[TensorState::of(tensor)];
  if (!value) {
    keptAlive = tensor;
    if (const auto *host = contentOf<TensorState::Host>(tensor)) {
      mlir::OpBuilder::InsertionGuard restore(builder);
      builder.setInsertionPointToStart(&function.front());
      value = builderAt(site).make<ConstantOp>(
          toAttribute(builder.getContext(), **host));
    } else {
      captured.push_back(tensor);
      value = use(addArgument(tensor, site), site);
    }
  }
  return builder(value);
}

Tensor Tracer::wrap(Value value, Site site,
                    std::vector<std::string> names) const {
  return TensorState{
      typeOf(value),
      TensorState::Traced{id, value.getAsOpaquePointer(), site.resolve()},
      std::move(names)}
      .wrap();
}

void Tracer::report(Diagnostic diagnostic) {
  std::vector<Diagnostic> &all =
      diagnostic.severity == Diagnostic::Severity::Error ? errors : warnings;
  // A line in a loop fails once for each layer.
  if (llvm::none_of(all, [&](const Diagnostic &seen) {
        return seen.location == diagnostic.location &&
               seen.message == diagnostic.message;
      }))
    all.push_back(std::move(diagnostic));
}

void Tracer::keepAbandoned(std::unique_ptr<mlir::Block> block) {
  RematOp::create(builder, mlir::TypeRange(), false, builder.getArrayAttr({}))
      .getRegion()
      .push_back(block.release());
}

OwnedModule Tracer::finish(const std::string &name, ValueRange results) {
  mlir::func::ReturnOp::create(builder, function.getLoc(), results);
  function.setName(name);
  function.setType(builder.getFunctionType(function.front().getArgumentTypes(),
                                           results.getTypes()));
  return std::move(owned);
}

Tensor poison(Diagnostic error) {
  if (Tracer *tracer = Tracer::current())
    tracer->report(error);
  return TensorState{{}, std::move(error)}.wrap();
}

Tensor traceOp(const char *name, ArrayRef<Tensor> inputs, Site site,
               OpBody body) {
  for (const Tensor &input : inputs)
    if (std::optional error = whyUnusable(input, site))
      return poison(*error);
  Tracer *tracer = Tracer::current();
  if (!tracer)
    return poison(
        errorAt(site, absl::StrCat(name, " was called outside jit"),
                {"ops run only in a function that is passed to weft::jit"}));

  SmallVector<Expr> values;
  for (const Tensor &input : inputs)
    if (!values.emplace_back(tracer->use(input, site)))
      return poison(tracer->errors.back());
  absl::StatusOr<Expr> result = body(tracer->builderAt(site), values);
  if (!result.ok())
    return poison(
        errorAt(site, absl::StrCat(name, ": ", result.status().message())));
  return tracer->wrap(*result, site);
}

absl::StatusOr<int64_t> normalizeDim(int64_t dim, int64_t rank) {
  if (dim < -rank || dim >= rank)
    return invalidArgument("dimension ", dim, " is out of range for rank ",
                           rank);
  return dim < 0 ? dim + rank : dim;
}

absl::StatusOr<Dims> normalizeDims(ArrayRef<int64_t> dims, int64_t rank) {
  Dims result;
  for (int64_t dim : dims) {
    WEFT_ASSIGN_OR_RETURN(result.emplace_back(), normalizeDim(dim, rank));
  }
  WEFT_RETURN_IF_ERROR(checkDims(result, rank));
  return result;
}

} // namespace weft::detail
