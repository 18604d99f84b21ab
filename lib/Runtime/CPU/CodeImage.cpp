#include "CodeImage.h"

#include "absl/strings/str_cat.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace weft::cpu {

absl::StatusOr<CodeImage> CodeImage::map(const HostCode &code) {
  CodeImage image;
  size_t size = code.image.size();
  if (size == 0)
    return image;
  if (!hostSupports(code.instructionSet))
    return absl::FailedPreconditionError(
        absl::StrCat("the executable needs a CPU with ", code.instructionSet,
                     ", but this one has ", hostInstructionSet(),
                     "\n  help: compile it here, or with --instruction-set=",
                     hostInstructionSet()));

  void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    return absl::ResourceExhaustedError("no memory is left for the kernels");
  auto *bytes = static_cast<std::byte *>(start);
  image.pages.reset(bytes, [size](std::byte *pages) { munmap(pages, size); });
  std::ranges::copy(code.image, bytes);

  std::byte *slot = bytes;
  absl::Span<const HostImport> provided = hostImports();
  for (const std::string &name : code.imports) {
    const auto *found = std::ranges::find(provided, name, &HostImport::name);
    if (found == provided.end())
      return absl::FailedPreconditionError(
          absl::StrCat("the executable calls '", name,
                       "', which this version of Weft does not provide"));
    for (int64_t table : code.importTables)
      std::memcpy(slot + table, static_cast<const void *>(&found->address),
                  sizeof found->address);
    slot += sizeof found->address;
  }
  if (mprotect(start, size, PROT_READ | PROT_EXEC) != 0)
    return absl::PermissionDeniedError(
        "the system does not let this process run generated code");
  __builtin___clear_cache(static_cast<char *>(start),
                          static_cast<char *>(start) + size);
  return image;
}

} // namespace weft::cpu
