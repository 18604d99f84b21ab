// What happens when LLVM cannot get memory or threads.

#ifndef WEFT_COMPILER_FATALERRORS_H
#define WEFT_COMPILER_FATALERRORS_H

namespace weft {

/// By default LLVM aborts. From now on it calls the process's new-handler for a
/// lack of memory, and `handler` for the rest. Neither may return.
void onFatalCompilerError(void (*handler)(const char *reason));

} // namespace weft

#endif // WEFT_COMPILER_FATALERRORS_H
