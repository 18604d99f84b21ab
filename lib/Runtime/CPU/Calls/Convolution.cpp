// Convolutions through oneDNN. Each thread takes some of the examples or, for
// the weights, which sum over those, some of the groups or output channels.

#include "CPU/Call.h"
#include "CPU/OneDnn.h"
#include "weft/Executable/Products.h"
#include "weft/Support/Half.h"
#include "weft/Support/Status.h"

#include <map>

namespace weft::cpu {
namespace {

using enum ProductForm;
using Layout = dnnl::memory::desc;
using Sizes = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

dnnl::memory::data_type typeFor(DType dtype) {
  return dtype == DType::BF16 ? dnnl::memory::data_type::bf16
                              : dnnl::memory::data_type::f32;
}

/// How much of a convolution a thread does.
struct Part {
  int64_t examples, groups, outputs;
  auto operator<=>(const Part &) const = default;
};

/// Cuts one of a Part's sizes, in whole units.
struct Cut {
  Cut(const Convolution &c, int threads)
      : whole{c.batch.elements(), c.groups, c.outputs} {
    constexpr int64_t VectorLanes = 16;
    if (c.form == Weights)
      along = c.groups > 1 ? &Part::groups : &Part::outputs;
    // Channels come in whole vectors. In a depthwise convolution, so do groups.
    bool cutsChannels =
        along == &Part::outputs || (along == &Part::groups && c.inputs == 1);
    int64_t unit = cutsChannels ? VectorLanes : 1;
    size = ((whole.*along - 1) / threads / unit + 1) * unit;
  }

  int64_t pieces() const { return (whole.*along - 1) / size + 1; }
  Part partOf(int64_t piece) const {
    Part part = whole;
    part.*along = std::min(size, whole.*along - piece * size);
    return part;
  }
  Part startOf(int64_t piece) const {
    Part start{};
    start.*along = piece * size;
    return start;
  }

  Part whole;
  int64_t Part::*along = &Part::examples;
  int64_t size;
};

/// An f32 copy in scratch of rows of bf16. On a CPU without bf16 instructions,
/// oneDNN would take longer to convert them than to convolve.
struct Widened {
  void fill(const Task &task, const std::byte *data) const {
    auto *wide = reinterpret_cast<float *>(task.scratch + offset);
    const auto *narrow = reinterpret_cast<const BFloat16 *>(data);
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(narrow + row * pitch, length, wide + row * length);
  }

  void round(const Task &task, std::byte *data) const {
    const auto *wide = reinterpret_cast<const float *>(task.scratch + offset);
    auto *narrow = reinterpret_cast<BFloat16 *>(data);
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t i = 0; i < length; ++i)
        narrow[row * pitch + i] = BFloat16(wide[row * length + i]);
  }

  int64_t rows, length, pitch, offset = 0;
};

/// Gives `strides` those of the copy.
Widened widen(ProductForm tensor, const Sizes &sizes, Sizes &strides) {
  int64_t elements = Shape(sizes).elements();
  // A part of the weights has no gaps.
  if (tensor == Weights)
    return {1, elements, elements};
  int64_t channels = sizes[1], pitch = strides.back();
  strides = {elements / sizes[0], 1, sizes[3] * channels, channels};
  return {elements / channels, channels, pitch};
}

/// For parts of one size. A tensor passes through scratch unless it lies as the
/// primitive wants it.
class Primitive {
public:
  Primitive(const Convolution &c, const Part &part, DType computed) : c(c) {
    std::array<Layout, 3> asked;
    for (ProductForm tensor : {Outputs, Inputs, Weights}) {
      auto [own, strides] = viewOf(tensor, part);
      DType dtype = tensor == c.form ? c.resultDType : c.dtype;
      if (computed == DType::F32 && dtype != computed) {
        tensors[int(tensor)].widened = widen(tensor, own, strides);
        dtype = computed;
      }
      sizes[int(tensor)] = own;
      tensors[int(tensor)].stored = {own, typeFor(dtype), strides};
      asked[int(tensor)] = {own, typeFor(dtype),
                            tensor == Weights ? Tag::any : Tag::nhwc};
    }
    describe(asked, computed);
    scratchBytes = aligned(scratchpad);
    for (ProductForm which : {Outputs, Inputs, Weights}) {
      Tensor &tensor = tensors[int(which)];
      if (tensor.widened)
        tensor.widened->offset =
            std::exchange(scratchBytes, scratchBytes + aligned(tensor.stored));
      if (tensor.stored == tensor.used)
        continue;
      bool isResult = which == c.form;
      tensor.copy = dnnl::reorder(dnnl::reorder::primitive_desc(
          engine(), isResult ? tensor.used : tensor.stored, engine(),
          isResult ? tensor.stored : tensor.used));
      tensor.offset =
          std::exchange(scratchBytes, scratchBytes + aligned(tensor.used));
    }
  }

  void run(const Task &task, const Part &start) const {
    static constexpr std::array Operands = {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC,
                                            DNNL_ARG_WEIGHTS},
                                Results = {DNNL_ARG_DST, DNNL_ARG_DIFF_SRC,
                                           DNNL_ARG_DIFF_WEIGHTS};
    dnnl::stream stream(engine());
    std::unordered_map<int, dnnl::memory> arguments = {
        {DNNL_ARG_SCRATCHPAD, {scratchpad, engine(), task.scratch}}};
    std::array<dnnl::memory, 3> stored, used;
    for (int i = 0; i < 3; ++i) {
      const Tensor &tensor = tensors[i];
      bool isResult = i == int(c.form);
      std::byte *data = dataOf(task, ProductForm(i), start);
      if (tensor.widened && !isResult)
        tensor.widened->fill(task, data);
      stored[i] = {tensor.stored, engine(),
                   tensor.widened ? task.scratch + tensor.widened->offset
                                  : data};
      used[i] = tensor.copy ? dnnl::memory(tensor.used, engine(),
                                           task.scratch + tensor.offset)
                            : stored[i];
      if (tensor.copy && !isResult)
        tensor.copy.execute(stream, stored[i], used[i]);
      arguments[(isResult ? Results : Operands)[i]] = used[i];
    }
    primitive.execute(stream, arguments);
    const Tensor &result = tensors[int(c.form)];
    if (result.copy)
      result.copy.execute(stream, used[int(c.form)], stored[int(c.form)]);
    stream.wait();
    if (result.widened)
      result.widened->round(task, dataOf(task, c.form, start));
  }

  int64_t scratchBytes = 0;

private:
  struct Tensor {
    Layout stored, used;
    /// If it is there, `stored` describes it.
    std::optional<Widened> widened;
    dnnl::reorder copy;
    int64_t offset = 0;
  };

  static int64_t aligned(const Layout &layout) {
    return (int64_t(layout.get_size()) + 63) / 64 * 64;
  }

  /// The sizes and strides of a part, in oneDNN's order of dimensions.
  std::pair<Sizes, Sizes> viewOf(ProductForm tensor, const Part &part) const {
    const auto &[h, w] = c.axes;
    if (tensor == Weights) {
      int64_t row = c.taps() * c.inputs;
      Sizes own = {part.groups, part.outputs, c.inputs, h.kernel, w.kernel},
            strides = {c.outputs * row, row, 1, w.kernel * c.inputs, c.inputs};
      if (c.groups == 1)
        return {{own.begin() + 1, own.end()},
                {strides.begin() + 1, strides.end()}};
      return {own, strides};
    }
    Shape shape = c.shapeOf(tensor);
    int64_t pixel = c.groups * shape[-1];
    return {{part.examples,
             part.groups * (tensor == Outputs ? part.outputs : c.inputs),
             shape[-4], shape[-3]},
            {shape[-4] * shape[-3] * pixel, 1, shape[-3] * pixel, pixel}};
  }

  int64_t offsetOf(ProductForm tensor, const Part &start) const {
    int64_t output = start.groups * c.outputs + start.outputs;
    if (tensor == Weights)
      return output * c.taps() * c.inputs;
    return start.examples *
               (c.shapeOf(tensor).elements() / c.batch.elements()) +
           (tensor == Outputs ? output : start.groups * c.inputs);
  }

  std::byte *dataOf(const Task &task, ProductForm tensor,
                    const Part &start) const {
    return task.buffer(slotOf(tensor, c.form)) +
           offsetOf(tensor, start) *
               byteWidth(tensor == c.form ? c.resultDType : c.dtype);
  }

  /// oneDNN 3 has no descriptors of ops, apart from those of primitives.
  template <class Op, class... Arguments>
  static Op::primitive_desc plan(std::tuple<Arguments...> arguments,
                                 const auto &...hint) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return std::apply(
        [&](const auto &...each) {
#if DNNL_VERSION_MAJOR >= 3
          return typename Op::primitive_desc(engine(), each..., hint...,
                                             attributes);
#else
          return typename Op::primitive_desc(typename Op::desc(each...),
                                             attributes, engine(), hint...);
#endif
        },
        arguments);
  }

  void describe(const std::array<Layout, 3> &asked, DType computed) {
    const auto &[h, w] = c.axes;
    auto direct = dnnl::algorithm::convolution_direct;
    auto with = [&](const auto &...first) {
      return std::tuple(first..., Sizes{h.stride, w.stride},
                        Sizes{h.dilation - 1, w.dilation - 1},
                        Sizes{h.before, w.before},
                        Sizes{std::max<int64_t>(h.after(), 0),
                              std::max<int64_t>(w.after(), 0)});
    };
    auto adopt = [&](const dnnl::primitive_desc &made, const Layout &weights) {
      tensors[int(Outputs)].used = asked[int(Outputs)];
      tensors[int(Inputs)].used = asked[int(Inputs)];
      tensors[int(Weights)].used = weights;
      scratchpad = made.scratchpad_desc();
      primitive = dnnl::primitive(made);
    };
    const auto &[y, x, weights] = asked;
    auto training = dnnl::prop_kind::forward_training;
    if (c.form == Outputs) {
      auto made = plan<dnnl::convolution_forward>(
          with(training, direct, x, weights, y));
      return adopt(made, made.weights_desc());
    }
    // A gradient is described with its forward pass, in which all is of one
    // dtype.
    auto alike = [&](ProductForm tensor) {
      return Layout(sizes[int(tensor)], typeFor(computed),
                    tensor == Weights ? Tag::any : Tag::nhwc);
    };
    auto forward = plan<dnnl::convolution_forward>(
        with(training, direct, alike(Inputs), alike(Weights), alike(Outputs)));
    if (c.form == Inputs) {
      auto made = plan<dnnl::convolution_backward_data>(
          with(direct, x, weights, y), forward);
      return adopt(made, made.weights_desc());
    }
    auto made = plan<dnnl::convolution_backward_weights>(
        with(direct, x, weights, y), forward);
    adopt(made, made.diff_weights_desc());
  }

  Convolution c;
  std::array<Sizes, 3> sizes;
  std::array<Tensor, 3> tensors;
  Layout scratchpad;
  dnnl::primitive primitive;
};

constexpr const char *Convolving = "convolve";

} // namespace

absl::StatusOr<Routine> prepareConvolution(const CallStep &call,
                                           const Machine &machine) {
  std::optional c = Convolution::of(call);
  if (!c || (c->dtype != DType::F32 && c->dtype != DType::BF16))
    return unsuited(call);
  Cut cut(*c, machine.threads);
  Routine routine{cut.pieces(), int64_t(std::min(c->flops() / 16, 0x1p60))};
  std::map<Part, Primitive> primitives;
  DType computed = machine.kernels.multipliesBf16() ? c->dtype : DType::F32;
  WEFT_RETURN_IF_ERROR(callOneDnn(Convolving, [&] {
    for (Part part : {cut.partOf(0), cut.partOf(cut.pieces() - 1)})
      routine.scratchBytes = std::max(
          routine.scratchBytes, primitives.try_emplace(part, *c, part, computed)
                                    .first->second.scratchBytes);
  }));
  routine.run = [cut, primitives = std::move(primitives)](const Task &task) {
    return callOneDnn(Convolving, [&] {
      primitives.at(cut.partOf(task.piece)).run(task, cut.startOf(task.piece));
    });
  };
  return routine;
}

} // namespace weft::cpu
