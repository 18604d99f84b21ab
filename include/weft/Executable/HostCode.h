// Machine code for CPUs, in a form that needs no linker to load.

#ifndef WEFT_EXECUTABLE_HOSTCODE_H
#define WEFT_EXECUTABLE_HOSTCODE_H

#include "absl/types/span.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace weft {

/// A kernel's work is a range of units, which can run in any order and on any
/// threads without changing the result.
using KernelFunction = void (*)(void *const *buffers, int64_t begin,
                                int64_t end);

struct HostKernel {
  std::string name;
  /// Where its KernelFunction starts in the image.
  int64_t offset = 0;
  int64_t units = 0;
  /// Roughly how many element operations a unit takes.
  int64_t unitCost = 1;
};

/// To load it, copy `image` to the start of a page, write the address of each
/// import into each table, and make the pages executable.
struct HostCode {
  /// As hostInstructionSet() names them.
  std::string instructionSet;
  std::vector<std::byte> image;
  /// Names from hostImports(), in the order of the table.
  std::vector<std::string> imports;
  /// Where arrays of one pointer per import start in the image.
  std::vector<int64_t> importTables;
  std::vector<HostKernel> kernels;
};

/// The best instruction set that this CPU has: "x86-64", "x86-64-v2",
/// "x86-64-v3", "x86-64-v4" or "aarch64".
std::string hostInstructionSet();
/// Whether this CPU runs code for `instructionSet`.
bool hostSupports(const std::string &instructionSet);

/// A function of the C library that kernels may call.
struct HostImport {
  const char *name;
  void *address;
};
absl::Span<const HostImport> hostImports();

} // namespace weft

#endif // WEFT_EXECUTABLE_HOSTCODE_H
