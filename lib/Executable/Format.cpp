#include "weft/Executable/Format.h"

#include "Validate.h"
#include "weft/Support/Checksum.h"
#include "weft/Support/Status.h"

#include <cstring>

namespace weft {
namespace {

constexpr std::string_view Magic = "WEFTEXEC";
constexpr uint64_t Version = 6;

/// Writes or reads values, so that each struct's layout is stated once.
class Archive {
public:
  Archive() = default;
  explicit Archive(std::string_view input) : reading(true), input(input) {}

  template <class... Fields>
  void operator()(Fields &...fields) {
    (visit(fields), ...);
  }

  /// Fields that version `first` added. In an older file they keep their
  /// defaults.
  template <class... Fields>
  void since(uint64_t first, Fields &...fields) {
    if (version >= first)
      (*this)(fields...);
  }

  const bool reading = false;
  uint64_t version = Version;
  bool failed = false;
  std::string_view input;
  std::string output;

private:
  template <class T>
    requires std::is_scalar_v<T>
  void visit(T &value) {
    if (!reading) {
      output.append(reinterpret_cast<char *>(&value), sizeof value);
    } else if (input.size() < sizeof value) {
      failed = true;
    } else {
      failed |= std::is_same_v<T, bool> && uint8_t(input[0]) > 1;
      if (failed)
        return;
      input.copy(reinterpret_cast<char *>(&value), sizeof value);
      input.remove_prefix(sizeof value);
    }
  }

  template <class List>
    requires requires(List list) { list.resize(0); }
  void visit(List &list) {
    uint64_t size = list.size();
    visit(size);
    if (reading) {
      failed |= size > input.size();
      list.clear();
    }
    // It grows as it is read, so a false size takes little memory.
    for (uint64_t i = 0; i < size && !failed; ++i) {
      if (reading)
        list.resize(i + 1);
      visit(list[i]);
    }
  }

  template <class... Kinds>
  void visit(std::variant<Kinds...> &value) {
    uint8_t index = value.index(), next = 0;
    visit(index);
    failed |= index >= sizeof...(Kinds);
    if (reading)
      ((next++ == index ? void(value = Kinds()) : void()), ...);
    std::visit([&](auto &kind) { visit(kind); }, value);
  }

  void visit(Shape &shape) {
    std::vector<int64_t> sizes(shape.begin(), shape.end());
    visit(sizes);
    if (reading)
      shape = sizes;
  }
  void visit(Mesh &mesh) {
    std::vector<Mesh::Dimension> axes = mesh.axes();
    visit(axes);
    if (reading)
      mesh = Mesh(std::move(axes));
  }

  // The order of fields and of Step's alternatives is the format.
  void visit(Mesh::Dimension &x) { (*this)(x.name, x.size); }
  void visit(Axis &x) { (*this)(x.meshAxis, x.stride, x.size); }
  void visit(TensorType &x) { (*this)(x.dtype, x.shape); }
  void visit(Reason &x) { (*this)(x.text, x.location); }
  void visit(Port &x) {
    (*this)(x.name, x.type, x.sharding.dims, x.role, x.reasons, x.stages.axis,
            x.stages.parts);
    since(4, x.path);
  }
  void visit(StageMap::Part &x) { (*this)(x.stage, x.begin, x.end); }
  void visit(ScheduleTask &x) {
    (*this)(x.first, x.length, x.tick, x.microbatch, x.segment);
  }
  void visit(Stage &x) {
    (*this)(x.firstStep, x.endStep, x.turns, x.aliases, x.arenaBytes,
            x.activationBytes, x.layers);
  }
  void visit(Executable::Pipelining &x) {
    (*this)(x.axis, x.schedule, x.chunks, x.microbatches);
  }
  void visit(SendStep &x) { (*this)(x.stage); }
  void visit(ReceiveStep &x) { (*this)(x.stage); }
  void visit(Temporary &x) {
    (*this)(x.type, x.firstStep, x.lastStep, x.isActivation, x.location);
  }
  void visit(Alias &x) { (*this)(x.input, x.output); }
  void visit(SourceLocation &x) { (*this)(x.file, x.line, x.column); }
  void visit(Diagnostic::Note &x) { (*this)(x.location, x.message); }
  void visit(Diagnostic &x) {
    (*this)(x.severity, x.location, x.message, x.notes, x.help, x.paths);
  }
  void visit(BufferRef &x) {
    (*this)(x.space, x.position, x.bytes, x.strides, x.slots);
  }
  void visit(HostKernel &x) { (*this)(x.name, x.offset, x.units, x.unitCost); }
  void visit(HostCode &x) {
    (*this)(x.instructionSet, x.image, x.imports, x.importTables, x.kernels);
  }
  void visit(GpuKernel &x) {
    (*this)(x.symbol, x.ptx, x.blocks, x.threads, x.sharedBytes);
    since(5, x.persistentCluster);
  }
  void visit(GpuTensorMap &x) {
    (*this)(x.buffer, x.first, x.sizes, x.strides, x.boxRows);
  }
  void visit(GpuLaunch &x) {
    (*this)(x.kernel, x.buffers, x.numbers);
    since(5, x.maps);
  }
  void visit(GpuLibraryMatmul &x) {
    (*this)(x.output, x.bias, x.addend, x.sums, x.summed);
  }
  void visit(LaunchSequence &x) {
    (*this)(x.kind, x.cleared, x.launches);
    since(2, x.matmul);
  }
  void visit(KernelChoices &x) {
    (*this)(x.description, x.routines, x.dtypes, x.answers, x.alignment);
  }
  void visit(GpuCode &x) {
    (*this)(x.driverVersion, x.deterministic, x.kernels, x.plans);
  }
  void visit(KernelStep &x) { (*this)(x.kernel); }
  void visit(CopyStep &) {}
  void visit(AxisIndexStep &x) { (*this)(x.axes); }
  void visit(MatmulStep::Strides &x) {
    (*this)(x.batch, x.row, x.column, x.isWide);
  }
  void visit(MatmulStep &x) {
    (*this)(x.operandType, x.batch, x.m, x.n, x.k, x.lhs, x.rhs, x.result,
            x.epilogue);
    since(2, x.allowsTf32);
  }
  void visit(AttentionStep::Columns &x) { (*this)(x.first, x.pitch); }
  void visit(AttentionStep &x) {
    (*this)(x.gradient, x.dtype, x.batch, x.queries, x.keys, x.heads,
            x.keyHeads, x.headSize, x.scale, x.causal, x.window, x.biasBatch,
            x.biasHeads, x.biasGradient, x.segments, x.dropout, x.offsets);
    since(2, x.q, x.k, x.v, x.dq, x.dk, x.dv, x.sumsRows);
    since(5, x.softCap);
  }
  void visit(Work &x) {
    (*this)(x.kind, x.dtype, x.allowsTf32, x.flops, x.bytes);
  }
  void visit(CallStep::Option &x) { (*this)(x.name, x.value); }
  void visit(CallStep &x) {
    if (version >= 3)
      return (*this)(x.name, x.operands, x.results, x.options, x.work);
    // The only such step was a sort.
    TensorType operand;
    bool descending = false;
    (*this)(operand, descending);
    x = {"weft.argsort",
         {operand},
         {{DType::I32, operand.shape}},
         {{"descending", descending}}};
    if (operand.shape.validate().ok() && isKnown(operand.dtype))
      x.work.bytes = double(operand.bytes() + x.results[0].bytes());
  }
  void visit(KernelCheck &x) { (*this)(x.op, x.location, x.program); }
  void visit(LoopStep &x) { (*this)(x.length, x.rounds, x.reverse); }
  void visit(BranchStep &x) { (*this)(x.lengths); }
  void visit(CollectiveStep &x) {
    (*this)(x.kind, x.operand, x.axes, x.targetAxes, x.splitDim, x.joinDim,
            x.combiner, x.sources);
  }
  void visit(Step &x) {
    (*this)(x.work, x.operands, x.results, x.location, x.plan);
    since(6, x.instructions);
  }
  void visit(Executable &x) {
    (*this)(x.name, x.target, x.mesh, x.inputs, x.outputs, x.stages, x.pipeline,
            x.constants, x.code, x.gpu, x.steps, x.hasCode, x.namedValues,
            x.temporaries, x.warnings);
    since(3, x.checks);
    since(4, x.unfusedAttention);
  }
};

/// In version 1, a matmul's first result was always its f32 product, which
/// cuBLASLt wrote, and which was only scratch if there was an epilogue.
void upgradeFromVersion1(Executable &executable) {
  std::vector<KernelChoices> &plans = executable.gpu.plans;
  for (Step &step : executable.steps) {
    if (auto *matmul = std::get_if<MatmulStep>(&step.work);
        matmul && matmul->epilogue >= 0 && !step.results.empty())
      step.results[0] = {};
    if (step.plan >= 0 && step.plan < std::ssize(plans))
      for (LaunchSequence &routine : plans[step.plan].routines)
        if (routine.kind == LaunchSequence::Kind::CublasLt)
          routine.matmul.output = int(step.operands.size());
  }
}

} // namespace

std::string serialize(const Executable &executable) {
  Archive body, header;
  // Writing changes nothing; the reference is mutable only for reading's sake.
  body(const_cast<Executable &>(executable));
  uint64_t version = Version, checksum = checksumOf(body.output);
  header(version, checksum);
  return std::string(Magic) + header.output + body.output;
}

absl::StatusOr<Executable> deserialize(std::string_view bytes) {
  if (!bytes.starts_with(Magic))
    return invalidArgument("not a Weft executable; make one with weft-compile");
  Archive archive(bytes.substr(Magic.size()));
  uint64_t version = 0, checksum = 0;
  archive(version, checksum);
  if (version > Version)
    return invalidArgument("the executable has format version ", version,
                           ", but this Weft reads versions up to ", Version,
                           "; upgrade Weft or compile the program again");
  Executable executable;
  if (version > 0 && checksum == checksumOf(archive.input)) {
    archive.version = version;
    archive(executable);
    if (!archive.failed && archive.input.empty()) {
      if (version == 1)
        upgradeFromVersion1(executable);
      WEFT_RETURN_IF_ERROR(validate(executable));
      return executable;
    }
  }
  return absl::DataLossError(
      "the executable is damaged or cut short; compile the program again");
}

} // namespace weft
