// Traces an op that holds regions. Its functions always run, even after an
// error, so that the caller has a result of the right type to return.

#ifndef WEFT_TRACE_OPS_REGIONOP_H
#define WEFT_TRACE_OPS_REGIONOP_H

#include "Tracer.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Trace/Tree.h"

namespace weft::detail {

using ir::BodyBuilder;
using ir::Values;
using llvm::SmallVector;
using mlir::Operation;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;

class RegionOp {
public:
  RegionOp(const char *name, Site site)
      : name(name), site(site), tracer(Tracer::current()) {
    if (!tracer)
      failure = traceOp(name, {}, site, {});
    else if (tracer->depth() >= ir::MaxNesting)
      fail(
          absl::StrCat("loops, branches and transforms nest past the limit of ",
                       ir::MaxNesting));
  }

  bool ok() const { return failure.empty(); }
  /// The poisoned tensor, after an error.
  const Tensor &error() const { return failure; }
  Builder &builder() const { return tracer->builderAt(site); }

  void fail(const std::string &message) {
    if (ok())
      failure = Tensor::invalid(absl::StrCat(name, ": ", message), site);
  }

  /// Null after an error.
  Value use(const Tensor &tensor) {
    Value value = tracer ? tracer->use(tensor, site) : Value();
    if (!value && ok())
      failure = poison(tracer->errors.back());
    return value;
  }

  Values use(const FlatTree &tree) {
    Values values;
    for (const Leaf &leaf : tree.leaves)
      if (Value value = use(*leaf.tensor))
        values.push_back(value);
    return values;
  }

  /// Each leaf keeps its logical axes, as far as it still has those dimensions.
  void fill(const FlatTree &tree, ValueRange values) const {
    for (auto [i, leaf] : llvm::enumerate(tree.leaves)) {
      if (!ok()) {
        *leaf.tensor = failure;
        continue;
      }
      std::vector<std::string> names = leaf.tensor->logicalAxes();
      int growth = ir::shapeOf(values[i]).rank() - leaf.tensor->rank();
      if (!names.empty() && growth != 0)
        growth > 0 ? names.emplace(names.begin()) : names.erase(names.begin());
      *leaf.tensor = tracer->wrap(values[i], site, std::move(names));
    }
  }

  /// The size of the first dimension, which every leaf must share.
  int64_t lengthOf(const FlatTree &tree, std::optional<int64_t> length) {
    for (const Leaf &leaf : tree.leaves) {
      length = length.value_or(leaf.tensor->shape()[0]);
      if (leaf.tensor->rank() == 0 || leaf.tensor->shape()[0] != length)
        fail(absl::StrCat("expected a first dimension of ", *length, " in '",
                          leaf.path, "', but found ",
                          toString(leaf.tensor->type())));
    }
    if (length.value_or(-1) < 0)
      fail("expected a tensor to run over, or a length that is not negative");
    return length.value_or(0);
  }

  void expectSameStatics(const FlatTree &a, const FlatTree &b) {
    if (a.structure != b.structure &&
        std::ranges::equal(a.leaves, b.leaves, {}, &Leaf::path, &Leaf::path))
      fail("a number or string in the tree differs, but only tensors can "
           "depend on what runs\nhelp: make it a tensor");
  }

  /// After an error, `body` gets no arguments, and there is no block.
  std::unique_ptr<mlir::Block> trace(mlir::TypeRange arguments,
                                     BodyBuilder body) {
    if (!ok()) {
      body({});
      return nullptr;
    }
    return ir::buildBlock(builder(), arguments, [&](ValueRange given) {
      Tracer::Scope scope(*tracer);
      return body(given);
    });
  }

  /// The results of an `Op` with these regions; none after an error. `make`
  /// builds it.
  ValueRange finish(llvm::MutableArrayRef<std::unique_ptr<mlir::Block>> blocks,
                    llvm::function_ref<Operation *(Builder &)> make) {
    if (!ok()) {
      for (std::unique_ptr<mlir::Block> &block : blocks)
        if (block)
          tracer->keepAbandoned(std::move(block));
      return {};
    }
    Operation *op = make(builder());
    for (auto [region, block] : llvm::zip(op->getRegions(), blocks))
      region.push_back(block.release());
    return op->getResults();
  }

  SmallVector<Type> stacksOf(ValueRange slices, int64_t length) {
    SmallVector<Type> types;
    for (Value slice : slices)
      if (!ir::fromMLIR(
              types.emplace_back(ir::stacked(slice.getType(), length))))
        fail(absl::StrCat(
            "a stack of ", length, " ", toString(ir::typeOf(slice)),
            " is past the limit of 16 dimensions or 2^48 elements"));
    return types;
  }

private:
  const char *name;
  Site site;
  Tracer *tracer;
  Tensor failure;
};

/// Records the leaves' paths, for the checks.
inline Operation *named(Operation *op, const FlatTree &tree,
                        bool afterCondition = false) {
  SmallVector<llvm::StringRef> paths(afterCondition, "the condition");
  for (const Leaf &leaf : tree.leaves)
    paths.push_back(leaf.path);
  op->setAttr(ir::attr::Names,
              mlir::Builder(op->getContext()).getStrArrayAttr(paths));
  return op;
}

} // namespace weft::detail

#endif // WEFT_TRACE_OPS_REGIONOP_H
