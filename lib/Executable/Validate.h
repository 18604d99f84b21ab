// Checks that the parts of a stored executable fit together.

#ifndef WEFT_EXECUTABLE_VALIDATE_H
#define WEFT_EXECUTABLE_VALIDATE_H

#include "weft/Executable/Executable.h"

#include "absl/status/status.h"

namespace weft {

/// It cannot check what the machine code does with its buffers.
absl::Status validate(const Executable &executable);

} // namespace weft

#endif // WEFT_EXECUTABLE_VALIDATE_H
