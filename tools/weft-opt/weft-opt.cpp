// Runs Weft's passes and phases on MLIR text.

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "weft/Compiler/Driver.h"
#include "weft/Dialect/Ops.h"
#include "weft/Import/StableHlo.h"
#include "weft/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

static int fail(const std::string &message) {
  llvm::errs() << message << "\n";
  return 1;
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  weft::ir::registerPassesAndPhases();
  mlir::DialectRegistry registry;
  registry.insert<weft::ir::WeftDialect, mlir::func::FuncDialect>();
  auto [inputName, outputName] = mlir::registerAndParseCLIOptions(
      argc, argv, "Weft's pass driver\n", registry);
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return mlir::asMainReturnCode(
        mlir::MlirOptMain(argc, argv, inputName, outputName, registry));

  std::string error;
  std::unique_ptr input = mlir::openInputFile(inputName, &error);
  if (!input)
    return fail(error);
  absl::StatusOr text = weft::ir::checkedText(input->getBuffer(), inputName);
  if (text.ok() && weft::ir::isStableHlo(*text))
    text = weft::toWeftText(*text, inputName);
  if (!text.ok())
    return fail(std::string(text.status().message()));
  input =
      llvm::MemoryBuffer::getMemBufferCopy(*text, input->getBufferIdentifier());
  std::unique_ptr output = mlir::openOutputFile(outputName, &error);
  if (!output)
    return fail(error);
  if (failed(
          mlir::MlirOptMain(output->os(), std::move(input), registry, config)))
    return 1;
  output->keep();
  return 0;
}
