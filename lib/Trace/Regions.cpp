// Traces the ops that hold regions. Their functions always run, even after an
// error, so that the caller has a result of the right type to return.

#include "Tracer.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Trace/Transforms.h"

namespace weft::detail {

using namespace ir;

namespace {

class RegionOp {
public:
  RegionOp(const char *name, Site site)
      : name(name), site(site), tracer(Tracer::current()) {
    if (!tracer)
      failure = traceOp(name, {}, site, {});
  }

  bool ok() const { return failure.empty(); }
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
      int growth = shapeOf(values[i]).rank() - leaf.tensor->rank();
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
    return buildBlock(builder(), arguments, [&](ValueRange given) {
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
      if (!fromMLIR(types.emplace_back(stacked(slice.getType(), length))))
        fail(absl::StrCat("a stack of ", length, " ", toString(typeOf(slice)),
                          " is past the limits of a shape"));
    return types;
  }

private:
  const char *name;
  Site site;
  Tracer *tracer;
  Tensor failure;
};

} // namespace

/// Records the leaves' paths, for the checks.
static Operation *named(Operation *op, const FlatTree &tree,
                        bool afterCondition = false) {
  SmallVector<StringRef> paths(afterCondition, "the condition");
  for (const Leaf &leaf : tree.leaves)
    paths.push_back(leaf.path);
  op->setAttr(attr::Names,
              mlir::Builder(op->getContext()).getStrArrayAttr(paths));
  return op;
}

static SmallVector<Type> slicesOf(const RegionOp &op, ValueRange stacks) {
  return op.ok() ? llvm::to_vector_of<Type>(
                       llvm::map_range(stacks.getTypes(), sliced))
                 : SmallVector<Type>();
}

void traceSwitch(const Tensor &index, bool isCond,
                 const std::vector<Region> &branches, Site site) {
  RegionOp op(isCond ? "cond" : "switchOn", site);
  Value given = op.use(index);
  if (index.rank() != 0 ||
      (isCond ? index.dtype() != DType::Bool : !isInteger(index.dtype())))
    op.fail(absl::StrCat("expected ", isCond ? "a bool" : "an integer",
                         " scalar, but found ", toString(index.type()),
                         "\nhelp: use where to choose element by element"));
  if (branches.empty())
    return op.fail("expected at least one branch");

  std::vector<FlatTree> results;
  std::vector<std::unique_ptr<mlir::Block>> blocks;
  for (const Region &branch : branches) {
    blocks.push_back(op.trace({}, [&](ValueRange) {
      return op.use(results.emplace_back(branch()));
    }));
    op.expectSameStatics(results[0], results.back());
  }
  op.fill(results[0], op.finish(blocks, [&](Builder &b) {
    for (auto [block, result] : llvm::zip(blocks, results))
      named(&block->back(), result);
    // Through f64, which saturates where an integer cast would wrap.
    Expr number =
        (isCond || index.dtype() == DType::I32 ? b(given)
                                               : b(given).to(DType::F64))
            .to(DType::I32);
    return SwitchOp::create(b, yieldsOf(*blocks[0]).getTypes(), number,
                            blocks.size());
  }));
}

void traceScan(const FlatTree &carry, const FlatTree &slices,
               const ScanOptions &options,
               const std::function<std::pair<FlatTree, FlatTree>()> &body,
               Site site) {
  RegionOp op("scan", site);
  Values inits = op.use(carry), xs = op.use(slices), ys;
  int64_t length = op.lengthOf(slices, options.length);
  SmallVector<Type> arguments(ValueRange(inits).getTypes()),
      results = arguments;
  arguments.append(slicesOf(op, xs));

  FlatTree next, stacks;
  std::unique_ptr block = op.trace(arguments, [&](ValueRange given) {
    op.fill(carry, given);
    op.fill(slices, given.take_back(xs.size()));
    std::tie(next, stacks) = body();
    Values yields = op.use(next);
    yields.append(ys = op.use(stacks));
    return yields;
  });
  op.expectSameStatics(carry, next);
  results.append(op.stacksOf(ys, length));
  ValueRange made = op.finish(block, [&](Builder &b) {
    named(&block->back(), next);
    return named(ScanOp::create(b, results, inits, xs, length, options.reverse),
                 carry);
  });
  op.fill(carry, made);
  op.fill(stacks, made.take_back(ys.size()));
}

void traceWhile(const FlatTree &carry, const Tensor &first,
                const std::function<std::pair<Tensor, FlatTree>()> &body,
                Site site) {
  RegionOp op("whileLoop", site);
  auto withCondition = [&](const Tensor &condition, const FlatTree &tree) {
    Values values = op.use(tree);
    if (Value value = op.use(condition))
      values.insert(values.begin(), value);
    if (condition.type() != TensorType{DType::Bool, {}})
      op.fail("expected the condition to be a bool scalar, but found " +
              toString(condition.type()));
    return values;
  };
  Values inits = withCondition(first, carry);
  std::pair<Tensor, FlatTree> next;
  std::unique_ptr block =
      op.trace(ValueRange(inits).getTypes(), [&](ValueRange given) {
        op.fill(carry, given.take_back(carry.leaves.size()));
        next = body();
        return withCondition(next.first, next.second);
      });
  op.expectSameStatics(carry, next.second);
  op.fill(carry,
          op.finish(block, [&](Builder &b) {
              named(&block->back(), next.second, true);
              return named(
                  WhileOp::create(b, mlir::TypeRange(ValueRange(inits)), inits),
                  carry, true);
            }).take_back(carry.leaves.size()));
}

void traceRemat(const RematPolicy &policy, const Region &body, Site site) {
  RegionOp op("remat", site);
  FlatTree result;
  std::unique_ptr block =
      op.trace({}, [&](ValueRange) { return op.use(result = body()); });
  op.fill(result, op.finish(block, [&](Builder &b) {
    return RematOp::create(
        b, yieldsOf(*block).getTypes(), policy.keepMatmuls,
        b.getStrArrayAttr(llvm::to_vector_of<StringRef>(policy.keepNames)));
  }));
}

void traceMap(const FlatTree &arguments, const Region &body, Site site) {
  RegionOp op("vmap", site);
  Values xs = op.use(arguments), ys;
  int64_t length = op.lengthOf(arguments, {});
  FlatTree result;
  std::unique_ptr block = op.trace(slicesOf(op, xs), [&](ValueRange given) {
    op.fill(arguments, given);
    return ys = op.use(result = body());
  });
  SmallVector<Type> results = op.stacksOf(ys, length);
  op.fill(result, op.finish(block, [&](Builder &b) {
    return MapOp::create(b, results, xs, length);
  }));
}

static FlatTree floatsOf(FlatTree tree) {
  std::erase_if(tree.leaves, [](const Leaf &leaf) {
    return !isFloat(leaf.tensor->dtype());
  });
  return tree;
}

void traceCustomVjp(const FlatTree &input, const FlatTree &output,
                    const FlatTree &cotangents, const Region &backward,
                    Site site) {
  RegionOp op("customVjp", site);
  FlatTree inputs = floatsOf(input), outputs = floatsOf(output);
  Values by = op.use(inputs), values = op.use(outputs);
  std::unique_ptr block =
      op.trace(ValueRange(values).getTypes(), [&](ValueRange given) {
        op.fill(floatsOf(cotangents), given);
        FlatTree gradients = backward();
        Values yields;
        for (auto [i, leaf] : llvm::enumerate(inputs.leaves)) {
          const Tensor *gradient = gradients.find(leaf.path, i);
          Value value = gradient ? op.use(*gradient) : Value();
          if (value && gradient->type() != leaf.tensor->type())
            op.fail(absl::StrCat("expected the gradient '", leaf.path,
                                 "' to be ", toString(leaf.tensor->type()),
                                 ", but found ", toString(gradient->type())));
          if (op.ok())
            yields.push_back(
                value ? value : op.builder().constant(leaf.tensor->type(), 0));
        }
        return yields;
      });
  op.fill(outputs, op.finish(block, [&](Builder &b) {
    return CustomVjpOp::create(b, ValueRange(values).getTypes(), values, by);
  }));
}

void traceBarrier(const FlatTree &tree, Site site) {
  RegionOp op("optimizationBarrier", site);
  Values values = op.use(tree);
  op.fill(tree, op.finish({}, [&](Builder &b) {
    return BarrierOp::create(b, ValueRange(values).getTypes(), values);
  }));
}

} // namespace weft::detail
