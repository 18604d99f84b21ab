#include "CodeGenerator.h"

namespace weft::ir {

namespace {
class NoCode final : public CodeGenerator {
  void add(Operation *, Executable &) override {}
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
