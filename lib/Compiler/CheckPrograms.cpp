#include "CheckPrograms.h"

#include "Probes.h"
#include "mlir/Support/DebugStringHelper.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Dialect/Library.h"

#include <set>

namespace weft::ir {

/// Integers stay below this, so that they can index any dimension that has a
/// choice.
static int64_t indexLimitOf(CompositeOp op) {
  int64_t limit = 128;
  for (Value input : op.getInputs())
    for (int64_t size : shapeOf(input))
      limit = size > 1 ? std::min(limit, size) : limit;
  return limit;
}

/// Floats are exact in every dtype. They lie in [-2, 2) in trial 0, and in
/// (0, 1] in trial 1, which suits a logarithm or a root.
static Expr makeUp(Builder &b, const TensorType &type, Expr trial,
                   int64_t number, int64_t indexLimit) {
  Expr key = (trial + double(2 * number)).to(DType::U64).broadcast(type.shape);
  Expr bits = key.apply<ThreefryOp>(b.linearIndex(type.shape).to(DType::U64));
  auto below = [&](int64_t limit) {
    return bits.apply<AndOp>(bits.filled(0xffff))
        .to(DType::I32)
        .apply<RemOp>(b.constant({DType::I32, type.shape}, double(limit)));
  };
  if (!isFloat(type.dtype))
    return below(type.dtype == DType::Bool ? 2 : indexLimit).to(type.dtype);
  Expr level = below(256).to(DType::F32);
  return trial.equals(trial.filled(0))
      .broadcast(type.shape)
      .select(level / 64 - 2, (level + 1) / 256)
      .to(type.dtype);
}

/// Floats may differ by `tolerance` times the largest finite element.
static Expr agree(Expr found, Expr wanted, double tolerance) {
  if (!isFloat(wanted.dtype()))
    return found.equals(wanted);
  found = found.wide();
  wanted = wanted.wide();
  Expr size = wanted.apply<AbsOp>();
  Expr largest = size.compare(Predicate::LT, size.filled(INFINITY))
                     .select(size, size.filled(0))
                     .reduce(Combiner::Max, 0);
  Expr isNear = (found - wanted)
                    .apply<AbsOp>()
                    .compare(Predicate::LE,
                             (largest * tolerance).broadcast(size.shape()));
  Expr areNaN = found.compare(Predicate::NE, found)
                    .apply<AndOp>(wanted.compare(Predicate::NE, wanted));
  return isNear.apply<OrOp>(areNaN).apply<OrOp>(found.equals(wanted));
}

static Value firstDifference(Builder &b, Value kernel, Value body,
                             double tolerance) {
  int64_t count = shapeOf(body).elements();
  Expr found = b(kernel).reshape({count}), wanted = b(body).reshape({count}),
       index = b.iota(DType::I64, {count}, 0);
  Expr first = agree(found, wanted, tolerance)
                   .select(index.filled(double(count)), index)
                   .reduce(Combiner::Min, 0)
                   .reshape({1});
  auto at = [&](Expr values) -> Value {
    return b
        .make<GatherOp>(b.typeFor(values.dtype(), {1}), values,
                        ValueRange(first), Dims{0}, Dims())
        .to(DType::F64);
  };
  Value position = first.equals(first.filled(double(count)))
                       .select(first.filled(-1), first)
                       .to(DType::F64);
  return b.make<ConcatenateOp>(b.typeFor(DType::F64, {3}),
                               ValueRange{position, at(found), at(wanted)}, 0);
}

static mlir::OwningOpRef<ModuleOp> buildProgram(CompositeOp op) {
  Builder b(op.getLoc(), op.getContext());
  mlir::OwningOpRef<ModuleOp> module = ModuleOp::create(op.getLoc());
  b.setInsertionPointToStart(module->getBody());
  auto function =
      FuncOp::create(b, ("check_" + op.getCallee()).str(),
                     b.getFunctionType(b.typeFor(DType::I32, {}), {}));
  b.setInsertionPointToStart(function.addEntryBlock());

  Values inputs;
  for (auto [i, input] : llvm::enumerate(op.getInputs()))
    inputs.push_back(makeUp(b, typeOf(input), b(function.getArgument(0)),
                            int64_t(i), indexLimitOf(op)));
  auto kernel = cast<CompositeOp>(b.clone(*op));
  kernel->setOperands(inputs);
  kernel.setUnchecked(true);
  // The reference runs no user's kernel, not even an inner op's.
  auto reference = cast<CompositeOp>(b.clone(*kernel));
  reference.walk([](CompositeOp inner) {
    inner.removeCudaAttr();
    inner.setHost(false);
  });

  Values results;
  for (auto [found, wanted] :
       llvm::zip(kernel.getResults(), reference.getResults()))
    results.push_back(firstDifference(b, found, wanted, toleranceFor(op)));
  mlir::func::ReturnOp::create(b, results);
  function.setType(b.getFunctionType(function.getArgumentTypes(),
                                     ValueRange(results).getTypes()));
  // Stages and shardings belong to the program that the op came from.
  function.getBody().walk([](Operation *inner) {
    inner->setDiscardableAttrs(ArrayRef<mlir::NamedAttribute>());
  });
  (*module)->setAttr(attr::Target, targetOf(op));
  return module;
}

std::vector<CheckProgram> buildCheckPrograms(ModuleOp module,
                                             bool isDeterministic) {
  std::vector<CheckProgram> programs;
  std::set<std::string> known;
  module.walk<mlir::WalkOrder::PreOrder>([&](CompositeOp op) {
    if (!runsKernel(op, targetOf(op).isGpu(), isDeterministic))
      return mlir::WalkResult::advance();
    if (findLibraryOp(op.getCallee()) || op.getUnchecked())
      return mlir::WalkResult::skip();
    mlir::OwningOpRef<ModuleOp> program = buildProgram(op);
    if (known.insert(mlir::debugString(*program)).second)
      programs.push_back(
          {op.getCallee().str(), toSource(op.getLoc()), std::move(program)});
    return mlir::WalkResult::skip();
  });
  return programs;
}

} // namespace weft::ir
