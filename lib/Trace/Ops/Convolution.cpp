#include "weft/Trace/Convolution.h"

#include "Tracer.h"
#include "weft/Dialect/Products.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;
using Result = absl::StatusOr<Expr>;
using WindowAxes = std::vector<Convolution::Axis>;

template <class T>
static absl::StatusOr<T> entryOf(const std::vector<T> &list, const char *name,
                                 size_t d, size_t rank, T usual) {
  if (list.size() > 1 && list.size() != rank)
    return invalidArgument("expected ", name, " for ", rank,
                           rank == 1 ? " dimension" : " dimensions",
                           ", but found ", list.size());
  return list.empty() ? usual : list[list.size() > 1 ? d : 0];
}

/// One for each spatial dimension of `x`, which is the input or, if
/// `isTransposed`, the output.
static absl::StatusOr<WindowAxes> axesOf(const TensorType &x,
                                         const std::vector<int64_t> &window,
                                         const ConvOptions &options,
                                         bool isTransposed) {
  if (x.shape.rank() != 3 && x.shape.rank() != 4)
    return invalidArgument("expected [batch, length, channels] or [batch, "
                           "height, width, channels], but found ",
                           toString(x));
  if (options.padding == Padding::Same && !options.pads.empty())
    return invalidArgument("expected either Padding::Same or pads");
  WindowAxes axes(x.shape.rank() - 2);
  for (auto [d, axis] : llvm::enumerate(axes)) {
    WEFT_ASSIGN_OR_RETURN(
        axis.kernel, entryOf<int64_t>(window, "a window", d, axes.size(), 0));
    WEFT_ASSIGN_OR_RETURN(
        axis.stride,
        entryOf<int64_t>(options.strides, "strides", d, axes.size(), 1));
    WEFT_ASSIGN_OR_RETURN(
        axis.dilation,
        entryOf<int64_t>(options.dilations, "dilations", d, axes.size(), 1));
    WEFT_ASSIGN_OR_RETURN(auto pads,
                          entryOf(options.pads, "pads", d, axes.size(), {}));
    int64_t size = x.shape[int64_t(d) + 1];
    if (std::min({axis.kernel, axis.stride, axis.dilation}) < 1 ||
        std::min(pads.first, pads.second) < 0 ||
        std::max({size, axis.kernel, axis.stride, axis.dilation, pads.first,
                  pads.second}) > INT32_MAX)
      return invalidArgument("expected a window, strides and dilations of at "
                             "least 1, and pads of at least 0, all below 2^31");
    (isTransposed ? axis.output : axis.input) = size;
    if (options.padding == Padding::Same) {
      if (isTransposed)
        axis.input = size * axis.stride;
      else
        axis.output = llvm::divideCeilSigned(size, axis.stride);
      axis.before = std::max<int64_t>(axis.after(), 0) / 2;
      continue;
    }
    axis.before = pads.first;
    int64_t margin = axis.extent() - pads.first - pads.second;
    if (isTransposed)
      axis.input = (size - 1) * axis.stride + margin;
    else
      axis.output = llvm::divideFloorSigned(size - margin, axis.stride) + 1;
    if (std::min(axis.input, axis.output) < 1)
      return invalidArgument("a window that spans ", axis.extent(),
                             " does not fit dimension ", d + 1, " of ",
                             toString(x), " with its padding");
  }
  return axes;
}

static Result convolve(Builder &b, ArrayRef<Expr> in,
                       const ConvOptions &options, bool isTransposed) {
  WEFT_ASSIGN_OR_RETURN(auto operands, promoteAll(b, in));
  Expr x = operands[0], kernel = operands[1];
  Shape given = x.shape(), sizes = kernel.shape();
  int64_t groups = options.groups;
  if (sizes.rank() != given.rank() || sizes.rank() < 2 || groups < 1 ||
      sizes[-1] % groups != 0 ||
      (isTransposed
           ? given[-1] != sizes[-1]
           : given[-1] % groups != 0 || given[-1] / groups != sizes[-2]))
    return invalidArgument("expected a kernel of [window..., ",
                           isTransposed ? "output channels / groups, input"
                                        : "input channels / groups, output",
                           " channels] for ", toString(ir::typeOf(x)), " in ",
                           groups, groups == 1 ? " group" : " groups",
                           ", but found ", toString(ir::typeOf(kernel)));
  WEFT_ASSIGN_OR_RETURN(WindowAxes axes,
                        axesOf(ir::typeOf(x), {sizes.begin(), sizes.end() - 2},
                               options, isTransposed));
  Convolution c{
      .form = isTransposed ? ProductForm::Inputs : ProductForm::Outputs,
      .batch = {given[0]},
      .groups = groups,
      .outputs = sizes[-1] / groups,
      .inputs = sizes[-2],
      .axes = {axes.size() == 2 ? axes[0] : Convolution::Axis{1, 1, 1},
               axes.back()}};
  x = x.reshape(
      c.shapeOf(isTransposed ? ProductForm::Outputs : ProductForm::Inputs));
  kernel = kernel
               .reshape({c.axes[0].kernel, c.axes[1].kernel, c.inputs, groups,
                         c.outputs})
               .transpose({3, 4, 0, 1, 2});
  WEFT_ASSIGN_OR_RETURN(Expr sums, ir::buildConvolution(b, c, x, kernel));
  Shape shape = ir::splice(sums.shape(), 3, 2, groups * sums.shape()[-1]);
  return sums.reshape(ir::splice(shape, 1, 2 - std::ssize(axes), {}))
      .to(options.dtype.value_or(x.dtype()));
}

Tensor conv(const Tensor &x, const Tensor &kernel, const ConvOptions &options,
            Site site) {
  return traceOp("conv", {x, kernel}, site, [&](Builder &b, ArrayRef<Expr> in) {
    return convolve(b, in, options, false);
  });
}

Tensor convTranspose(const Tensor &x, const Tensor &kernel,
                     const ConvOptions &options, Site site) {
  return traceOp("convTranspose", {x, kernel}, site,
                 [&](Builder &b, ArrayRef<Expr> in) {
                   return convolve(b, in, options, true);
                 });
}

/// Unlike a max, a select gives all of the gradient to the first of a tie.
static Expr firstLargest(Expr earlier, Expr later) {
  Expr isLarger = later.compare(ir::Predicate::GT, earlier);
  return isLarger.apply<ir::OrOp>(later.compare(ir::Predicate::NE, later))
      .select(later, earlier);
}

/// Combines strided slices along one dimension, so that the kernels around it
/// can take it in.
static Expr poolAlong(Builder &b, Expr x, int64_t dim,
                      const Convolution::Axis &axis, Combiner combiner) {
  Shape shape = x.shape();
  ir::Dims starts(shape.rank(), 0), strides(shape.rank(), 1);
  starts[dim] = axis.before;
  if (int64_t size =
          axis.before + axis.input + std::max<int64_t>(axis.after(), 0);
      size > axis.input)
    x = b.make<ir::PadOp>(b.typeFor(x.dtype(), shape.with(dim, size)), x,
                          b.identity({x.dtype()}, combiner), starts, strides);
  strides[dim] = axis.stride;
  Expr total;
  for (starts[dim] = 0; starts[dim] < axis.kernel; ++starts[dim]) {
    Expr part = x.slice(shape.with(dim, axis.output), starts, strides);
    total = !total                      ? part
            : combiner == Combiner::Sum ? total + part
                                        : firstLargest(total, part);
  }
  return total;
}

static Result pool(Builder &b, Expr x, const std::vector<int64_t> &window,
                   const PoolOptions &options, Combiner combiner) {
  constexpr int64_t MaxWindow = 256;
  WEFT_ASSIGN_OR_RETURN(
      WindowAxes axes,
      axesOf(ir::typeOf(x), window,
             {options.strides.empty() ? window : options.strides,
              options.padding, options.pads},
             false));
  DType dtype =
      combiner == Combiner::Sum && !isFloat(x.dtype()) ? DType::F32 : x.dtype();
  if (combiner == Combiner::Sum)
    x = x.to(accumulatorOf(dtype));
  // The width comes first, so that a tie goes to the first row that has one.
  for (int64_t dim = std::ssize(axes); dim > 0; --dim) {
    const Convolution::Axis &axis = axes[dim - 1];
    if (axis.kernel > MaxWindow)
      return invalidArgument("expected a window of at most ", MaxWindow,
                             " along a dimension, but found ", axis.kernel,
                             "\nhelp: use max or mean along whole dimensions");
    x = poolAlong(b, x, dim, axis, combiner);
    if (combiner == Combiner::Sum)
      x = x / double(axis.kernel);
  }
  return x.to(dtype);
}

Tensor maxPool(const Tensor &x, const std::vector<int64_t> &window,
               const PoolOptions &options, Site site) {
  return traceOp("maxPool", x, site, [&](Builder &b, ArrayRef<Expr> in) {
    return pool(b, in[0], window, options, Combiner::Max);
  });
}

Tensor averagePool(const Tensor &x, const std::vector<int64_t> &window,
                   const PoolOptions &options, Site site) {
  return traceOp("averagePool", x, site, [&](Builder &b, ArrayRef<Expr> in) {
    return pool(b, in[0], window, options, Combiner::Sum);
  });
}

} // namespace weft
