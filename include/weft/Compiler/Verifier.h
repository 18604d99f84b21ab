// Checks a partitioned program against the one-device program, op by op.
//
// Comparing only final results would either miss faults or cry wolf: a last bit
// of a sum can flip a comparison, or the sign of an Adam update. So the sharded
// program hands out the result of every sum, and the one-device program goes on
// from those. Each op is then judged on the same operands.
//
// That hides a near tie in a topK, which those last bits can turn. So a program
// with one also runs on one device from its own sums, and a choice that then
// differs is reported as a tie.

#ifndef WEFT_COMPILER_VERIFIER_H
#define WEFT_COMPILER_VERIFIER_H

#include "weft/Compiler/Driver.h"
#include "weft/Runtime/Runtime.h"

namespace weft::ir {

class Verifier {
public:
  /// Copies the traced `module`, whose context must outlive the verifier.
  Verifier(ModuleOp module, CompileOptions options, DiagnosticSink onTie = {});
  ~Verifier();

  /// The inputs must be sharded like those of the module's executable.
  absl::Status check(Runtime &runtime, const std::vector<DeviceTensor> &inputs);

private:
  struct Trial;
  absl::StatusOr<std::unique_ptr<Trial>> prepare(Runtime &runtime,
                                                 bool everyOp);

  mlir::OwningOpRef<ModuleOp> traced;
  CompileOptions options;
  DiagnosticSink onTie;
  std::unique_ptr<Trial> sums;
};

} // namespace weft::ir

#endif // WEFT_COMPILER_VERIFIER_H
