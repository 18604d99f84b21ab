#include "CodeGenerator.h"

#include "weft/Transforms/Epilogue.h"

namespace weft::ir {

void mergeEpilogue(std::vector<Step> &steps, unsigned product) {
  Step fusion = std::move(steps.back());
  steps.pop_back();
  fusion.operands.erase(fusion.operands.begin() + product);
  llvm::append_range(steps.back().operands, fusion.operands);
  llvm::append_range(steps.back().results, fusion.results);
}

namespace {
class NoCode final : public CodeGenerator {
  void add(Operation *op, Executable &executable) override {
    if (std::optional epilogue = attachedEpilogue(op))
      mergeEpilogue(executable.steps, epilogue->product);
  }
  LogicalResult finish(Executable &executable) override {
    executable.hasCode = false;
    return success();
  }
};
} // namespace

std::unique_ptr<CodeGenerator> createNoGenerator() {
  return std::make_unique<NoCode>();
}

} // namespace weft::ir
