// What NVIDIA's own assembler says of a module.

#ifndef WEFT_TEST_GPUSIM_ASSEMBLER_H
#define WEFT_TEST_GPUSIM_ASSEMBLER_H

#include <string>

namespace gpusim {

struct Assembly {
  bool isValid = false;
  int registers = 0, spillBytes = 0;
  std::string log;
};

/// Runs ptxas for an `architecture` such as 80. Its answers are kept on disk.
Assembly assemble(const std::string &ptx, int architecture);

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_ASSEMBLER_H
