#include "weft/Reference/Interpreter.h"

#include "Array.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

using namespace reference;

namespace {

using Arrays = std::vector<Array>;

class Interpreter {
public:
  Interpreter() {
    definePointwiseOps(table);
    defineLayoutOps(table);
    defineContractionOps(table);
  }

  LogicalResult checkOps(FuncOp function) const {
    constexpr int64_t MaxElements = 1 << 27;
    return failure(
        function.getBody()
            .walk([&](Operation *op) -> mlir::WalkResult {
              auto flows = dyn_cast<DataFlowOpInterface>(op);
              if (!table.find(op) && !isa<CompositeOp>(op) &&
                  !op->hasTrait<mlir::OpTrait::IsTerminator>() &&
                  !(flows && flows.agrees()))
                return op->emitOpError(
                    "has no meaning in the reference interpreter");
              for (Value result : op->getResults())
                if (shapeOf(result).elements() > MaxElements)
                  return mlir::emitError(op->getLoc(), toString(typeOf(result)))
                         << " is past the reference interpreter's limit of "
                            "2^27 elements";
              return success();
            })
            .wasInterrupted());
  }

  Arrays run(mlir::Block &block, Arrays arguments) {
    DenseMap<Value, Operation *> lastUser;
    for (Operation &op : block)
      for (Value input : inputsOf(&op))
        if (input.getParentBlock() == &block)
          lastUser[input] = &op;
    bind(block.getArguments(), std::move(arguments));
    for (Operation &op : block.without_terminator()) {
      bind(op.getResults(), evaluate(&op));
      for (Value input : inputsOf(&op))
        if (lastUser.lookup(input) == &op)
          arrays.erase(input);
    }
    return copiesOf(yieldsOf(block));
  }

private:
  void bind(ValueRange values, Arrays contents) {
    for (auto [value, array] : llvm::zip_equal(values, contents))
      arrays[value] = std::make_unique<Array>(std::move(array));
  }

  Arrays copiesOf(ValueRange values) const {
    Arrays copies;
    for (Value value : values)
      copies.push_back(*arrays.at(value));
    return copies;
  }

  Arrays evaluate(Operation *op) {
    if (auto scan = dyn_cast<ScanOp>(op))
      return runScan(scan);
    if (auto composite = dyn_cast<CompositeOp>(op))
      return run(*composite.getBody(), copiesOf(op->getOperands()));
    if (auto branch = dyn_cast<SwitchOp>(op))
      return run(*branch.getBody(std::clamp<int64_t>(
                     arrays[branch.getIndex()]->values[0].whole, 0,
                     op->getNumRegions() - 1)),
                 {});
    if (isa<BarrierOp, WhileOp>(op)) {
      Arrays carries = copiesOf(op->getOperands());
      while (isa<WhileOp>(op) && carries[0].values[0].whole)
        carries = run(op->getRegion(0).front(), carries);
      return carries;
    }

    SmallVector<const Array *> operands;
    for (Value operand : op->getOperands())
      operands.push_back(arrays[operand].get());
    Arrays results;
    for (Value result : op->getResults())
      results.emplace_back(typeOf(result));
    (*table.find(op))(op, operands, results);
    for (Array &array : results)
      for (Number &number : array.values)
        number = fit(number, array.type.dtype);
    return results;
  }

  Arrays runScan(ScanOp op) {
    Arrays results = copiesOf(op.getInits());
    auto carries = std::ssize(results);
    for (Value stack : op.getResults().drop_front(carries))
      results.emplace_back(typeOf(stack));
    for (int64_t iteration = 0; iteration < op.getLength(); ++iteration) {
      int64_t i = op.getReverse() ? op.getLength() - 1 - iteration : iteration;
      Arrays arguments(results.begin(), results.begin() + carries);
      for (Value x : op.getXs()) {
        std::vector<Number> &slice =
            arguments.emplace_back(*fromMLIR(sliced(x.getType()))).values;
        std::copy_n(arrays[x]->values.begin() + i * std::ssize(slice),
                    slice.size(), slice.begin());
      }
      Arrays yields = run(*op.getBody(), arguments);
      for (int64_t r = 0; r < std::ssize(yields); ++r)
        llvm::copy(yields[r].values,
                   results[r].values.begin() +
                       (r < carries ? 0 : i * std::ssize(yields[r].values)));
    }
    return results;
  }

  OpTable table;
  DenseMap<Value, std::unique_ptr<Array>> arrays;
};

} // namespace

FailureOr<std::vector<HostTensor>> interpret(FuncOp function,
                                             ArrayRef<HostTensor> inputs) {
  if (function->hasAttr(attr::Partitioned))
    return function.emitError(
        "the reference interpreter runs only global programs");
  Interpreter interpreter;
  if (failed(interpreter.checkOps(function)))
    return failure();
  std::vector<HostTensor> outputs;
  for (const Array &result :
       interpreter.run(function.front(), Arrays(inputs.begin(), inputs.end())))
    outputs.push_back(result.toHost());
  return outputs;
}

} // namespace weft::ir
