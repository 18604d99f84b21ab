// A composite, and the call that lowering makes of it.

#include "Rules.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/Library.h"
#include "weft/Executable/Step.h"

namespace weft::ir {

static bool isLibraryName(StringRef name) { return name.starts_with("weft."); }

template <class Op>
static absl::Status checkCallee(Op op) {
  if (op.getInputs().empty() || op.getOutputs().empty())
    return invalidArgument("expected at least one input and one output");
  if (op.getOptions() &&
      !llvm::all_of(op.getOptionsAttr(), [](mlir::NamedAttribute option) {
        auto number = dyn_cast<mlir::IntegerAttr>(option.getValue());
        StringRef name = option.getName();
        name.consume_front(CallStep::WholePrefix);
        return number && number.getType().isSignlessInteger(64) &&
               isIdentifier(name);
      }))
    return invalidArgument("expected options that are named i64s");
  if (isLibraryName(op.getCallee()) ? bool(op.getCuda())
                                    : !isIdentifier(op.getCallee()))
    return invalidArgument("expected the name of a user's op to be one that a "
                           "C function can have");
  return absl::OkStatus();
}

/// The types of one example, under any vmaps.
static std::vector<TensorType> unmapped(ValueRange values,
                                        ArrayRef<NamedRule::Words> tensors) {
  std::vector<TensorType> types;
  for (auto [value, words] : llvm::zip(values, tensors))
    types.push_back({dtypeOf(value),
                     splice(shapeOf(value), 0,
                            llvm::count_if(words, NamedRule::isMapped), {})});
  return types;
}

static absl::Status checkLibraryOp(StringRef name,
                                   ArrayRef<TensorType> operands,
                                   ArrayRef<TensorType> results,
                                   mlir::DictionaryAttr options) {
  WEFT_ASSIGN_OR_RETURN(std::vector expected,
                        inferLibraryOp(name, operands, Options(options)));
  return ArrayRef(expected) == results
             ? absl::OkStatus()
             : invalidArgument("expected the results that '", name.str(),
                               "' gives, starting with ",
                               toString(expected[0]));
}

static absl::Status checkComposite(CompositeOp op) {
  WEFT_RETURN_IF_ERROR(checkCallee(op));
  if (mlir::FloatAttr tolerance = op.getToleranceAttr();
      tolerance &&
      (tolerance.getValue().isNegative() || tolerance.getValue().isNaN()))
    return invalidArgument("expected a tolerance of at least 0");
  mlir::Block &body = *op.getBody();
  if (body.getArgumentTypes() != op->getOperandTypes() ||
      !isa<YieldOp>(body.back()) ||
      yieldsOf(body).getTypes() != op->getResultTypes())
    return invalidArgument(
        "expected a body that takes its inputs and yields its results");
  WEFT_ASSIGN_OR_RETURN(NamedRule rule, NamedRule::parse(op.getRule()));
  WEFT_ASSIGN_OR_RETURN(BoundRule bound, bindRule(rule, op->getOperandTypes(),
                                                  op->getResultTypes()));
  if (CudaKernelAttr kernel = op.getCudaAttr())
    WEFT_RETURN_IF_ERROR(countBlocks(kernel, bound.sizes()).status());
  if (!isLibraryName(op.getCallee()))
    return llvm::any_of(bound.words, NamedRule::isShifted)
               ? invalidArgument(
                     "only Weft's own ops may have a '~' in their rule")
               : absl::OkStatus();
  NamedRule own = rule;
  for (NamedRule::Words &words :
       llvm::concat<NamedRule::Words>(own.operands, own.results))
    std::erase_if(words, NamedRule::isMapped);
  if (const LibraryOp *library = findLibraryOp(op.getCallee()))
    if (std::string wanted = library->rule(Options(op.getOptionsAttr()));
        own.str() != NamedRule::parse(wanted)->str())
      return invalidArgument("expected the rule \"", wanted, "\"");
  return checkLibraryOp(op.getCallee(), unmapped(op.getInputs(), rule.operands),
                        unmapped(op.getOutputs(), rule.results),
                        op.getOptionsAttr());
}

/// A body gives one device's results from its inputs alone, in a known time.
static bool canDefine(Operation *op) {
  return !isa<Collective, AxisIndexOp, PerDeviceOp, ReshardOp, ReorderOp,
              ConstraintOp, PinOp, TapOp, EndStageOp, WhileOp, CallOp, CopyOp>(
             op) &&
         !talksToStages(op) && !isKernel(op);
}

LogicalResult CompositeOp::verifyRegions() {
  if (failed(emitIfError(*this, checkComposite(*this))))
    return failure();
  Operation *misfit = nullptr;
  getBody()->walk(
      [&](Operation *op) { misfit = misfit || canDefine(op) ? misfit : op; });
  if (!misfit)
    return success();
  mlir::InFlightDiagnostic error = mlir::emitError(misfit->getLoc());
  error << "the reference of '" << getCallee() << "' cannot hold this "
        << displayName(misfit);
  error.attachNote() << "help: move it out of the op. A reference has no "
                        "shardings, collectives, taps, stages or while loops";
  return error;
}

/// The library op, if its hooks can take the op's tensors as they are.
static const LibraryOp *hooksOf(CompositeOp op, const NamedRule &rule) {
  return rule.mapsOnlyRows() ? findLibraryOp(op.getCallee()) : nullptr;
}

FactorRule CompositeOp::factorRule() {
  using enum FactorRule::Kind;
  NamedRule named = namedRuleOf(*this);
  const LibraryOp *library = hooksOf(*this, named);
  BoundRule bound = *bindRule(named, getOperandTypes(), getResultTypes());
  FactorRule &rule = bound.rule;
  rule.allowsPadding = isLibraryProduct(*this);
  for (int f = 0; f < std::ssize(rule.factors); ++f) {
    auto hasFactor = [&](const FactorRule::Dims &dims) {
      return llvm::is_contained(dims, FactorRule::Dim{f});
    };
    if (library && (library->shiftedWord() == bound.words[f] ||
                    NamedRule::isShifted(bound.words[f])))
      rule.factors[f].kind = Shifted;
    else if (maySplit(*this, bound.words[f]))
      rule.factors[f].kind =
          llvm::all_of(rule.results, hasFactor) ? Parallel : Reduction;
  }
  return std::move(rule);
}

Values CompositeOp::localize(const Locality &where) {
  for (int f = 0; f < std::ssize(where.rule.factors); ++f)
    if (where.isShifted(f))
      return findLibraryOp(getCallee())->localize(*this, where);
  adoptTypes(*this);
  return {};
}

bool CompositeOp::isLinearIn(unsigned) {
  const LibraryOp *library = findLibraryOp(getCallee());
  return library && library->isLinear();
}

/// Nothing is known of a user's kernel, so its products count as a matmul's.
Work CompositeOp::work() {
  if (const LibraryOp *library = findLibraryOp(getCallee()))
    return library->work(*this);
  Work body = workOfBody(*this);
  return {body.flops > 0 ? Work::Kind::Matmul : Work::Kind::MemoryBound,
          body.dtype, false, body.flops, body.bytes};
}

bool CompositeOp::isHeavy() { return work().flops > 0; }

SumOrder CompositeOp::sumOrder() {
  if (const LibraryOp *library = findLibraryOp(getCallee()))
    return library->sumOrder();
  return getCuda() && getCudaAttr().getIsAtomic() ? SumOrder::Open
                                                  : SumOrder::Fixed;
}

static absl::Status checkCall(CallOp op) {
  WEFT_RETURN_IF_ERROR(checkCallee(op));
  auto operands = llvm::map_to_vector(op.getInputs(), typeOf),
       results = llvm::map_to_vector(op.getOutputs(), typeOf);
  for (const TensorType &type : llvm::concat<TensorType>(operands, results))
    if (type.shape.elements() == 0)
      return invalidArgument("expected no empty tensor");
  if (Type type = op.getProductType().value_or(nullptr);
      type && !fromMLIR(type))
    return invalidArgument("expected product_type to be a tensor's type");
  if (std::optional text = op.getRule()) {
    WEFT_ASSIGN_OR_RETURN(NamedRule rule, NamedRule::parse(*text));
    WEFT_RETURN_IF_ERROR(
        bindRule(rule, op->getOperandTypes(), op->getResultTypes()).status());
  }
  if (CudaKernelAttr kernel = op.getCudaAttr())
    return countBlocks(kernel, Options(op.getOptionsAttr()).values).status();
  if (op.getCallee() == ArgsortOp::getOperationName()) {
    const Shape &shape = operands[0].shape;
    bool fits = operands.size() == 1 && results.size() == 1 &&
                shape.rank() > 0 && shape[-1] <= INT32_MAX &&
                results[0] == TensorType{DType::I32, shape};
    return fits ? absl::OkStatus()
                : invalidArgument("expected the types of a weft.argsort");
  }
  return isLibraryName(op.getCallee())
             ? checkLibraryOp(op.getCallee(), operands, results,
                              op.getOptionsAttr())
             : absl::OkStatus();
}

LogicalResult CallOp::verify() { return emitIfError(*this, checkCall(*this)); }

Work CallOp::work() {
  Work work{.bytes = getBytes().convertToDouble()};
  if (std::optional type = fromMLIR(getProductType().value_or(getType(0)));
      type && isHeavy())
    return {Work::Kind::Matmul, type->dtype, false,
            getFlopsAttr().getValueAsDouble(), work.bytes};
  return work;
}

bool CallOp::isHeavy() { return bool(getFlopsAttr()); }

/// By now every pass that cares for the order has run.
SumOrder CallOp::sumOrder() { return SumOrder::Fixed; }

} // namespace weft::ir
