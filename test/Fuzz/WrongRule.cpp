// The linker sends calls of ReduceOp::factorRule here, so the library needs no
// hook for faults.

#include "WrongRule.h"

#include "weft/Dialect/Ops.h"

namespace weft::test {

FactorRule realRule(ir::ReduceOp *op) asm("__real_" WEFT_WRAPPED);
FactorRule plantedRule(ir::ReduceOp *op) asm("__wrap_" WEFT_WRAPPED);

FactorRule plantedRule(ir::ReduceOp *op) {
  FactorRule rule = realRule(op);
  if (WrongRule::isPlanted)
    rule.combiner = Combiner::Sum;
  return rule;
}

} // namespace weft::test
