// Generated code, mapped so that it can run.

#ifndef WEFT_RUNTIME_CPU_CODEIMAGE_H
#define WEFT_RUNTIME_CPU_CODEIMAGE_H

#include "weft/Executable/HostCode.h"

#include "absl/status/statusor.h"

#include <memory>

namespace weft::cpu {

class CodeImage {
public:
  static absl::StatusOr<CodeImage> map(const HostCode &code);

  KernelFunction entryOf(const HostKernel &kernel) const {
    return reinterpret_cast<KernelFunction>(pages.get() + kernel.offset);
  }

private:
  std::shared_ptr<std::byte> pages;
};

} // namespace weft::cpu

#endif // WEFT_RUNTIME_CPU_CODEIMAGE_H
