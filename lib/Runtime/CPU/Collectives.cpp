// Collectives between devices that share an address space. A device reads its
// peers' operands directly.

#include "Combine.h"
#include "Routine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace weft::cpu {

using Kind = CollectiveStep::Kind;

/// The elements in the dimensions from `dim` on.
static int64_t elementsFrom(const Shape &shape, int dim) {
  return Shape(shape.begin() + dim, shape.end()).elements();
}

template <class T>
static const T *operandAt(const Task &task, const Axes &axes,
                          int64_t position) {
  return static_cast<const T *>(
      task.buffersOf(deviceAt(position, axes, task.device))[0]);
}

/// Combines `count` elements at `offset` of the operands of a group.
template <class T>
static void combine(const CollectiveStep &step, const Task &task,
                    int64_t offset, int64_t count, T *out) {
  combine(
      step.combiner, sizeOf(step.axes),
      [&](int64_t position) {
        return operandAt<T>(task, step.axes, position) + offset;
      },
      count, out);
}

/// Each device combines one part, and hands it to the others.
template <class T>
static void allReduce(const CollectiveStep &step, const Task &task,
                      int64_t pieces) {
  int64_t devices = sizeOf(step.axes), own = positionOf(task.device, step.axes);
  auto [begin, end] = shareOf(step.operand.shape.elements(),
                              own * pieces + task.piece, devices * pieces);
  T *part = task.buffer<T>(1) + begin;
  combine(step, task, begin, end - begin, part);
  for (int64_t position = 0; position < devices; ++position) {
    void *result =
        task.buffersOf(deviceAt(position, step.axes, task.device))[1];
    if (position != own)
      std::copy(part, part + (end - begin), static_cast<T *>(result) + begin);
  }
}

/// Calls `copy(row, column, count)` on the runs that make up the task's piece
/// of `total` elements, seen as rows of `width`.
template <class Copy>
static void forEachRun(const Task &task, int64_t pieces, int64_t total,
                       int64_t width, Copy copy) {
  auto [at, end] = shareOf(total, task.piece, pieces);
  while (at < end) {
    int64_t count = std::min(end - at, width - at % width);
    copy(at / width, at % width, count);
    at += count;
  }
}

template <class T>
static void reduceScatter(const CollectiveStep &step, const Task &task,
                          int64_t pieces) {
  const Shape &shape = step.operand.shape;
  int64_t devices = sizeOf(step.axes), own = positionOf(task.device, step.axes);
  int64_t width = elementsFrom(shape, step.splitDim) / devices;
  forEachRun(task, pieces, shape.elements() / devices, width,
             [&](int64_t row, int64_t column, int64_t count) {
               combine(step, task, (row * devices + own) * width + column,
                       count, task.buffer<T>(1) + row * width + column);
             });
}

/// Serves all-gather, all-to-all and permute. What a peer sends is its whole
/// operand or this device's slice of it, and is seen as runs that are
/// contiguous both there and in the result.
static void exchange(const CollectiveStep &step, const Task &task,
                     int64_t pieces) {
  int64_t devices = sizeOf(step.axes), own = positionOf(task.device, step.axes);
  int64_t element = byteWidth(step.operand.dtype);
  Shape sent = step.operand.shape;
  if (step.splitDim >= 0)
    sent = sent.with(step.splitDim, sent[step.splitDim] / devices);
  int64_t total = sent.elements() * element;
  auto widthAt = [&](int dim) {
    return dim < 0 ? total : elementsFrom(sent, dim) * element;
  };
  int64_t split = widthAt(step.splitDim), join = widthAt(step.joinDim);
  int64_t width = std::min(split, join);

  auto receive = [&](int64_t peer, int64_t slot) {
    const auto *source = operandAt<std::byte>(task, step.axes, peer);
    forEachRun(task, pieces, total, width,
               [&](int64_t row, int64_t column, int64_t count) {
                 int64_t at = row * width + column;
                 int64_t from =
                     step.splitDim < 0
                         ? at
                         : (at / split * devices + own) * split + at % split;
                 int64_t to = (at / join * devices + slot) * join + at % join;
                 std::memcpy(task.buffer(1) + to, source + from, count);
               });
  };
  if (step.kind == Kind::Permute)
    return receive(step.sourceFor(task.device), 0);
  for (int64_t peer = 0; peer < devices; ++peer)
    receive(peer, peer);
}

Routine prepareCollective(const CollectiveStep &step, int threads) {
  auto *body = dispatch(step.operand.dtype, [&]<class T>(T) {
    return step.kind == Kind::AllReduce       ? allReduce<T>
           : step.kind == Kind::ReduceScatter ? reduceScatter<T>
                                              : exchange;
  });
  return {threads, step.operand.shape.elements(), 0,
          [&step, body, threads](const Task &task) {
            body(step, task, threads);
            return absl::OkStatus();
          }};
}

} // namespace weft::cpu
