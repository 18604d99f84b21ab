#include "weft/Compiler/Compiler.h"

#include "weft/Compiler/Driver.h"

#include "weft/Support/Status.h"

#include <chrono>

namespace weft {

/// Parses `text`, and returns what `use` makes of the module.
template <class Use>
static std::invoke_result_t<Use, ir::ModuleOp>
withModule(std::string_view text, const std::string &fileName,
           const CompileOptions &options, Use use) {
  if (options.lossChunkTokens < 0)
    return invalidArgument(
        "expected lossChunkTokens to be at least 0, but found ",
        options.lossChunkTokens);
  std::unique_ptr context = ir::createContext();
  WEFT_ASSIGN_OR_RETURN(auto module,
                        ir::parseProgram(text, fileName, context.get()));
  if (options.lossChunkTokens > 0)
    (*module)->setAttr(
        ir::attr::ChunkTokens,
        mlir::Builder(*module).getI64IntegerAttr(options.lossChunkTokens));
  if (options.allowTf32)
    (*module)->setAttr(ir::attr::AllowTf32, mlir::UnitAttr::get(context.get()));
  return use(*module);
}

absl::StatusOr<std::string> toWeftText(std::string_view text,
                                       const std::string &fileName) {
  return withModule(text, fileName, {},
                    [](ir::ModuleOp module) -> absl::StatusOr<std::string> {
                      return ir::print(module);
                    });
}

absl::StatusOr<Executable> compile(std::string_view text,
                                   const std::string &fileName,
                                   const CompileOptions &options) {
  return withModule(text, fileName, options, [&](ir::ModuleOp module) {
    return ir::compileModule(module, options);
  });
}

absl::StatusOr<Plan> plan(std::string_view text, const std::string &fileName,
                          const Topology &topology,
                          const CompileOptions &options) {
  auto start = std::chrono::steady_clock::now();
  WEFT_ASSIGN_OR_RETURN(
      Plan made, withModule(text, fileName, options, [&](ir::ModuleOp module) {
        return ir::planModule(module, topology, options);
      }));
  made.compileSeconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
          .count();
  return made;
}

absl::StatusOr<std::vector<HostTensor>>
interpret(std::string_view text, const std::string &fileName,
          absl::Span<const HostTensor> inputs) {
  return withModule(text, fileName, {}, [&](ir::ModuleOp module) {
    return ir::interpretModule(module, inputs);
  });
}

} // namespace weft
