// Cuts a program that compiles wrongly down to the few ops that show it.

#ifndef WEFT_TEST_FUZZ_SHRINK_H
#define WEFT_TEST_FUZZ_SHRINK_H

#include "weft/Support/HostTensor.h"

#include <string>
#include <vector>

namespace weft::test {

struct Reproducer {
  std::string text;
  std::vector<HostTensor> inputs;

  /// Whether the reference interpreter runs it, and the compiler refuses it or
  /// gives some device another result.
  bool fails() const;
  /// A smaller one that fails, if this one does.
  Reproducer shrink() const;
  /// Writes `stem`.mlir and `stem`.safetensors, for weft-compile and weft-run.
  bool save(const std::string &stem) const;
};

/// "weft.add" and so on.
std::vector<std::string> allOpNames();

} // namespace weft::test

#endif // WEFT_TEST_FUZZ_SHRINK_H
