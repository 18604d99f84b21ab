// The interpreter's tensors, and its table of ops.

#ifndef WEFT_REFERENCE_ARRAY_H
#define WEFT_REFERENCE_ARRAY_H

#include "weft/Dialect/Ops.h"

#include <functional>

namespace weft::ir::reference {

/// Floats use `real`. Bools and integers use `whole`, sign- or zero-extended. A
/// NaN keeps its bits there, for ops that only move it.
struct Number {
  double real = 0;
  int64_t whole = 0;
};

/// `number`, wrapped or rounded to `dtype`.
Number fit(Number number, DType dtype);
Number combine(Combiner combiner, DType dtype, Number earlier, Number later);
/// False if either is NaN.
bool isLess(DType dtype, Number a, Number b);

uint64_t threefry(uint64_t key, uint64_t counter);

using Index = SmallVector<int64_t>;

/// Visits the indices of `shape` in row-major order.
void forEachIndex(const Shape &shape,
                  llvm::function_ref<void(const Index &)> visit);

struct Array {
  explicit Array(const TensorType &type)
      : type(type), values(type.shape.elements()) {}
  explicit Array(const HostTensor &tensor);
  HostTensor toHost() const;

  bool contains(ArrayRef<int64_t> index) const;
  Number &at(ArrayRef<int64_t> index) { return values[offsetOf(index)]; }
  Number at(ArrayRef<int64_t> index) const { return values[offsetOf(index)]; }

  TensorType type;
  std::vector<Number> values;

private:
  size_t offsetOf(ArrayRef<int64_t> index) const;
};

using Operands = ArrayRef<const Array *>;
/// They start as zeros, and are fitted to their dtypes afterward.
using Results = llvm::MutableArrayRef<Array>;

class OpTable {
public:
  using Evaluator = std::function<void(Operation *, Operands, Results)>;

  template <class Op, class Fn>
  void define(Fn evaluate) {
    evaluators[mlir::TypeID::get<Op>()] = [=](Operation *op, Operands x,
                                              Results y) {
      evaluate(cast<Op>(op), x, y);
    };
  }
  const Evaluator *find(Operation *op) const {
    auto entry = evaluators.find(op->getName().getTypeID());
    return entry == evaluators.end() ? nullptr : &entry->second;
  }

private:
  DenseMap<mlir::TypeID, Evaluator> evaluators;
};

void definePointwiseOps(OpTable &table);
void defineLayoutOps(OpTable &table);
void defineContractionOps(OpTable &table);

} // namespace weft::ir::reference

#endif // WEFT_REFERENCE_ARRAY_H
