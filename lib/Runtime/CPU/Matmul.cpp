// Matrix products through oneDNN. Weft cuts the result into tiles and runs
// each on one thread, so that a single pool serves every step and device.

#include "Routine.h"

#include "absl/strings/str_cat.h"

#include <algorithm>
#include <dlfcn.h>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

namespace weft::cpu {
namespace {

/// Keeps oneDNN's OpenMP, if it has one, from starting threads of its own.
class SingleThreaded {
public:
  SingleThreaded() {
    if (Get && Set) {
      saved = Get();
      Set(1);
    }
  }
  ~SingleThreaded() {
    if (saved > 1)
      Set(saved);
  }

private:
  static inline auto *const Get =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  static inline auto *const Set = reinterpret_cast<void (*)(int)>(
      dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  int saved = 1;
};

template <class T>
struct Matrix {
  T *data;
  int64_t row, column;

  Matrix from(int64_t i, int64_t j) const {
    return {data + i * row + j * column, row, column};
  }
  bool transposed() const { return column != 1; }
  int64_t leading() const { return transposed() ? column : row; }
};

/// One task's part of the product.
template <class T>
struct Tile {
  Matrix<T> a, b;
  Matrix<float> c;
  int64_t m, n, k;
};

class Tiling {
public:
  /// Halves the longer side until each thread has a tile: squarer tiles pack
  /// less data twice.
  Tiling(const MatmulStep &step, int threads)
      : step(&step), batches(Shape(step.batch).elements()) {
    int64_t wanted = batches >= threads ? 1 : threads;
    for (int64_t factor = 2; wanted > 1; ++factor)
      for (; wanted % factor == 0; wanted /= factor)
        (step.m / rows >= step.n / columns ? rows : columns) *= factor;
    auto sideOf = [](int64_t size, int64_t parts) {
      return std::min(size, ((size - 1) / parts / 16 + 1) * 16);
    };
    height = sideOf(step.m, rows);
    width = sideOf(step.n, columns);
    rows = (step.m - 1) / height + 1;
    columns = (step.n - 1) / width + 1;
  }

  int64_t count() const { return batches * rows * columns; }

  /// The sizes that tiles come in; those at the edges may be smaller.
  std::array<std::pair<int64_t, int64_t>, 4> sizes() const {
    int64_t m = step->m - (rows - 1) * height;
    int64_t n = step->n - (columns - 1) * width;
    return {{{height, width}, {m, width}, {height, n}, {m, n}}};
  }

  template <class T>
  Tile<T> tileOf(const Task &task) const {
    int64_t i = task.piece / columns % rows * height;
    int64_t j = task.piece % columns * width;
    return {matrixOf<T>(task, 0, step->lhs).from(i, 0),
            matrixOf<T>(task, 1, step->rhs).from(0, j),
            matrixOf<float>(task, 2, step->result).from(i, j),
            std::min(height, step->m - i),
            std::min(width, step->n - j),
            step->k};
  }

private:
  template <class T>
  Matrix<T> matrixOf(const Task &task, int buffer,
                     const MatmulStep::Strides &strides) const {
    T *data = task.buffer<T>(buffer);
    int64_t rest = task.piece / (rows * columns);
    for (size_t d = step->batch.size(); d-- > 0; rest /= step->batch[d])
      data += rest % step->batch[d] * strides.batch[d];
    return {data, strides.row, strides.column};
  }

  const MatmulStep *step;
  int64_t batches, rows = 1, columns = 1, height = 0, width = 0;
};

absl::Status failure(absl::string_view reason) {
  return absl::InternalError(
      absl::StrCat("oneDNN could not multiply matrices: ", reason));
}

absl::Status multiply(const Tile<float> &tile, bool accumulate) {
  const auto &[a, b, c, m, n, k] = tile;
  dnnl_status_t status =
      dnnl_sgemm(a.transposed() ? 'T' : 'N', b.transposed() ? 'T' : 'N', m, n,
                 k, 1, a.data, a.leading(), b.data, b.leading(),
                 accumulate ? 1 : 0, c.data, c.row);
  return status == dnnl_success ? absl::OkStatus()
                                : failure(absl::StrCat("status ", status));
}

constexpr int64_t PanelSide = 1024, PanelDepth = 512;

Matrix<float> widen(Matrix<BFloat16> from, int64_t rows, int64_t columns,
                    float *to) {
  int64_t runs = from.transposed() ? columns : rows;
  int64_t length = from.transposed() ? rows : columns;
  for (int64_t i = 0; i < runs; ++i)
    std::copy_n(from.data + i * from.leading(), length, to + i * length);
  if (from.transposed() && rows > 1)
    return {to, 1, rows};
  return {to, columns, 1};
}

/// Without bf16 instructions, f32 on widened panels beats emulating them.
absl::Status multiplyWidened(const Tile<BFloat16> &tile, float *scratch) {
  absl::Status status;
  for (int64_t j = 0; j < tile.n; j += PanelSide) {
    for (int64_t p = 0; p < tile.k; p += PanelDepth) {
      int64_t n = std::min(PanelSide, tile.n - j);
      int64_t k = std::min(PanelDepth, tile.k - p);
      Matrix b = widen(tile.b.from(p, j), k, n, scratch);
      for (int64_t i = 0; i < tile.m; i += PanelSide) {
        int64_t m = std::min(PanelSide, tile.m - i);
        Matrix a = widen(tile.a.from(i, p), m, k, scratch + k * n);
        status.Update(multiply({a, b, tile.c.from(i, j), m, n, k}, p > 0));
      }
    }
  }
  return status;
}

/// A product of one size on bf16 instructions.
class NativeProduct {
public:
  NativeProduct(const MatmulStep &step, int64_t m, int64_t n)
      : a({m, step.k}, Type::bf16, {step.lhs.row, step.lhs.column}),
        b({step.k, n}, Type::bf16, {step.rhs.row, step.rhs.column}),
        c({m, n}, Type::f32, {step.result.row, 1}) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
    dnnl::matmul::primitive_desc plan(engine(), a, b, c, attributes);
#else
    dnnl::matmul::primitive_desc plan({a, b, c}, attributes, engine());
#endif
    scratch = plan.scratchpad_desc();
    primitive = dnnl::matmul(plan);
  }

  int64_t scratchBytes() const { return int64_t(scratch.get_size()); }

  void run(const Tile<BFloat16> &tile, void *scratchData) const {
    dnnl::stream stream(engine());
    primitive.execute(
        stream, {{DNNL_ARG_SRC, {a, engine(), tile.a.data}},
                 {DNNL_ARG_WEIGHTS, {b, engine(), tile.b.data}},
                 {DNNL_ARG_DST, {c, engine(), tile.c.data}},
                 {DNNL_ARG_SCRATCHPAD, {scratch, engine(), scratchData}}});
    stream.wait();
  }

private:
  using Type = dnnl::memory::data_type;

  static const dnnl::engine &engine() {
    static const dnnl::engine Engine(dnnl::engine::kind::cpu, 0);
    return Engine;
  }

  dnnl::memory::desc a, b, c, scratch;
  dnnl::matmul primitive;
};

bool hasBFloat16Instructions() {
  unsigned wanted = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

} // namespace

absl::StatusOr<Routine> prepareMatmul(const MatmulStep &step, int threads) {
  Tiling tiling(step, threads);
  Routine routine{tiling.count(),
                  Shape(step.batch).elements() * step.m * step.n * step.k / 8};
  if (step.operandType == DType::F32) {
    routine.run = [tiling](const Task &task) {
      SingleThreaded guard;
      return multiply(tiling.tileOf<float>(task), false);
    };
    return routine;
  }
  if (!hasBFloat16Instructions()) {
    routine.scratchBytes = 2 * PanelSide * PanelDepth * int64_t(sizeof(float));
    routine.run = [tiling](const Task &task) {
      SingleThreaded guard;
      return multiplyWidened(tiling.tileOf<BFloat16>(task),
                             reinterpret_cast<float *>(task.scratch));
    };
    return routine;
  }

  std::map<std::pair<int64_t, int64_t>, NativeProduct> products;
  try {
    SingleThreaded guard;
    for (auto size : tiling.sizes()) {
      auto entry = products.try_emplace(size, step, size.first, size.second);
      routine.scratchBytes =
          std::max(routine.scratchBytes, entry.first->second.scratchBytes());
    }
  } catch (const dnnl::error &error) {
    return failure(error.what());
  }
  routine.run = [tiling, products = std::move(products)](const Task &task) {
    SingleThreaded guard;
    Tile tile = tiling.tileOf<BFloat16>(task);
    try {
      products.at({tile.m, tile.n}).run(tile, task.scratch);
    } catch (const dnnl::error &error) {
      return failure(error.what());
    }
    return absl::OkStatus();
  };
  return routine;
}

} // namespace weft::cpu
