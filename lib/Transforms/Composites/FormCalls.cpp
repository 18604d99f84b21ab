// Turns each composite into a call of its kernel, or else into its body. The
// later passes then see no composite.

#include "ProgramPass.h"
#include "weft/Dialect/Library.h"

namespace weft::ir {

#define GEN_PASS_DEF_FORMCALLS
#include "weft/Transforms/Passes.h.inc"

static CallOp buildCall(Builder &b, StringRef callee, ValueRange inputs,
                        mlir::TypeRange results, const Options &options,
                        const Work &work) {
  CallOp::Properties properties;
  properties.setCallee(b.getStringAttr(callee));
  properties.setOptions(options.toAttribute(b.getContext()));
  properties.setBytes(b.getF64FloatAttr(work.bytes));
  auto call = CallOp::create(b, results, inputs, properties);
  if (work.flops > 0) {
    call.setFlopsAttr(b.getF64FloatAttr(work.flops));
    call.setProductType(b.typeFor(work.dtype, {}));
  }
  return call;
}

/// Has a product's kernel round its sums, if they are only rearranged and then
/// rounded to the operands' dtype.
static void narrowResult(CompositeOp op) {
  DType dtype = dtypeOf(op.getOperand(0));
  Values chain = {op.getResult(0)};
  while (chain.back().hasOneUse() &&
         isa<ReshapeOp, TransposeOp>(*chain.back().user_begin()))
    chain.push_back(chain.back().user_begin()->getResult(0));
  auto users = llvm::to_vector(chain.back().getUsers());
  if (dtype == dtypeOf(chain[0]) || !llvm::all_of(users, [&](Operation *user) {
        return isa<ConvertOp>(user) && dtypeOf(user->getResult(0)) == dtype;
      }))
    return;
  for (Value value : chain)
    value.setType(toMLIR(op.getContext(), {dtype, shapeOf(value)}));
  for (Operation *user : users) {
    user->getResult(0).replaceAllUsesWith(chain.back());
    user->erase();
  }
  Options options(op.getOptionsAttr());
  options.values["narrow"] = 1;
  op.setOptionsAttr(options.toAttribute(op.getContext()));
}

namespace {

/// A kernel knows nothing of vmap. The examples become more rows if they can,
/// and are otherwise looped over.
class Caller {
public:
  Caller(CompositeOp op, bool isGpu)
      : op(op), isGpu(isGpu), isLibrary(findLibraryOp(op.getCallee())), b(op) {}

  Values call(const NamedRule &rule, ValueRange inputs, mlir::TypeRange results,
              const Work &work) {
    if (rule.mapCount() > 0 &&
        !(rule.mapsOnlyRows() && maySplit(op, NamedRule::Rows)))
      return callEach(rule, inputs, results, work);
    Options options(op.getOptionsAttr());
    if (!isLibrary)
      options.values.merge(bindRule(rule, inputs.getTypes(), results)->sizes());
    CallOp made = buildCall(b, op.getCallee(), inputs, results, options, work);
    made.setRule(rule.str());
    if (isGpu)
      made.setCudaAttr(op.getCudaAttr());
    if (Attribute mark = op->getAttr(attr::Unreplicated))
      made->setAttr(attr::Unreplicated, mark);
    return made.getResults();
  }

private:
  /// Takes the outermost vmap off.
  Values callEach(NamedRule rule, ValueRange inputs, mlir::TypeRange results,
                  Work work) {
    std::string word = rule.results[0][0];
    int64_t count = cast<mlir::ShapedType>(results[0]).getDimSize(0);
    work.bytes /= double(count);
    work.flops /= double(count);
    SmallVector<size_t> mapped;
    for (auto [i, words] : llvm::enumerate(rule.operands))
      if (std::erase(words, word) > 0)
        mapped.push_back(i);
    for (NamedRule::Words &words : rule.results)
      std::erase(words, word);

    auto callOne = [&](ValueRange slices) {
      Values given = inputs;
      for (auto [i, slice] : llvm::zip(mapped, slices))
        given[i] = slice;
      return call(rule, given,
                  llvm::to_vector_of<Type>(llvm::map_range(results, sliced)),
                  work);
    };
    Values stacks =
        llvm::map_to_vector(mapped, [&](size_t i) { return inputs[i]; });
    if (count > 1)
      return buildScan(b, count, false, {}, stacks, callOne).getResults();
    // In a shardMap, each device has one example.
    for (Value &stack : stacks)
      stack = b(stack).reshape(splice(shapeOf(stack), 0, 1, {}));
    Values made = callOne(stacks);
    for (Value &value : made)
      value = b(value).reshape(splice(shapeOf(value), 0, 0, 1));
    return made;
  }

  CompositeOp op;
  bool isGpu, isLibrary;
  Builder b;
};

class FormCalls : public ProgramPass<impl::FormCallsBase<FormCalls>> {
public:
  using ProgramPass::ProgramPass;

private:
  void lower(CompositeOp op) const {
    bool isGpu = targetOf(op).isGpu();
    if (!runsKernel(op, isGpu, deterministic)) {
      tally("composites that run as their bodies");
      return inlineBody(op);
    }
    tally("composites that run a kernel");
    if (isLibraryProduct(op))
      narrowResult(op);
    op->replaceAllUsesWith(Caller(op, isGpu).call(
        namedRuleOf(op), op.getInputs(), op->getResultTypes(), op.work()));
    op.erase();
  }

  static void lower(ArgsortOp op) {
    Builder b(op);
    op->replaceAllUsesWith(
        shapeOf(op).elements() == 0
            ? Value(b.constant(typeOf(op), 0)).getDefiningOp()
            : buildCall(b, op.getOperationName(), op.getOperand(), op.getType(),
                        {{"descending", op.getDescending()}}, op.work())
                  .getOperation());
    op.erase();
  }

  LogicalResult runOn(FuncOp function) override {
    // A body that is inlined may hold further composites.
    for (SmallVector<CompositeOp> ops;
         !(ops = allOps<CompositeOp>(function)).empty();)
      for (CompositeOp op : ops)
        lower(op);
    for (ArgsortOp op : allOps<ArgsortOp>(function))
      lower(op);
    return success();
  }
};

} // namespace
} // namespace weft::ir
