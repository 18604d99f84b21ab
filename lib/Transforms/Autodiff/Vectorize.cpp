#include "Vectorize.h"

#include "weft/Dialect/Composite.h"
#include "weft/Dialect/Program.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

namespace weft::ir {

void Vectorizer::bind(ValueRange originals, ValueRange values) {
  for (auto [original, value] : llvm::zip(originals, values)) {
    if (uniformity.varies(original))
      batchedValues[original] = value;
    else
      shared.map(original, value);
  }
}

void Vectorizer::run(mlir::Block &body) {
  for (Operation &op : body.without_terminator()) {
    setLoc(op.getLoc());
    auto rule = dyn_cast<Batchable>(op);
    if (op.getNumRegions() > 0 || isa<BarrierOp, GradOp>(op)) {
      bind(op.getResults(), batchRegions(&op));
    } else if (uniformity.usesAxis(&op)) {
      bind(op.getResults(), rule.batch(*this));
    } else if (llvm::none_of(op.getOperands(),
                             [&](Value value) { return isBatched(value); })) {
      clone(op, shared);
    } else if (rule) {
      Values results = rule.batch(*this);
      for (auto [original, value] : llvm::zip(op.getResults(), results))
        batchedValues[original] = value;
    } else {
      op.emitOpError("cannot be mapped over examples or devices");
      hasFailed = true;
      for (Value result : op.getResults())
        batchedValues[result] =
            constant({dtypeOf(result), batchedShape(result)}, 0);
    }
  }
}

Values Vectorizer::like(ValueRange targets, ValueRange sources) {
  Values values;
  for (auto [target, source] : llvm::zip(targets, sources))
    values.push_back(uniformity.varies(target) ? batched(source)
                                               : asIs(source));
  return values;
}

Values Vectorizer::yieldsLike(ValueRange targets, mlir::Block &body,
                              ValueRange arguments) {
  bind(body.getArguments(), arguments);
  run(body);
  return like(targets, yieldsOf(body));
}

/// `condition` has one bool for each example.
Value Vectorizer::selectEach(Expr condition, Value onTrue, Value onFalse) {
  return condition.broadcast(shapeOf(onTrue), 0).select(onTrue, onFalse);
}

Values Vectorizer::swapStacks(ValueRange slices, ValueRange stacks) {
  Values swapped = stacks;
  for (auto [slice, stack] : llvm::zip(
           slices, llvm::MutableArrayRef(swapped).take_back(slices.size())))
    if (uniformity.varies(slice))
      stack = (*this)(stack).move(0, 1);
  return swapped;
}

Values Vectorizer::batchRegions(Operation *op) {
  ValueRange results = op->getResults();
  return llvm::TypeSwitch<Operation *, Values>(op)
      .Case([&](ScanOp scan) { return batchScan(scan); })
      .Case([&](WhileOp loop) { return batchWhile(loop); })
      .Case([&](SwitchOp branch) { return batchSwitch(branch); })
      .Case([&](CustomVjpOp custom) { return batchCustom(custom); })
      .Case([&](GradOp grad) { return batchGrad(grad); })
      .Case([&](CompositeOp composite) { return batchComposite(composite); })
      .Case([&](BarrierOp) {
        Values operands = like(results, op->getOperands());
        return BarrierOp::create(*this, ValueRange(operands).getTypes(),
                                 operands)
            .getResults();
      })
      .Case([&](RematOp remat) {
        return buildRemat(*this, remat.getKeepDots(), remat.getKeep(),
                          [&](ValueRange) {
                            return yieldsLike(results, *remat.getBody());
                          })
            .getResults();
      })
      .Case([&](MapOp map) {
        ValueRange slices = map.getBody()->getArguments();
        MapOp copy =
            buildMap(*this, map.getLength(),
                     swapStacks(slices, like(slices, map.getXs())),
                     [&](ValueRange arguments) {
                       return yieldsLike(results, *map.getBody(), arguments);
                     });
        return swapStacks(results, copy.getResults());
      })
      .Default([&](Operation *) {
        op->emitOpError("cannot be mapped over examples or devices");
        hasFailed = true;
        return llvm::map_to_vector(results, [&](Value v) -> Value {
          return constant(
              {dtypeOf(v), uniformity.varies(v) ? batchedShape(v) : shapeOf(v)},
              0);
        });
      });
}

Values Vectorizer::batchScan(ScanOp op) {
  size_t carries = op.getInits().size();
  ValueRange arguments = op.getBody()->getArguments(),
             slices = arguments.drop_front(carries), results = op.getResults();
  Values inits = like(arguments, op.getInits()),
         xs = swapStacks(slices, like(slices, op.getXs()));
  ScanOp copy = buildScan(*this, op.getLength(), op.getReverse(), inits, xs,
                          [&](ValueRange given) {
                            return yieldsLike(results, *op.getBody(), given);
                          });
  return swapStacks(results.drop_front(carries), copy.getResults());
}

Values Vectorizer::under(Expr condition, llvm::function_ref<Values()> body) {
  llvm::SaveAndRestore restore(active, active ? active.apply<AndOp>(condition)
                                              : condition);
  return body();
}

/// If they disagree on the condition, it runs until every example is done;
/// those that are keep their carries.
Values Vectorizer::batchWhile(WhileOp op) {
  auto iteration = [&](ValueRange arguments) {
    return yieldsLike(op.getResults(), *op.getBody(), arguments);
  };
  Values inits = like(op.getResults(), op.getInits());
  if (!uniformity.varyingControlOf(op))
    return buildWhile(*this, inits, iteration).getResults();
  if (active)
    inits[0] = active.apply<AndOp>(inits[0]);
  auto withAny = [&](Values carries) {
    carries.insert(carries.begin(),
                   (*this)(carries[0]).reduce(Combiner::Max, 0));
    return carries;
  };
  return buildWhile(*this, withAny(inits),
                    [&](ValueRange arguments) {
                      Values next = under((*this)(arguments[1]), [&] {
                        return iteration(arguments.drop_front());
                      });
                      for (auto [after, before] :
                           llvm::zip(next, arguments.drop_front()))
                        after =
                            selectEach((*this)(arguments[1]), after, before);
                      return withAny(next);
                    })
      .getResults()
      .drop_front();
}

/// If the examples disagree on the branch, all branches run.
Values Vectorizer::batchSwitch(SwitchOp op) {
  if (!isBatched(op.getIndex()))
    return buildSwitch(*this, asIs(op.getIndex()), op->getNumRegions(),
                       [&](size_t i) {
                         return yieldsLike(op.getResults(), *op.getBody(i));
                       })
        .getResults();
  Expr index = asIs(op.getIndex());
  index = index.apply<MaxOp>(index.filled(0))
              .apply<MinOp>(index.filled(op->getNumRegions() - 1));
  Values results = runBranch(op, 0, index);
  for (unsigned i = 1; i < op->getNumRegions(); ++i) {
    Values later = runBranch(op, i, index);
    for (auto [result, value] : llvm::zip(results, later))
      result = selectEach(index.compare(Predicate::GE, index.filled(i)), value,
                          result);
  }
  return results;
}

static bool isAheadOfGrad(Operation *op) {
  for (; !isa<FuncOp>(op); op = op->getParentOp())
    for (Operation *later = op; later; later = later->getNextNode())
      if (isa<GradOp>(later))
        return true;
  return false;
}

/// An example that takes another branch must get no gradient from this one, not
/// even zero times infinity.
Values Vectorizer::runBranch(SwitchOp op, unsigned branch, Expr index) {
  DenseMap<Value, Value> outside = batchedValues;
  for (Value capture :
       isAheadOfGrad(op) ? capturesOf(op) : llvm::SetVector<Value>()) {
    if (!isFloat(dtypeOf(capture)) || capture.getDefiningOp<ConstantOp>())
      continue;
    Expr value = batched(capture);
    batchedValues[capture] = selectEach(index.equals(index.filled(branch)),
                                        value, value.apply<StopGradientOp>());
  }
  Values results = under(index.equals(index.filled(branch)), [&] {
    return yieldsLike(op.getResults(), *op.getBody(branch));
  });
  batchedValues = std::move(outside);
  return results;
}

Values Vectorizer::batchCustom(CustomVjpOp op) {
  Values values = like(op.getResults(), op.getValues());
  Values inputs = llvm::map_to_vector(
      op.getInputs(), [&](Value input) -> Value { return asIs(input); });
  return buildCustomVjp(
             *this, values, inputs,
             [&](ValueRange cotangents) {
               bind(op.getBody()->getArguments(), cotangents);
               run(*op.getBody());
               // An input that all share gets the sum of what each gives it.
               bool each = llvm::any_of(op.getResults(), [&](Value v) {
                 return uniformity.varies(v);
               });
               Values results;
               for (auto [yield, input] :
                    llvm::zip(yieldsOf(*op.getBody()), op.getInputs())) {
                 bool isOwn = isBatched(input) || isBatched(yield) ||
                              (each && axes.names.empty());
                 Expr result = isOwn ? batched(yield) : asIs(yield);
                 results.push_back(isOwn && !isBatched(input)
                                       ? result.reduce(Combiner::Sum, 0)
                                       : result);
               }
               return results;
             })
      .getResults();
}

/// The body is mapped too, and the rule gains a word for the examples.
Values Vectorizer::batchComposite(CompositeOp op) {
  if (!uniformity.varies(op.getResult(0)))
    return clone(*op, shared)->getResults();
  mlir::Block &body = *op.getBody();
  NamedRule rule = namedRuleOf(op);
  std::string word = "#" + std::to_string(rule.mapCount());
  for (auto [words, argument] : llvm::zip(rule.operands, body.getArguments()))
    if (uniformity.varies(argument))
      words.insert(words.begin(), word);
  for (NamedRule::Words &words : rule.results)
    words.insert(words.begin(), word);

  // The body must use no outer value.
  llvm::SaveAndRestore restore(active, Expr());
  Values inputs = like(body.getArguments(), op.getInputs());
  CompositeOp copy = buildComposite(
      *this, op.getCallee(), rule, inputs,
      buildBlock(*this, ValueRange(inputs).getTypes(), [&](ValueRange given) {
        return yieldsLike(op.getResults(), body, given);
      }));
  copy.getProperties() = op.getProperties();
  copy.setRule(rule.str());
  return copy.getResults();
}

/// The outputs of all devices are summed, and so is the gradient by an input
/// that they share.
Values Vectorizer::batchGrad(GradOp op) {
  Values outputs, seeds;
  for (auto [output, seed] : llvm::zip(op.getOutputs(), op.getSeeds())) {
    bool each = isBatched(output) || isBatched(seed);
    outputs.push_back(each ? batched(output) : asIs(output));
    seeds.push_back(each ? batched(seed) : asIs(seed));
  }
  Values inputs = llvm::map_to_vector(
      op.getInputs(), [&](Value input) -> Value { return asIs(input); });
  Values results = GradOp::create(*this, ValueRange(inputs).getTypes(), outputs,
                                  seeds, inputs)
                       .getResults();
  for (auto [result, original, input] :
       llvm::zip(results, op.getResults(), op.getInputs()))
    if (uniformity.varies(original) && !isBatched(input))
      result = repeated((*this)(result));
  return results;
}

LogicalResult vectorize(MapOp op) {
  mlir::Block &body = *op.getBody();
  UniformityAnalysis uniformity(body, body.getArguments());
  Vectorizer vectorizer(op, op.getLength(), uniformity);
  vectorizer.bind(body.getArguments(), op.getXs());
  vectorizer.run(body);
  op->replaceAllUsesWith(
      llvm::map_to_vector(yieldsOf(body), [&](Value yield) -> Value {
        return vectorizer.batched(yield);
      }));
  op.erase();
  return failure(vectorizer.hasFailed);
}

} // namespace weft::ir
