#include "CommandLine.h"

#include "llvm/Support/ErrorHandling.h"

void weft::tools::exitOnLlvmFailures() {
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { std::get_new_handler()(); });
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { exitWith(reason); });
}
