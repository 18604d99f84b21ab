// Runs Weft's passes and phases on MLIR text.

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "weft/Dialect/Ops.h"
#include "weft/Transforms/Passes.h"

int main(int argc, char **argv) {
  weft::ir::registerPassesAndPhases();
  mlir::DialectRegistry registry;
  registry.insert<weft::ir::WeftDialect, mlir::func::FuncDialect>();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Weft's pass driver\n", registry));
}
