#include "weft/Compiler/FatalErrors.h"

#include "llvm/Support/ErrorHandling.h"

void weft::onFatalCompilerError(void (*handler)(const char *reason)) {
  static decltype(handler) installed;
  installed = handler;
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { std::get_new_handler()(); });
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { installed(reason); });
}
