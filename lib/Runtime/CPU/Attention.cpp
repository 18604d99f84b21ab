// Attention that never holds more than a block of rows of the scores.
//
// A task takes one key head of one example. Its keys and values are copied once
// into zero-padded scratch, where they stay in cache while blocks of queries
// pass over them. A block visits only the keys that its causal mask and window
// let it see.

#include "Routine.h"
#include "VectorMath.h"
#include "weft/Executable/HostCode.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace weft::cpu {
namespace {

constexpr int64_t QueryBlock = 32;

constexpr int64_t padded(int64_t size) { return (size + 15) / 16 * 16; }

using Slots = AttentionStep::Slots;

/// The examples that share a bias take turns to add to its gradient.
bool sumsOverExamples(const AttentionStep &step) {
  return step.biasGradient && step.biasBatch < step.batch;
}

WEFT_BEGIN_INLINED

/// The low word of weft.threefry, for a counter below 2^32.
uint32_t randomWord(uint64_t seed, uint32_t counter) {
  auto a = uint32_t(seed >> 32), b = uint32_t(seed), c = a ^ b ^ 0x1bd11bda;
  uint32_t x = a, y = counter + b;
  auto mix = [&](int by) { y = std::rotl(y, by) ^ (x += y); };
  auto rounds = [&](bool odd, uint32_t first, uint32_t second) {
    mix(odd ? 13 : 17), mix(odd ? 15 : 29), mix(odd ? 26 : 16),
        mix(odd ? 6 : 24);
    x += first, y += second;
  };
  rounds(true, b, c + 1), rounds(false, c, a + 2), rounds(true, a, b + 3);
  rounds(false, b, c + 4), rounds(true, c, a + 5);
  return y;
}

/// `T` is the type of the arithmetic; `Bytes` the width of a vector.
template <class T, int Bytes>
class HeadTask {
  using Math = VectorMath<T, Bytes>;
  using Vector = typename Math::Vector;
  static constexpr T Infinity = std::numeric_limits<T>::infinity();

public:
  HeadTask(const AttentionStep &step, const Task &task, int64_t example)
      : step(step), task(task), slots(step), keys(padded(step.keys)),
        width(padded(step.headSize)), example(example),
        keyHead(task.piece % step.keyHeads),
        next(reinterpret_cast<T *>(task.scratch)) {
    if (step.offsets) {
      firstKey = task.buffer<int32_t>(slots.offsets)[1];
      lead = task.buffer<int32_t>(slots.offsets)[0] - firstKey;
    }
  }

  void forward() {
    T *k = take(keys * width), *v = take(keys * width),
      *kT = take(keys * width);
    T *q = take(QueryBlock * width), *scores = take(QueryBlock * keys),
      *kept = take(keys);
    loadKeys(Slots::K, k, kT);
    loadKeys(Slots::V, v, nullptr);
    forEachBlock([&](const Block &block) {
      int64_t seen = block.end - block.begin;
      load(Slots::Q, block.rows, q, QueryBlock);
      Math::multiply({q, width, 1}, kT + block.begin, keys, scores, keys,
                     QueryBlock, seen, width, false);
      for (int64_t i = 0; i < block.rows.count; ++i) {
        T *row = scores + i * keys;
        finishScores(row, block, i);
        task.buffer<T>(slots.results + 1)[block.rows.at(i)] =
            softmax(row, seen);
        if (drawDropout(kept, block, i))
          scale(row, kept, seen);
      }
      Math::multiply({scores, keys, 1}, v + block.begin * width, width, q,
                     width, QueryBlock, width, seen, false);
      store(q, block.rows, slots.results);
    });
  }

  void gradient() {
    T *k = take(keys * width), *kT = take(keys * width),
      *vT = take(keys * width);
    T *dK = take(keys * width), *dV = take(keys * width);
    T *q = take(QueryBlock * width), *dOut = take(QueryBlock * width);
    T *p = take(QueryBlock * keys), *dS = take(QueryBlock * keys),
      *kept = take(keys);
    loadKeys(Slots::K, k, kT);
    loadKeys(Slots::V, dV, vT);
    std::fill_n(dK, 2 * keys * width, T(0));
    forEachBlock([&](const Block &block) {
      int64_t seen = block.end - block.begin, count = block.rows.count,
              first = block.begin * width;
      load(Slots::Q, block.rows, q, QueryBlock);
      load(Slots::DOut, block.rows, dOut, QueryBlock);
      Math::multiply({q, width, 1}, kT + block.begin, keys, p, keys, QueryBlock,
                     seen, width, false);
      Math::multiply({dOut, width, 1}, vT + block.begin, keys, dS, keys,
                     QueryBlock, seen, width, false);
      for (int64_t i = 0; i < count; ++i)
        softmaxGradient(p + i * keys, dS + i * keys, kept, block, i);
      Math::multiply({p, 1, keys}, dOut, width, dV + first, width, seen, width,
                     count, true);
      Math::multiply({dS, 1, keys}, q, width, dK + first, width, seen, width,
                     count, true);
      Math::multiply({dS, keys, 1}, k + first, width, q, width, QueryBlock,
                     width, seen, false);
      store(q, block.rows, slots.results);
    });
    store(dK, keyRows(), slots.results + 1);
    store(dV, keyRows(), slots.results + 2);
  }

private:
  /// Evenly spaced rows of headSize elements in an operand or result.
  struct Rows {
    int64_t first, stride, count;
    int64_t at(int64_t i) const { return first + i * stride; }
  };

  /// Queries of one head, and the whole vectors of keys that they may see. A
  /// row of its scores starts at key `begin`.
  struct Block {
    Rows rows;
    int64_t head, firstQuery, begin, end;
  };

  T *take(int64_t count) { return std::exchange(next, next + count); }

  Rows keyRows() const {
    return {example * step.keys * step.keyHeads + keyHead, step.keyHeads,
            step.keys};
  }

  int64_t window() const { return std::min(step.window, Shape::MaxElements); }
  int64_t firstVisible(int64_t query) const {
    return step.window > 0
               ? std::clamp<int64_t>(query + lead - window() + 1, 0, step.keys)
               : 0;
  }

  int64_t endOfVisible(int64_t query) const {
    int64_t ahead = step.causal ? 1 : window();
    return ahead > 0 ? std::clamp<int64_t>(query + lead + ahead, 0, step.keys)
                     : step.keys;
  }

  template <class Body>
  void forEachBlock(Body body) {
    int64_t group = step.heads / step.keyHeads;
    for (int64_t head = keyHead * group; head < (keyHead + 1) * group; ++head)
      for (int64_t first = 0; first < step.queries; first += QueryBlock) {
        int64_t count = std::min(QueryBlock, step.queries - first),
                end = padded(
                    std::max<int64_t>(endOfVisible(first + count - 1), 1));
        body(Block{{(example * step.queries + first) * step.heads + head,
                    step.heads, count},
                   head,
                   first,
                   std::min(firstVisible(first) / 16 * 16, end - 16),
                   end});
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

  T *biasRow(int buffer, const Block &block, int64_t i) const {
    int64_t matrix =
        example % step.biasBatch * step.biasHeads + block.head % step.biasHeads;
    return task.buffer<T>(buffer) +
           (matrix * step.queries + block.firstQuery + i) * step.keys;
  }

  static void scale(T *row, const T *factors, int64_t count) {
    for (int64_t j = 0; j < count; ++j)
      row[j] *= factors[j];
  }

  /// Scales a row of products, adds its bias, and hides the keys that it cannot
  /// see.
  void finishScores(T *row, const Block &block, int64_t i) {
    int64_t query = block.firstQuery + i, seen = block.end - block.begin;
    int64_t to = endOfVisible(query) - block.begin,
            from = std::min(firstVisible(query) - block.begin, to);
    auto *vectors = reinterpret_cast<Vector *>(row);
    for (int64_t j = 0; j < seen / Math::Lanes; ++j)
      vectors[j] *= T(step.scale);
    if (step.biasBatch > 0) {
      const T *bias = biasRow(slots.bias, block, i) + block.begin;
      for (int64_t j = from; j < to; ++j)
        row[j] += bias[j];
    }
    if (step.segments) {
      int32_t own =
          task.buffer<int32_t>(slots.segments)[example * step.queries + query];
      const int32_t *theirs = task.buffer<int32_t>(slots.segments + 1) +
                              example * step.keys + block.begin;
      for (int64_t j = from; j < to; ++j)
        row[j] = theirs[j] == own ? row[j] : -Infinity;
    }
    std::fill(row, row + from, -Infinity);
    std::fill(row + to, row + seen, -Infinity);
  }

  /// If there is dropout, fills `kept` with the factor of each weight of the
  /// row.
  bool drawDropout(T *kept, const Block &block, int64_t i) {
    if (step.dropout == 0)
      return false;
    uint64_t seed = task.buffer<uint64_t>(slots.seeds)[block.rows.at(i)];
    auto threshold = uint32_t(std::ldexp(step.dropout, 32));
    auto factor = T(1 / (1 - step.dropout));
    for (int64_t j = 0; j < block.end - block.begin; ++j)
      kept[j] =
          randomWord(seed, uint32_t(firstKey + block.begin + j)) >= threshold
              ? factor
              : 0;
    return true;
  }

  /// Turns a row of scores into weights, and returns its logsumexp.
  static T softmax(T *row, int64_t seen) {
    auto *vectors = reinterpret_cast<Vector *>(row);
    int64_t count = seen / Math::Lanes;
    T largest =
        std::max(Math::max(vectors, count), std::numeric_limits<T>::lowest());
    Vector sums = {};
    for (int64_t j = 0; j < count; ++j) {
      vectors[j] -= largest;
      Math::exp(vectors[j]);
      sums += vectors[j];
    }
    T sum = Math::sum(sums);
    // Only a query that sees nothing has a sum of 0.
    sum += T(sum == 0);
    for (int64_t j = 0; j < count; ++j)
      vectors[j] *= 1 / sum;
    return largest + std::log(sum);
  }

  /// Turns a row of products into the weights that were applied, and the
  /// gradient of those weights into that of the products.
  void softmaxGradient(T *p, T *dS, T *kept, const Block &block, int64_t i) {
    int64_t seen = block.end - block.begin;
    T lse = task.buffer<T>(Slots::Lse)[block.rows.at(i)],
      delta = task.buffer<T>(Slots::Delta)[block.rows.at(i)];
    auto *weights = reinterpret_cast<Vector *>(p),
         *gradients = reinterpret_cast<Vector *>(dS);
    finishScores(p, block, i);
    bool drops = drawDropout(kept, block, i);
    if (drops)
      scale(dS, kept, seen);
    for (int64_t j = 0; j < seen / Math::Lanes; ++j) {
      // Only the zeroed rows that pad a batch can exceed their lse.
      weights[j] = weights[j] > lse ? Vector{} : weights[j] - lse;
      Math::exp(weights[j]);
      gradients[j] = weights[j] * (gradients[j] - delta);
    }
    if (step.biasGradient) {
      T *dBias = biasRow(slots.results + 3, block, i);
      if (example < step.biasBatch)
        std::fill_n(dBias, step.keys, T(0));
      for (int64_t j = block.begin; j < std::min(block.end, step.keys); ++j)
        dBias[j] += dS[j - block.begin];
    }
    for (int64_t j = 0; j < seen / Math::Lanes; ++j)
      gradients[j] *= T(step.scale);
    if (drops)
      scale(p, kept, seen);
  }

  const AttentionStep &step;
  const Task &task;
  Slots slots;
  int64_t keys, width, example, keyHead;
  /// Where the keys start in their sequence, and how far ahead the queries do.
  int64_t firstKey = 0, lead = 0;
  T *next;
};

template <class T, int Bytes>
void runHead(const AttentionStep &step, const Task &task) {
  int64_t first = task.piece / step.keyHeads,
          end = sumsOverExamples(step) ? step.batch : first + 1;
  for (int64_t example = first; example < end; ++example) {
    HeadTask<T, Bytes> head(step, task, example);
    step.gradient ? head.gradient() : head.forward();
  }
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
  int64_t scratch = 5 * keys * width + 2 * QueryBlock * (keys + width) + keys;
  return {(sumsOverExamples(step) ? 1 : step.batch) * step.keyHeads,
          step.batch * step.heads * step.queries * keys * width / 4,
          scratch * byteWidth(accumulatorOf(step.dtype)),
          [&step, body](const Task &task) {
            body(step, task);
            return absl::OkStatus();
          }};
}

} // namespace weft::cpu
