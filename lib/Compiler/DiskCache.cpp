#include "DiskCache.h"

#include "weft/Compiler/Driver.h"
#include "weft/Executable/Format.h"
#include "weft/Support/File.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"

#include <link.h>

namespace weft::ir {

/// The linker's hashes of Weft, MLIR and LLVM. A version number would not tell
/// two builds apart.
static const std::string &buildIds() {
  static const std::string Ids = [] {
    std::string all;
    dl_iterate_phdr(
        [](dl_phdr_info *object, size_t, void *found) {
          std::string notes;
          bool isCompiler = StringRef(object->dlpi_name).contains("libLLVM") ||
                            StringRef(object->dlpi_name).contains("libMLIR");
          for (const ElfW(Phdr) &segment :
               ArrayRef(object->dlpi_phdr, object->dlpi_phnum)) {
            uintptr_t start = object->dlpi_addr + segment.p_vaddr;
            if (segment.p_type == PT_NOTE)
              notes.append(std::bit_cast<const char *>(start), segment.p_memsz);
            isCompiler |= segment.p_type == PT_LOAD &&
                          reinterpret_cast<uintptr_t>(&buildIds) - start <
                              segment.p_memsz;
          }
          if (isCompiler)
            *static_cast<std::string *>(found) += notes;
          return 0;
        },
        &all);
    return all;
  }();
  return Ids;
}

CacheEntry::CacheEntry(const std::string &folder, ModuleOp module,
                       const std::string &settings)
    : folder(folder) {
  llvm::BLAKE3 hash;
  for (const std::string &part : {buildIds(), settings, print(module)}) {
    hash.update(std::to_string(part.size()) + ":");
    hash.update(part);
  }
  path = folder + "/" + llvm::toHex(hash.final<20>(), /*LowerCase=*/true) +
         ".weft";
}

std::optional<Executable> CacheEntry::load() const {
  absl::StatusOr bytes = readFile(path);
  absl::StatusOr<Executable> executable =
      bytes.ok() ? deserialize(*bytes) : bytes.status();
  return executable.ok() ? std::optional(*std::move(executable)) : std::nullopt;
}

absl::Status CacheEntry::store(const Executable &executable) const {
  // If it fails, writing says why.
  std::ignore = llvm::sys::fs::create_directories(folder);
  return writeFile(path, serialize(executable));
}

} // namespace weft::ir
