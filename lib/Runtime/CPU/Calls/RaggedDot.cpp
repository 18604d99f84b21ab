// A group's rows, from all of the batch, are gathered into scratch and go
// through a plain matmul. That is made ready for a ladder of row counts, since
// the groups' sizes are known only at run time.

#include "CPU/Call.h"
#include "weft/Executable/Products.h"
#include "weft/Support/Status.h"

#include <cstring>
#include <deque>
#include <map>

namespace weft::cpu {
namespace {

using enum ProductForm;

constexpr int64_t Rung = 64, MaxChunk = 1024;

int64_t aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

/// Neighbouring rows, numbered through all the blocks.
struct Run {
  int64_t first, count;
};
using Runs = std::vector<Run>;

int64_t countOf(const Runs &runs) {
  int64_t count = 0;
  for (const Run &run : runs)
    count += run.count;
  return count;
}

/// The rows of `runs` from the `begin`-th up to the `end`-th.
Runs partOf(const Runs &runs, int64_t begin, int64_t end) {
  Runs part;
  for (int64_t done = 0; const Run &run : runs) {
    int64_t from = std::max<int64_t>(begin - done, 0),
            to = std::min(end - done, run.count);
    if (from < to)
      part.push_back({run.first + from, to - from});
    done += run.count;
  }
  return part;
}

class Kernel {
public:
  Kernel(const RaggedDot &r, const Machine &machine)
      : r(r), round(machine.kernels.round), width(byteWidth(r.dtype)),
        chunk(std::min(MaxChunk, r.batch.elements() * r.rows)),
        pieces(r.form == Weights ? r.shards * r.groups : machine.threads),
        from(r.form == Outputs ? r.inputs : r.outputs),
        to(r.form == Outputs ? r.outputs : r.inputs) {}

  absl::Status prepare(const KernelDispatch &kernels) {
    int64_t own = 0;
    for (int64_t rows = Rung / 4;
         ladder.empty() || ladder.rbegin()->first < chunk;
         rows += std::min(rows, Rung)) {
      int64_t count = std::min(rows, chunk);
      WEFT_ASSIGN_OR_RETURN(
          ladder[count], kernels.prepare(Matmul(stepFor(count), nullptr, 1)));
      own = std::max(own, ladder[count].scratchBytes);
    }
    bool isWeights = r.form == Weights;
    int64_t sums = 4 * (isWeights ? r.inputs * r.outputs : chunk * to);
    firstAt = aligned(own);
    secondAt = firstAt + aligned(chunk * from * width);
    sumsAt = secondAt + aligned(isWeights ? chunk * to * width : 0);
    totalsAt = sumsAt + aligned(sums);
    scratchBytes = totalsAt + (isWeights && isNarrow() ? sums : 0);
    return absl::OkStatus();
  }

  absl::Status run(const Task &task) const {
    std::vector<Runs> groups = findGroups(task);
    if (r.form == Weights)
      return sumWeights(task, groups[task.piece]);
    // The threads get even shares of the rows, however those are routed.
    const Runs &gaps = groups.back();
    auto [firstGap, lastGap] = shareOf(countOf(gaps), task.piece, pieces);
    for (const Run &run : partOf(gaps, firstGap, lastGap))
      std::memset(resultAt(task, run.first * to), 0,
                  run.count * to * byteWidth(r.resultDType));
    auto [begin, end] =
        shareOf(r.batch.elements() * r.shards * r.rows - countOf(gaps),
                task.piece, pieces);
    for (int64_t g = 0, done = 0; g < r.shards * r.groups;
         done += countOf(groups[g++]))
      WEFT_RETURN_IF_ERROR(
          multiplyRows(task, g, partOf(groups[g], begin - done, end - done)));
    return absl::OkStatus();
  }

  int64_t pieceCount() const { return pieces; }
  int64_t scratchBytes = 0;

private:
  bool isNarrow() const { return r.resultDType != DType::F32; }

  const Step &stepFor(int64_t rows) {
    auto strides = [](int64_t row, int64_t column) {
      return MatmulStep::Strides{{}, row, column};
    };
    MatmulStep step{.operandType = r.dtype,
                    .m = rows,
                    .n = to,
                    .k = from,
                    .lhs = strides(from, 1),
                    .rhs =
                        r.form == Outputs ? strides(to, 1) : strides(1, from),
                    .result = strides(to, 1)};
    if (r.form == Weights)
      step = {.operandType = r.dtype,
              .m = r.inputs,
              .n = r.outputs,
              .k = rows,
              .lhs = strides(1, r.inputs),
              .rhs = strides(r.outputs, 1),
              .result = strides(r.outputs, 1)};
    return steps.emplace_back(Step{
        step, std::vector<BufferRef>(2), {{.bytes = 4 * step.m * step.n}}});
  }

  /// The rows of each group of each shard, and last those of none. Bounds that
  /// are out of range or out of order are clamped.
  std::vector<Runs> findGroups(const Task &task) const {
    const int32_t *starts = task.buffer<int32_t>(RaggedDot::StartsSlot),
                  *ends = task.buffer<int32_t>(RaggedDot::EndsSlot);
    std::vector<Runs> groups(r.shards * r.groups + 1);
    for (int64_t block = 0; block < r.batch.elements() * r.shards; ++block) {
      int64_t done = 0;
      auto add = [&](Runs &runs, int64_t bound) {
        int64_t end = std::clamp(bound, done, r.rows);
        if (end > done)
          runs.push_back({block * r.rows + done, end - done});
        done = end;
      };
      for (int64_t g = 0; g < r.groups; ++g) {
        add(groups.back(), starts[block * r.groups + g]);
        add(groups[block % r.shards * r.groups + g],
            ends[block * r.groups + g]);
      }
      add(groups.back(), r.rows);
    }
    return groups;
  }

  std::byte *resultAt(const Task &task, int64_t element) const {
    return task.buffer(RaggedDot::Operands) +
           element * byteWidth(r.resultDType);
  }

  void store(const float *sums, std::byte *result, int64_t count) const {
    if (isNarrow())
      round(sums, reinterpret_cast<BFloat16 *>(result), count);
    else
      std::memcpy(result, sums, 4 * count);
  }

  /// Copies rows of `columns` from an operand, and zeros up to `rows` of them.
  std::byte *gather(const Task &task, int slot, int64_t columns,
                    const Runs &runs, int64_t rows) const {
    std::byte *start = task.scratch + (slot == 0 ? firstAt : secondAt),
              *next = start;
    int64_t pitch = columns * width;
    for (const Run &run : runs)
      next = std::copy_n(task.buffer(slot) + run.first * pitch,
                         run.count * pitch, next);
    std::fill(next, start + rows * pitch, std::byte());
    return start;
  }

  static absl::Status multiply(const Routine &matmul, const Task &task,
                               std::array<void *, 3> buffers) {
    for (int64_t piece = 0; piece < matmul.pieces; ++piece)
      WEFT_RETURN_IF_ERROR(matmul.run(
          {0, piece, buffers.data(), std::ssize(buffers), task.scratch, 0}));
    return absl::OkStatus();
  }

  /// Calls `body` with even parts of the rows, and the rung for each.
  template <class Body>
  absl::Status forEachChunk(const Runs &runs, Body body) const {
    int64_t count = countOf(runs), chunks = (count + chunk - 1) / chunk;
    for (int64_t i = 0; i < chunks; ++i) {
      auto [begin, end] = shareOf(count, i, chunks);
      const auto &[rows, matmul] = *ladder.lower_bound(end - begin);
      WEFT_RETURN_IF_ERROR(body(partOf(runs, begin, end), rows, matmul));
    }
    return absl::OkStatus();
  }

  absl::Status multiplyRows(const Task &task, int64_t group,
                            const Runs &all) const {
    return forEachChunk(
        all,
        [&](const Runs &runs, int64_t rows,
            const Routine &matmul) -> absl::Status {
          auto *sums = reinterpret_cast<float *>(task.scratch + sumsAt);
          WEFT_RETURN_IF_ERROR(
              multiply(matmul, task,
                       {gather(task, 0, from, runs, rows),
                        task.buffer(1) + group * from * to * width, sums}));
          for (const Run &run : runs) {
            store(sums, resultAt(task, run.first * to), run.count * to);
            sums += run.count * to;
          }
          return absl::OkStatus();
        });
  }

  absl::Status sumWeights(const Task &task, const Runs &all) const {
    int64_t size = r.inputs * r.outputs;
    std::byte *result = resultAt(task, task.piece * size);
    auto *totals = reinterpret_cast<float *>(
             isNarrow() ? task.scratch + totalsAt : result),
         *sums = totals;
    if (all.empty())
      std::fill_n(totals, size, 0.F);
    WEFT_RETURN_IF_ERROR(forEachChunk(
        all, [&](const Runs &runs, int64_t rows, const Routine &matmul) {
          absl::Status status =
              multiply(matmul, task,
                       {gather(task, 1, r.inputs, runs, rows),
                        gather(task, 0, r.outputs, runs, rows), sums});
          if (sums != totals)
            std::transform(sums, sums + size, totals, totals, std::plus());
          sums = reinterpret_cast<float *>(task.scratch + sumsAt);
          return status;
        }));
    if (isNarrow())
      store(totals, result, size);
    return absl::OkStatus();
  }

  RaggedDot r;
  decltype(KernelDispatch::round) round;
  int64_t width, chunk, pieces;
  /// The lengths of the first operand's rows, and of the other tensor's.
  int64_t from, to;
  /// The matmuls refer to these.
  std::deque<Step> steps;
  std::map<int64_t, Routine> ladder;
  /// Offsets in the scratch, which starts with the matmul's own.
  int64_t firstAt = 0, secondAt = 0, sumsAt = 0, totalsAt = 0;
};

} // namespace

absl::StatusOr<Routine> prepareRaggedDot(const CallStep &call,
                                         const Machine &machine) {
  std::optional r = RaggedDot::of(call);
  if (!r || (r->dtype != DType::F32 && r->dtype != DType::BF16))
    return unsuited(call);
  auto kernel = std::make_shared<Kernel>(*r, machine);
  WEFT_RETURN_IF_ERROR(kernel->prepare(machine.kernels));
  return Routine{kernel->pieceCount(),
                 int64_t(std::min(r->flops(r->rows) / 16, 0x1p60)),
                 kernel->scratchBytes,
                 [kernel](const Task &task) { return kernel->run(task); }};
}

} // namespace weft::cpu
