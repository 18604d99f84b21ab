#include "weft/Reference/Interpreter.h"

#include "Array.h"
#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

using namespace reference;

FailureOr<std::vector<HostTensor>> interpret(FuncOp function,
                                             ArrayRef<HostTensor> inputs) {
  if (function->hasAttr(attr::Partitioned))
    return function.emitError(
        "the reference interpreter runs only global programs");
  OpTable table;
  definePointwiseOps(table);
  defineLayoutOps(table);
  defineContractionOps(table);

  DenseMap<Value, std::unique_ptr<Array>> arrays;
  DenseMap<Value, Operation *> lastUser;
  for (Operation &op : function.front())
    for (Value operand : op.getOperands())
      lastUser[operand] = &op;
  for (auto [argument, input] :
       llvm::zip_equal(function.getArguments(), inputs))
    arrays[argument] = std::make_unique<Array>(input);

  for (Operation &op : function.front().without_terminator()) {
    const OpTable::Evaluator *evaluate = table.find(&op);
    if (!evaluate)
      return op.emitOpError("has no meaning in the reference interpreter");
    SmallVector<const Array *> operands;
    for (Value operand : op.getOperands())
      operands.push_back(arrays[operand].get());
    std::vector<Array> results;
    for (Value result : op.getResults())
      results.emplace_back(typeOf(result));
    (*evaluate)(&op, operands, results);

    for (auto [result, array] : llvm::zip(op.getResults(), results)) {
      for (Number &number : array.values)
        number = fit(number, array.type.dtype);
      arrays[result] = std::make_unique<Array>(std::move(array));
    }
    for (Value operand : op.getOperands())
      if (lastUser[operand] == &op)
        arrays.erase(operand);
  }

  std::vector<HostTensor> outputs;
  for (Value result : function.front().back().getOperands())
    outputs.push_back(arrays[result]->toHost());
  return outputs;
}

} // namespace weft::ir
