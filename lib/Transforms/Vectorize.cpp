#include "Vectorize.h"

#include "weft/Dialect/Batcher.h"
#include "weft/Dialect/Program.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weft::ir {
static bool isAheadOfGrad(Operation *op) {
  for (; !isa<FuncOp>(op); op = op->getParentOp())
    for (Operation *later = op; later; later = later->getNextNode())
      if (isa<GradOp>(later))
        return true;
  return false;
}

namespace {

class Vectorizer : public Batcher {
public:
  using Batcher::Batcher;

  /// All that it returns is batched.
  Values run(mlir::Block &body) {
    for (Operation &op : body.without_terminator()) {
      if (llvm::none_of(inputsOf(&op),
                        [&](Value value) { return isBatched(value); })) {
        clone(op, shared);
        continue;
      }
      setLoc(op.getLoc());
      bind(op.getResults(), batch(&op));
    }
    return all(yieldsOf(body));
  }

  void bind(ValueRange originals, ValueRange values) {
    for (auto [original, value] : llvm::zip(originals, values))
      batchedValues[original] = value;
  }

  bool hasFailed = false;

private:
  Values all(ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) -> Value { return batched(value); });
  }

  Value swapFirstTwo(Value value) {
    Dims order = otherDims(shapeOf(value).rank(), {});
    std::swap(order[0], order[1]);
    return (*this)(value).transpose(order);
  }

  /// `condition` has one bool for each example.
  Value selectEach(Expr condition, Value onTrue, Value onFalse) {
    return condition.broadcast(shapeOf(onTrue), 0).select(onTrue, onFalse);
  }

  Values batch(Operation *op) {
    return llvm::TypeSwitch<Operation *, Values>(op)
        .Case([&](Batchable rule) { return rule.batch(*this); })
        .Case([&](ScanOp scan) { return batchScan(scan); })
        .Case([&](WhileOp loop) { return batchWhile(loop); })
        .Case([&](SwitchOp branch) { return batchSwitch(branch); })
        .Case([&](RematOp remat) {
          return buildRemat(*this, remat.getKeepDots(), remat.getKeep(),
                            [&](ValueRange) { return run(*remat.getBody()); })
              .getResults();
        })
        .Case([&](CustomVjpOp custom) { return batchCustom(custom); })
        .Default([&](Operation *) {
          op->emitOpError("cannot be mapped over examples");
          hasFailed = true;
          return llvm::map_to_vector(op->getResults(), [&](Value v) -> Value {
            return constant(*fromMLIR(batchedType(v)), 0);
          });
        });
  }

  Values batchScan(ScanOp op) {
    size_t carries = op.getInits().size();
    Values inits = all(op.getInits()), xs;
    for (Value x : op.getXs())
      xs.push_back(isBatched(x) ? swapFirstTwo(asIs(x)) : asIs(x));
    Values results =
        buildScan(*this, op.getLength(), op.getReverse(), inits, xs,
                  [&](ValueRange arguments) {
                    for (auto [i, before, after] : llvm::enumerate(
                             op.getBody()->getArguments(), arguments)) {
                      if (i < carries || isBatched(op->getOperand(i)))
                        batchedValues[before] = after;
                      else
                        shared.map(before, after);
                    }
                    return run(*op.getBody());
                  })
            .getResults();
    for (Value &stack : llvm::drop_begin(results, carries))
      stack = swapFirstTwo(stack);
    return results;
  }

  /// Runs until every example is done; those that are keep their carries.
  Values batchWhile(WhileOp op) {
    auto withAny = [&](Values carries) {
      carries.insert(carries.begin(),
                     (*this)(carries[0]).reduce(Combiner::Max, 0));
      return carries;
    };
    return buildWhile(
               *this, withAny(all(op.getInits())),
               [&](ValueRange arguments) {
                 bind(op.getBody()->getArguments(), arguments.drop_front());
                 Values next = run(*op.getBody());
                 for (auto [after, before] :
                      llvm::zip(next, arguments.drop_front()))
                   after = selectEach((*this)(arguments[1]), after, before);
                 return withAny(next);
               })
        .getResults()
        .drop_front();
  }

  /// If the examples disagree on the branch, all branches run.
  Values batchSwitch(SwitchOp op) {
    if (!isBatched(op.getIndex()))
      return buildSwitch(*this, asIs(op.getIndex()), op->getNumRegions(),
                         [&](size_t i) { return run(*op.getBody(i)); })
          .getResults();
    Expr index = asIs(op.getIndex());
    index = index.apply<MaxOp>(index.filled(0))
                .apply<MinOp>(index.filled(op->getNumRegions() - 1));
    Values results = runBranch(op, 0, index);
    for (unsigned i = 1; i < op->getNumRegions(); ++i) {
      Values later = runBranch(op, i, index);
      for (auto [result, value] : llvm::zip(results, later))
        result = selectEach(index.compare(Predicate::GE, index.filled(i)),
                            value, result);
    }
    return results;
  }

  /// An example that takes another branch must get no gradient from this one,
  /// not even zero times infinity.
  Values runBranch(SwitchOp op, unsigned branch, Expr index) {
    if (!isAheadOfGrad(op))
      return run(*op.getBody(branch));
    DenseMap<Value, Value> outside = batchedValues;
    for (Value capture : capturesOf(op)) {
      if (!isFloat(dtypeOf(capture)) || capture.getDefiningOp<ConstantOp>())
        continue;
      Expr value = batched(capture);
      batchedValues[capture] = selectEach(index.equals(index.filled(branch)),
                                          value, value.apply<StopGradientOp>());
    }
    Values results = run(*op.getBody(branch));
    batchedValues = std::move(outside);
    return results;
  }

  Values batchCustom(CustomVjpOp op) {
    Values values = all(op.getValues());
    Values inputs = llvm::map_to_vector(
        op.getInputs(), [&](Value input) -> Value { return asIs(input); });
    return buildCustomVjp(
               *this, values, inputs,
               [&](ValueRange cotangents) {
                 bind(op.getBody()->getArguments(), cotangents);
                 Values results = run(*op.getBody());
                 for (auto [result, input] : llvm::zip(results, op.getInputs()))
                   if (!isBatched(input))
                     result = (*this)(result).reduce(Combiner::Sum, 0);
                 return results;
               })
        .getResults();
  }
};

} // namespace

LogicalResult vectorize(MapOp op) {
  Vectorizer vectorizer(op, op.getLength());
  vectorizer.bind(op.getBody()->getArguments(), op.getXs());
  op->replaceAllUsesWith(vectorizer.run(*op.getBody()));
  op.erase();
  return failure(vectorizer.hasFailed);
}

} // namespace weft::ir
