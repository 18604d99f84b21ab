// Gives each step a plan, which equal steps share, and compiles the kernels.

#include "../CodeGenerator.h"
#include "../Kernels.h"
#include "Plans.h"
#include "Toolchain.h"
#include "llvm/Support/ThreadPool.h"

#include <map>

namespace weft::ir {
namespace {

using namespace gpu;

class GpuGenerator final : public CodeGenerator {
public:
  GpuGenerator(TargetAttr target, const CodeOptions &options)
      : deterministic(options.deterministic),
        drafts{target, options.detail == CodeOptions::Detail::Code} {}

  void add(Operation *op, Executable &executable) override {
    if (hasEpilogue(op) || !isa<FusionOp, DotOp, AttentionOp, AttentionGradOp,
                                FusedAttentionOp, ArgsortOp>(op))
      return;
    std::vector<uintptr_t> key = structureOf(op);
    Values values = op->getOperands();
    std::optional epilogue = attachedEpilogue(op);
    if (epilogue) {
      mergeEpilogue(executable.steps, epilogue->product);
      llvm::append_range(key, structureOf(epilogue->dot));
      key.push_back(epilogue->product);
      values.erase(values.begin() + epilogue->product);
      values.insert(values.begin(),
                    {epilogue->dot.getLhs(), epilogue->dot.getRhs()});
      values.push_back(epilogue->dot);
    }
    llvm::append_range(values, op->getResults());

    Step &step = executable.steps.back();
    for (const BufferRef &buffer :
         llvm::concat<const BufferRef>(step.operands, step.results))
      key.push_back(PlanBuilder::alignmentOf(buffer));
    auto [entry, isNew] = numbers.try_emplace(key, int(scratchBytes.size()));
    if (isNew) {
      PlanBuilder builder(step, values, !deterministic && isUnreplicated(op),
                          drafts);
      plan(builder, op, step, epilogue);
      executable.gpu.plans.push_back(std::move(builder.plan));
      scratchBytes.push_back(builder.scratchBytes);
    }
    step.plan = entry->second;
    if (scratchBytes[step.plan] > 0)
      step.results.push_back({BufferRef::Space::Arena,
                              executable.stages.back().arenaBytes,
                              scratchBytes[step.plan]});
  }

  LogicalResult finish(Executable &executable) override {
    for (Stage &stage : executable.stages) {
      int64_t most = 0;
      for (int64_t i = stage.firstStep; i < stage.endStep; ++i)
        if (int plan = executable.steps[i].plan; plan >= 0)
          most = std::max(most, scratchBytes[plan]);
      stage.arenaBytes += most;
    }
    executable.gpu.deterministic = deterministic;
    for (const KernelDraft &draft : drafts.all) {
      if (draft.kernel.sharedBytes > drafts.target.getSharedBytes())
        return refuseSharedMemory(draft.kernel);
      executable.gpu.kernels.push_back(draft.kernel);
    }
    executable.hasCode = drafts.needCode;
    return drafts.needCode ? compile(executable.gpu) : success();
  }

private:
  mlir::InFlightDiagnostic error() const {
    return mlir::emitError(mlir::UnknownLoc::get(drafts.target.getContext()));
  }

  LogicalResult refuseSharedMemory(const GpuKernel &kernel) const {
    (error() << "the kernel " << kernel.symbol << " needs "
             << kernel.sharedBytes
             << " bytes of shared memory, but the target has "
             << drafts.target.getSharedBytes())
            .attachNote()
        << "help: raise `shared` in " << attr::Target;
    return failure();
  }

  LogicalResult compile(GpuCode &code) {
    code.driverVersion = driverVersion();
    std::string architecture = drafts.target.getArchitecture().str();
    std::vector<absl::StatusOr<std::string>> texts(drafts.all.size());
    llvm::DefaultThreadPool pool;
    for (size_t i = 0; i < texts.size(); ++i)
      pool.async([&, i] {
        texts[i] = std::exchange(drafts.all[i].job, {})(architecture);
      });
    pool.wait();
    for (auto [kernel, text] : llvm::zip(code.kernels, texts)) {
      if (!text.ok())
        return error() << std::string(text.status().message());
      kernel.ptx += *text;
    }
    return success();
  }

  /// Replicas that added in different orders would drift apart.
  static bool isUnreplicated(Operation *op) {
    bool found = false;
    op->walk(
        [&](Operation *inner) { found |= inner->hasAttr(attr::Unreplicated); });
    return found;
  }

  static bool hasEpilogue(Operation *op) {
    Operation *next = op->getNextNode();
    while (isa<ReshapeOp>(next))
      next = next->getNextNode();
    return isa<DotOp>(op) && attachedEpilogue(next);
  }

  static void plan(PlanBuilder &builder, Operation *op, const Step &step,
                   const std::optional<Epilogue> &epilogue) {
    if (const auto *matmul = std::get_if<MatmulStep>(&step.work))
      return planMatmul(builder, *matmul, epilogue);
    if (const auto *attention = std::get_if<AttentionStep>(&step.work))
      return planAttention(builder, *attention);
    if (const auto *sort = std::get_if<SortStep>(&step.work))
      return planSort(builder, *sort);
    auto fusion = cast<FusionOp>(op);
    builder.plan.description =
        nameOf(fusion) + " " + toString(typeOf(fusion.getResults().back()));
    builder.plan.routines = {
        {.launches = {launchFusion(builder, fusion, builder.buffers())}}};
    if (!builder.obstacle.empty()) {
      builder.plan.routines[0].kind = GpuRoutine::Kind::Plain;
      builder.plan.description += " (plain kernel: " + builder.obstacle + ")";
    }
  }

  bool deterministic;
  KernelDrafts drafts;
  std::map<std::vector<uintptr_t>, int> numbers;
  /// For each plan. All scratch lies at the arena's end.
  std::vector<int64_t> scratchBytes;
};

} // namespace

std::unique_ptr<CodeGenerator> createGpuGenerator(TargetAttr target,
                                                  const CodeOptions &options) {
  return std::make_unique<GpuGenerator>(target, options);
}

} // namespace weft::ir
