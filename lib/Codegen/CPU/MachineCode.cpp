#include "MachineCode.h"

#include "Kernels.h"
#include "absl/strings/str_format.h"
#include "weft/Support/Status.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

#include <mutex>

namespace weft::ir::cpu {

constexpr const char *ImportTable = "weft_imports";
constexpr size_t Page = 4096;

static absl::Status toStatus(llvm::Error error) {
  return absl::InternalError(llvm::toString(std::move(error)));
}

static absl::StatusOr<std::unique_ptr<llvm::TargetMachine>>
createMachine(const std::string &instructionSet) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmParser();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return absl::InternalError(error);
  llvm::TargetOptions options;
  // A fused multiply-add would make results depend on what shares a kernel.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, triple.isX86() ? instructionSet : "generic", "", options,
      llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

/// The kernels are already vectorized, and need only tidying.
constexpr const char *Pipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),simplifycfg)";

/// Defines each C function that the code may call as a jump through a table,
/// so that the object refers to nothing outside itself.
static std::string importStubs(const llvm::Triple &triple) {
  std::string text = absl::StrFormat(
      ".text\n.balign 8\n.globl %s\n.hidden %s\n%s: .zero %d\n", ImportTable,
      ImportTable, ImportTable, 8 * hostImports().size());
  for (auto [slot, function] : llvm::enumerate(hostImports()))
    text += triple.isX86()
                ? absl::StrFormat("%s: jmp *%s+%d(%%rip)\n", function.name,
                                  ImportTable, 8 * slot)
                : absl::StrFormat("%s: ldr x16, %s+%d\nbr x16\n", function.name,
                                  ImportTable, 8 * slot);
  return text;
}

namespace {

/// Lays an object's sections out one after another in one page-aligned block.
class ImageMemory final : public llvm::RuntimeDyld::MemoryManager,
                          public llvm::JITSymbolResolver {
public:
  llvm::ArrayRef<std::byte> image() const { return {start, used}; }
  int64_t offsetOf(const void *address) const {
    return static_cast<const std::byte *>(address) - start;
  }

  bool needsToReserveAllocationSpace() override { return true; }
  void reserveAllocationSpace(uintptr_t code, llvm::Align, uintptr_t constants,
                              llvm::Align, uintptr_t data,
                              llvm::Align) override {
    block.resize(code + constants + data + 4 * Page);
    start = block.data() +
            llvm::offsetToAlignedAddr(block.data(), llvm::Align(Page));
  }
  uint8_t *allocateCodeSection(uintptr_t size, unsigned alignment, unsigned,
                               llvm::StringRef) override {
    size_t offset = llvm::alignTo(used, std::max(alignment, 1U));
    used = offset + size;
    return reinterpret_cast<uint8_t *>(start + offset);
  }
  uint8_t *allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                               llvm::StringRef name, bool) override {
    return allocateCodeSection(size, alignment, id, name);
  }
  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string *) override { return false; }

  void lookup(const LookupSet &, OnResolvedFunction resolved) override {
    resolved(LookupResult());
  }
  llvm::Expected<LookupSet>
  getResponsibilitySet(const LookupSet &symbols) override {
    return symbols;
  }

private:
  std::vector<std::byte> block;
  std::byte *start = nullptr;
  size_t used = 0;
};

} // namespace

static absl::Status link(llvm::MemoryBufferRef bytes, HostCode &code) {
  auto object = llvm::object::ObjectFile::createObjectFile(bytes);
  if (!object)
    return toStatus(object.takeError());
  for (const llvm::object::SymbolRef &symbol : (*object)->symbols())
    if (llvm::cantFail(symbol.getFlags()) &
        llvm::object::SymbolRef::SF_Undefined)
      return absl::InternalError("a kernel calls '" +
                                 llvm::cantFail(symbol.getName()).str() +
                                 "', which the runtime does not provide");

  ImageMemory memory;
  llvm::RuntimeDyld linker(memory, memory);
  linker.loadObject(**object);
  linker.resolveRelocations();
  if (linker.hasError())
    return absl::InternalError(linker.getErrorString().str());
  code.image = memory.image();
  code.importTables = {
      memory.offsetOf(linker.getSymbolLocalAddress(ImportTable))};
  for (const HostImport &function : hostImports())
    code.imports.emplace_back(function.name);
  for (auto [number, kernel] : llvm::enumerate(code.kernels))
    kernel.offset =
        memory.offsetOf(linker.getSymbolLocalAddress(kernelSymbol(number)));
  return absl::OkStatus();
}

absl::StatusOr<HostCode> compileToImage(llvm::Module &module,
                                        const std::string &instructionSet,
                                        std::vector<HostKernel> kernels) {
  HostCode code{.instructionSet = instructionSet,
                .kernels = std::move(kernels)};

  WEFT_ASSIGN_OR_RETURN(std::unique_ptr machine, createMachine(instructionSet));
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  module.setModuleInlineAsm(importStubs(module.getTargetTriple()));
  for (llvm::Function &function : module) {
    function.setDoesNotThrow();
    function.addFnAttr("prefer-vector-width", "512");
  }
  optimize(module, *machine, Pipeline);

  auto object = llvm::orc::SimpleCompiler(*machine)(module);
  if (!object)
    return toStatus(object.takeError());
  WEFT_RETURN_IF_ERROR(link(**object, code));
  return code;
}

void append(HostCode &code, const HostCode &part) {
  auto start = int64_t(llvm::alignTo(code.image.size(), Page));
  code.image.resize(start);
  llvm::append_range(code.image, part.image);
  code.imports = part.imports;
  code.importTables.push_back(start + part.importTables[0]);
  for (const HostKernel &kernel : part.kernels)
    code.kernels.emplace_back(kernel).offset += start;
}

} // namespace weft::ir::cpu
