#include "weft/Compiler/Pipeline.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "weft/Codegen/EmitExecutable.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Reference/Interpreter.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"
#include "weft/Transforms/Passes.h"
#include "llvm/Support/FileSystem.h"

namespace weft::ir {

std::unique_ptr<MLIRContext> createContext() {
  auto context =
      std::make_unique<MLIRContext>(MLIRContext::Threading::DISABLED);
  context->loadDialect<WeftDialect, mlir::func::FuncDialect>();
  context->printOpOnDiagnostic(false);
  return context;
}

std::string print(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  // Printing with a state also defines the aliases that the text uses.
  mlir::AsmState state(module, mlir::OpPrintingFlags().enableDebugInfo());
  module->print(stream, state);
  return text;
}

static absl::Status checkInstructionSet(const std::string &name) {
  constexpr std::array X86 = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};
  bool isX86 = llvm::is_contained(X86, hostInstructionSet());
  if (hostSupports(name) || (isX86 && llvm::is_contained(X86, name)))
    return absl::OkStatus();
  return invalidArgument(
      "cannot generate code for '", name, "' here; expected ",
      isX86 ? absl::StrJoin(X86, ", ") : hostInstructionSet());
}

/// A failure that offers the user no way out is a fault in Weft.
static absl::Status explain(const std::vector<Diagnostic> &diagnostics,
                            ModuleOp prepared) {
  absl::Status status = toStatus(diagnostics);
  if (llvm::any_of(diagnostics,
                   [](const Diagnostic &d) { return !d.help.empty(); }))
    return status;
  llvm::SmallString<128> path;
  bool saved =
      !llvm::sys::fs::createTemporaryFile("weft-reproducer", "mlir", path) &&
      writeFile(std::string(path), print(prepared)).ok();
  return absl::InternalError(absl::StrCat(
      status.message(), "\n  help: this is a fault in Weft; please report it",
      saved ? absl::StrCat(" with ", path.c_str(),
                           ", which weft-opt and weft-compile read")
            : ""));
}

static absl::Status deliver(std::vector<Diagnostic> warnings,
                            const CompileOptions &options) {
  for (Diagnostic &warning : warnings) {
    if (options.warnings == Warnings::AreErrors)
      warning.severity = Diagnostic::Severity::Error;
    else if (options.warnings == Warnings::Report && options.sink)
      options.sink(warning);
  }
  return toStatus(warnings);
}

absl::StatusOr<Executable> compileModule(ModuleOp module,
                                         const CompileOptions &options) {
  std::string instructionSet = options.instructionSet.empty()
                                   ? hostInstructionSet()
                                   : options.instructionSet;
  WEFT_RETURN_IF_ERROR(options.target == Target::Cpu
                           ? checkInstructionSet(instructionSet)
                           : checkGpuToolchain());

  DiagnosticCollector collector(module.getContext());
  mlir::PassManager prepare(module.getContext()), lower(module.getContext());
  addPreparePhase(prepare, options.uneven);
  if (failed(mlir::verify(module)) || failed(prepare.run(module)))
    return toStatus(collector.diagnostics);
  WEFT_RETURN_IF_ERROR(
      deliver(std::exchange(collector.diagnostics, {}), options));

  mlir::OwningOpRef<ModuleOp> prepared = module.clone();
  addShardPhase(lower);
  addLowerPhase(lower, options.target, options.deterministic);
  std::optional<Executable> executable;
  if (succeeded(lower.run(module)))
    executable =
        emitExecutable(cast<FuncOp>(module.getBody()->front()),
                       {options.target, instructionSet, options.deterministic});
  if (!executable)
    return explain(collector.diagnostics, *prepared);
  WEFT_RETURN_IF_ERROR(deliver(collector.diagnostics, options));
  return *std::move(executable);
}

absl::Status prepareToInterpret(ModuleOp module) {
  DiagnosticCollector collector(module.getContext());
  mlir::PassManager passes(module.getContext());
  for (auto create :
       {createCheckBranches, createCheckCarries, createCheckBarriers,
        createAutodiff, createLiftTaps, createWatchFinite})
    passes.addPass(create());
  bool isReady =
      succeeded(mlir::verify(module)) && succeeded(passes.run(module));
  return isReady ? absl::OkStatus() : toStatus(collector.diagnostics);
}

absl::StatusOr<std::vector<HostTensor>>
interpretModule(ModuleOp module, absl::Span<const HostTensor> inputs) {
  WEFT_RETURN_IF_ERROR(prepareToInterpret(module));
  DiagnosticCollector collector(module.getContext());
  auto function = cast<FuncOp>(module.getBody()->front());
  if (inputs.size() != function.getNumArguments())
    return invalidArgument("expected ", function.getNumArguments(),
                           " inputs, but found ", inputs.size());
  for (auto [port, input] : llvm::zip(Port::argumentsOf(function), inputs))
    if (input.type() != port.globalType())
      return invalidArgument("expected '", port.name(), "' to be ",
                             toString(port.globalType()), ", but found ",
                             toString(input.type()));
  std::optional<std::vector<HostTensor>> outputs =
      interpret(function, ArrayRef(inputs.data(), inputs.size()));
  if (!outputs)
    return toStatus(collector.diagnostics);
  return *std::move(outputs);
}

} // namespace weft::ir
