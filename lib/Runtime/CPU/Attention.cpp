// Attention that never holds more than a block of rows of the scores.
//
// A task takes one key head of one example. Its keys and values are copied
// once into zero-padded scratch, where they stay in cache while blocks of
// queries pass over them. Under a causal mask, a block stops at its last key.

#include "Routine.h"
#include "VectorMath.h"
#include "weft/Executable/HostCode.h"

#include <algorithm>
#include <limits>

namespace weft::cpu {
namespace {

constexpr int64_t QueryBlock = 32;

constexpr int64_t padded(int64_t size) { return (size + 15) / 16 * 16; }

WEFT_BEGIN_INLINED

/// `T` is the type of the arithmetic; `Bytes` the width of a vector.
template <class T, int Bytes>
class HeadTask {
  using Math = VectorMath<T, Bytes>;
  using Vector = typename Math::Vector;
  static constexpr T Infinity = std::numeric_limits<T>::infinity();

public:
  HeadTask(const AttentionStep &step, const Task &task)
      : step(step), task(task), keys(padded(step.keys)),
        width(padded(step.headSize)), example(task.piece / step.keyHeads),
        keyHead(task.piece % step.keyHeads),
        next(reinterpret_cast<T *>(task.scratch)) {}

  void forward() {
    T *k = take(keys * width), *v = take(keys * width);
    T *kT = take(keys * width), *q = take(QueryBlock * width);
    T *scores = take(QueryBlock * keys);
    loadKeys(1, k, kT);
    loadKeys(2, v, nullptr);
    forEachBlock([&](const Rows &rows, int64_t first, int64_t seen) {
      load(0, rows, q, QueryBlock);
      Math::multiply({q, width, 1}, kT, keys, scores, keys, QueryBlock, seen,
                     width, false);
      for (int64_t i = 0; i < rows.count; ++i)
        task.buffer<T>(4)[rows.at(i)] =
            softmax(scores + i * keys, visibleTo(first + i), seen);
      Math::multiply({scores, keys, 1}, v, width, q, width, QueryBlock, width,
                     seen, false);
      store(q, rows, 3);
    });
  }

  void gradient() {
    T *k = take(keys * width), *kT = take(keys * width);
    T *vT = take(keys * width), *dK = take(keys * width);
    T *dV = take(keys * width), *q = take(QueryBlock * width);
    T *dOut = take(QueryBlock * width), *p = take(QueryBlock * keys);
    T *dS = take(QueryBlock * keys);
    loadKeys(1, k, kT);
    loadKeys(2, dV, vT);
    std::fill_n(dK, 2 * keys * width, T(0));
    forEachBlock([&](const Rows &rows, int64_t first, int64_t seen) {
      load(0, rows, q, QueryBlock);
      load(3, rows, dOut, QueryBlock);
      Math::multiply({q, width, 1}, kT, keys, p, keys, QueryBlock, seen, width,
                     false);
      Math::multiply({dOut, width, 1}, vT, keys, dS, keys, QueryBlock, seen,
                     width, false);
      for (int64_t i = 0; i < rows.count; ++i)
        softmaxGradient(p + i * keys, dS + i * keys, visibleTo(first + i), seen,
                        task.buffer<T>(4)[rows.at(i)],
                        task.buffer<T>(5)[rows.at(i)]);
      Math::multiply({p, 1, keys}, dOut, width, dV, width, seen, width,
                     rows.count, true);
      Math::multiply({dS, 1, keys}, q, width, dK, width, seen, width,
                     rows.count, true);
      Math::multiply({dS, keys, 1}, k, width, q, width, QueryBlock, width, seen,
                     false);
      store(q, rows, 6);
    });
    store(dK, keyRows(), 7);
    store(dV, keyRows(), 8);
  }

private:
  /// Evenly spaced rows of headSize elements in an operand or result.
  struct Rows {
    int64_t first, stride, count;
    int64_t at(int64_t i) const { return first + i * stride; }
  };

  T *take(int64_t count) { return std::exchange(next, next + count); }

  Rows keyRows() const {
    return {example * step.keys * step.keyHeads + keyHead, step.keyHeads,
            step.keys};
  }
  int64_t visibleTo(int64_t query) const {
    return step.causal ? std::min(step.keys, query + 1) : step.keys;
  }

  template <class Body>
  void forEachBlock(Body body) {
    int64_t group = step.heads / step.keyHeads;
    for (int64_t head = keyHead * group; head < (keyHead + 1) * group; ++head) {
      for (int64_t first = 0; first < step.queries; first += QueryBlock) {
        int64_t count = std::min(QueryBlock, step.queries - first);
        body(Rows{(example * step.queries + first) * step.heads + head,
                  step.heads, count},
             first, padded(visibleTo(first + count - 1)));
      }
    }
  }

  template <class Body>
  void withStorage(int buffer, Body body) {
    if (step.dtype == DType::BF16)
      body(task.buffer<BFloat16>(buffer));
    else if (step.dtype == DType::F16)
      body(task.buffer<Float16>(buffer));
    else
      body(task.buffer<T>(buffer));
  }

  void load(int buffer, const Rows &rows, T *to, int64_t paddedRows) {
    int64_t size = step.headSize;
    withStorage(buffer, [&](const auto *from) {
      for (int64_t i = 0; i < rows.count; ++i) {
        for (int64_t j = 0; j < size; ++j)
          to[i * width + j] = from[rows.at(i) * size + j];
        std::fill(to + i * width + size, to + (i + 1) * width, T(0));
      }
    });
    std::fill(to + rows.count * width, to + paddedRows * width, T(0));
  }

  void loadKeys(int buffer, T *to, T *transposed) {
    load(buffer, keyRows(), to, keys);
    for (int64_t block = 0; transposed && block < keys; block += 16)
      for (int64_t j = 0; j < width; ++j)
        for (int64_t i = block; i < block + 16; ++i)
          transposed[j * keys + i] = to[i * width + j];
  }

  void store(const T *from, const Rows &rows, int buffer) {
    int64_t size = step.headSize;
    withStorage(buffer, [&]<class Stored>(Stored *to) {
      for (int64_t i = 0; i < rows.count; ++i)
        for (int64_t j = 0; j < size; ++j)
          to[rows.at(i) * size + j] = Stored(from[i * width + j]);
    });
  }

  /// Turns a row of unscaled scores into weights, and returns its logsumexp.
  T softmax(T *row, int64_t visible, int64_t seen) {
    auto *vectors = reinterpret_cast<Vector *>(row);
    int64_t count = seen / Math::Lanes;
    for (int64_t j = 0; j < count; ++j)
      vectors[j] *= T(step.scale);
    std::fill(row + visible, row + seen, -Infinity);
    T largest = Math::max(vectors, count);
    Vector sums = {};
    for (int64_t j = 0; j < count; ++j) {
      vectors[j] -= largest;
      Math::exp(vectors[j]);
      sums += vectors[j];
    }
    T sum = Math::sum(sums);
    for (int64_t j = 0; j < count; ++j)
      vectors[j] *= 1 / sum;
    return largest + std::log(sum);
  }

  /// Turns unscaled scores into weights, and the gradient of the weights into
  /// that of those scores.
  void softmaxGradient(T *p, T *dS, int64_t visible, int64_t seen, T lse,
                       T delta) {
    auto *weights = reinterpret_cast<Vector *>(p);
    auto *gradients = reinterpret_cast<Vector *>(dS);
    auto scale = T(step.scale);
    for (int64_t j = 0; j < seen / Math::Lanes; ++j) {
      weights[j] = weights[j] * scale - lse;
      Math::exp(weights[j]);
      gradients[j] = weights[j] * (gradients[j] - delta) * scale;
    }
    std::fill(p + visible, p + seen, T(0));
    std::fill(dS + visible, dS + seen, T(0));
  }

  const AttentionStep &step;
  const Task &task;
  int64_t keys, width, example, keyHead;
  T *next;
};

template <class T, int Bytes>
void runHead(const AttentionStep &step, const Task &task) {
  HeadTask<T, Bytes> head(step, task);
  step.gradient ? head.gradient() : head.forward();
}

WEFT_END_INLINED

#if defined(__x86_64__)
// Flattening compiles the whole task for the wider instruction set.
[[gnu::target("arch=x86-64-v4"), gnu::flatten]] void
runHeadV4(const AttentionStep &step, const Task &task) {
  runHead<float, 64>(step, task);
}
[[gnu::target("arch=x86-64-v3"), gnu::flatten]] void
runHeadV3(const AttentionStep &step, const Task &task) {
  runHead<float, 32>(step, task);
}
#endif

} // namespace

Routine prepareAttention(const AttentionStep &step) {
  auto *body = runHead<float, 16>;
#if defined(__x86_64__)
  body = hostSupports("x86-64-v4")   ? runHeadV4
         : hostSupports("x86-64-v3") ? runHeadV3
                                     : body;
#endif
  if (step.dtype == DType::F64)
    body = runHead<double, 16>;

  int64_t keys = padded(step.keys), width = padded(step.headSize);
  int64_t scratch = 5 * keys * width + 2 * QueryBlock * (keys + width);
  return {step.batch * step.keyHeads,
          step.batch * step.heads * step.queries * keys * width / 4,
          scratch * byteWidth(accumulatorOf(step.dtype)),
          [&step, body](const Task &task) {
            body(step, task);
            return absl::OkStatus();
          }};
}

} // namespace weft::cpu
