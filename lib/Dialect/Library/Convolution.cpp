// weft.convolution, in the three forms of Executable/Products.h. Its definition
// lays each window out as a row, and takes one dot.

#include "LibraryEntries.h"
#include "weft/Dialect/HaloExchange.h"
#include "weft/Dialect/Products.h"
#include "weft/Dialect/Program.h"

namespace weft::ir {

using enum ProductForm;

absl::StatusOr<Expr> buildConvolution(Builder &b, const Convolution &sizes,
                                      Value first, Value second) {
  Options options;
  for (const auto &[name, value] : sizes.options())
    options.values[name] = value;
  return buildLibraryOp(b, Convolution::Name, {first, second}, options);
}

namespace {

/// In labels, p is the place of a window, and t a place within it.
class Definition {
public:
  Definition(Builder &b, const Convolution &c)
      : b(b), c(c), h(c.axes[0]), w(c.axes[1]), rank(c.batch.rank()),
        batch(std::string("ABCDEFGHIJKLMNOP").substr(0, rank)) {}

  Expr outputs(Expr x, Expr weights) const {
    return b
        .dot({batch + "ptgi", "goti", batch + "pgo"}, patchesOf(x),
             flat(weights))
        .reshape(c.shapeOf(Outputs));
  }

  Expr weights(Expr y, Expr x) const {
    y = y.reshape(inBatch({h.output * w.output, c.groups, c.outputs}));
    return b.dot({batch + "pgo", batch + "ptgi", "goti"}, y, patchesOf(x))
        .reshape(c.shapeOf(Weights));
  }

  Expr inputs(Expr y, Expr weights) const {
    if (!isTiling())
      return b
          .dot({batch + "ptgo", "goti", batch + "pgi"}, gather(y),
               flat(weights))
          .reshape(c.shapeOf(Inputs));
    y = y.reshape(inBatch({h.output * w.output, c.groups, c.outputs}));
    return b.dot({batch + "pgo", "goti", batch + "ptgi"}, y, flat(weights))
        .reshape(inBatch(
            {h.output, w.output, h.kernel, w.kernel, c.groups, c.inputs}))
        .move(rank + 1, rank + 2)
        .reshape(c.shapeOf(Inputs));
  }

private:
  bool isTiling() const { return h.isTiling() && w.isTiling(); }
  Shape inBatch(ArrayRef<int64_t> rest) const {
    return splice(c.batch, rank, 0, rest);
  }
  Expr flat(Expr weights) const {
    return weights.reshape({c.groups, c.outputs, c.taps(), c.inputs});
  }

  Expr patchesOf(Expr x) const {
    if (!isTiling())
      return gather(x);
    return x
        .reshape(inBatch(
            {h.output, h.kernel, w.output, w.kernel, c.groups, c.inputs}))
        .move(rank + 1, rank + 2)
        .reshape(inBatch({h.output * w.output, c.taps(), c.groups, c.inputs}));
  }

  /// For each place and weight, the input that an output reads, or the output
  /// that reads an input. It is out of range if there is none.
  Expr indicesAlong(int d, const Shape &grid) const {
    const Convolution::Axis &axis = c.axes[d];
    Expr place = b.iota(DType::I32, grid, d),
         offset = b.iota(DType::I32, grid, 2 + d) * double(axis.dilation) -
                  double(axis.before);
    if (c.form != Inputs)
      return place * double(axis.stride) + offset;
    Expr start = place - offset, output = start / double(axis.stride);
    return (output * double(axis.stride))
        .equals(start)
        .select(output, output.filled(-1));
  }

  Expr gather(Expr from) const {
    Shape grid = c.form == Inputs
                     ? Shape{h.input, w.input, h.kernel, w.kernel}
                     : Shape{h.output, w.output, h.kernel, w.kernel},
          pairs = {grid[0] * grid[1], c.taps()};
    Values indices;
    for (int d : {0, 1})
      indices.push_back(indicesAlong(d, grid).reshape(pairs));
    Dims dims = {rank, rank + 1};
    Shape shape = *inferGather(from.shape(), indices, dims, {});
    return b
        .make<GatherOp>(b.typeFor(from.dtype(), shape), from, indices, dims,
                        Dims())
        .move(1, rank + 1)
        .move(0, rank);
  }

  Builder &b;
  const Convolution &c;
  const Convolution::Axis &h, &w;
  int64_t rank;
  std::string batch;
};

/// One device's part along a split axis, which it changes to match.
class Halo {
public:
  Halo(Builder &b, HaloExchange devices, int64_t dim, Convolution::Axis &axis)
      : b(b), devices(std::move(devices)), dim(dim), axis(axis) {}

  /// The inputs that the device's `count` outputs read.
  Expr inputsFor(Expr x, int64_t size, int64_t count) const {
    Window window{-std::exchange(axis.before, 0), count * axis.stride,
                  (count - 1) * axis.stride + axis.extent()};
    return fetch(x, size, window);
  }

  /// The outputs that read the device's inputs. It gets a whole number of
  /// strides of those, so that every device runs the same convolution.
  Expr outputsFor(Expr y, int64_t size) const {
    int64_t step = llvm::divideCeilSigned(axis.input, axis.stride);
    axis.input = step * axis.stride;
    int64_t first = std::min(llvm::divideCeilSigned(
                                 axis.before - axis.extent() + 1, axis.stride),
                             llvm::divideFloorSigned(axis.before, axis.stride)),
            last = llvm::divideFloorSigned(axis.input - 1 + axis.before,
                                           axis.stride);
    axis.before -= first * axis.stride;
    return fetch(y, size, {first, step, last - first + 1});
  }

private:
  Expr fetch(Expr shard, int64_t size, const Window &window) const {
    Expr zeros =
        b.constant({shard.dtype(), shard.shape().with(dim, window.width)}, 0);
    return devices.fetch(shard, dim, size, window, zeros);
  }

  Builder &b;
  HaloExchange devices;
  int64_t dim;
  Convolution::Axis &axis;
};

class ConvolutionOp final : public ProductOp<Convolution> {
  std::string rule(const Options &options) const override {
    return ruleOf(options, {"... ~h ~w g o", "... ~h ~w g i", "g o _ _ i"});
  }

  Values define(Builder &b, ValueRange operands,
                const Options &options) const override {
    Convolution c = sizesOf(operands, options);
    Definition definition(b, c);
    Expr first = b(operands[0]), second = b(operands[1]);
    return {(c.form == Outputs  ? definition.outputs(first, second)
             : c.form == Inputs ? definition.inputs(first, second)
                                : definition.weights(first, second))
                .to(c.resultDType)};
  }

  Expr buildForm(Builder &b, CompositeOp op, ProductForm form, Value first,
                 Value second) const override {
    Convolution c = sizesOf(op);
    c.form = form;
    return *buildConvolution(b, c, first, second);
  }

  Work work(CompositeOp op) const override {
    Convolution c = sizesOf(op);
    return {Work::Kind::Matmul, c.dtype, false, c.flops(), bytesUsedBy(op)};
  }
  /// cuDNN's gradients may add with atomics.
  SumOrder sumOrder() const override { return SumOrder::Open; }

  /// oneDNN works along an image's rows. Where those are short and the channels
  /// many, one matmul of the gathered windows is faster.
  static bool isSmallAndDeep(const Convolution &c) {
    constexpr int64_t ManyChannels = 128;
    const auto &[h, w] = c.axes;
    return c.inputs >= ManyChannels && c.form != Inputs && h.output > 1 &&
           w.output < (c.form == Weights ? 16 : 8);
  }

  /// Windows that tile the image make a plain matmul, which can have an
  /// epilogue. On a GPU, a depthwise convolution is too thin for a matmul's
  /// tiles.
  bool hasKernel(CompositeOp op, bool isGpu) const override {
    Convolution c = sizesOf(op);
    if (llvm::all_of(c.axes, std::mem_fn(&Convolution::Axis::isTiling)) ||
        !llvm::all_of(c.axes, std::mem_fn(&Convolution::Axis::isUsual)))
      return false;
    if (!isGpu && isSmallAndDeep(c))
      return false;
    bool hasDType = c.dtype == DType::F32 || c.dtype == DType::BF16 ||
                    (isGpu && c.dtype == DType::F16);
    return hasDType &&
           llvm::all_of(std::array{Outputs, Inputs, Weights},
                        [&](ProductForm tensor) {
                          return c.shapeOf(tensor).elements() <= INT32_MAX;
                        }) &&
           (!isGpu || c.groups == 1 || std::min(c.inputs, c.outputs) > 1);
  }

  Values localize(CompositeOp op, const Locality &where) const override {
    Builder b(op);
    Convolution c = sizesOf(op), whole = c;
    Expr first = b(op.getOperand(0)), second = b(op.getOperand(1));
    Shape wanted = shapeOf(op.getResult(0));
    auto axesAlong = [&](int d) -> const Axes & {
      return where.axes[where.rule.operands[0][c.batch.rank() + d][0]];
    };
    for (int d : {0, 1}) {
      if (axesAlong(d).empty())
        continue;
      int64_t dim = c.batch.rank() + d, size = where.operandShapes[0][dim];
      HaloExchange devices(b, where.mesh, axesAlong(d));
      Convolution::Axis &axis = c.axes[d];
      Halo halo(b, devices, dim, axis);
      if (c.form == Outputs) {
        axis.output = wanted[dim];
        first = halo.inputsFor(first, size, axis.output);
      } else if (c.form == Inputs) {
        axis.input = wanted[dim];
        first = halo.outputsFor(first, size);
      } else {
        if (size % devices.count() != 0)
          first = devices.isReal(first.shape(), dim, size)
                      .select(first, first.filled(0));
        second =
            halo.inputsFor(second, where.operandShapes[1][dim], axis.output);
      }
    }

    Expr result = *buildConvolution(b, c, first, second);
    if (c.form == Weights)
      return {sumOverDevices(b, result, where.mesh,
                             concat(axesAlong(0), axesAlong(1)))};
    if (Attribute mark = op->getAttr(attr::Unreplicated))
      result.getDefiningOp()->setAttr(attr::Unreplicated, mark);
    for (int d = 0; c.form == Inputs && d < 2; ++d)
      if (int64_t dim = c.batch.rank() + d; !axesAlong(d).empty())
        result = HaloExchange(b, where.mesh, axesAlong(d))
                     .realign(result, dim, whole.axes[d].input, wanted[dim]);
    return {result};
  }
};

} // namespace

const LibraryOp &getConvolution() {
  static const ConvolutionOp Op;
  return Op;
}

} // namespace weft::ir
