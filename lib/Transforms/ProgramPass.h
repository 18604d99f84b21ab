// The base of every pass.

#ifndef WEFT_TRANSFORMS_PROGRAMPASS_H
#define WEFT_TRANSFORMS_PROGRAMPASS_H

#include "weft/Dialect/Program.h"
#include "weft/Transforms/Passes.h"

namespace weft::ir {

/// Runs on the module's one function. `Base` is the generated base class.
template <class Base>
class ProgramPass : public Base {
public:
  using Base::Base;

private:
  virtual LogicalResult runOn(FuncOp function) = 0;

  void runOnOperation() final {
    std::optional<FuncOp> function = entryOf(this->getOperation());
    if (!function || failed(runOn(*function)))
      this->signalPassFailure();
  }
};

/// Erases the ops whose results nothing needs.
inline void eraseUnusedOps(FuncOp function) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (mlir::isOpTriviallyDead(&op))
      op.erase();
}

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_PROGRAMPASS_H
