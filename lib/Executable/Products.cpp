#include "weft/Executable/Products.h"

#include "weft/Support/Status.h"

namespace weft {

using enum ProductForm;

static Shape joined(Shape first, const Shape &rest) {
  std::ranges::copy(rest, std::back_inserter(first));
  return first;
}

/// Reads what the two ops share. The first operand has `rank` dimensions after
/// those of the batch.
template <class Product>
static absl::Status readCommon(Product &product,
                               absl::Span<const TensorType> operands,
                               size_t count, int rank, OptionReader option) {
  if (operands.size() != count || operands[0].shape.rank() < rank)
    return invalidArgument("expected ", count,
                           " operands, the first of at least ", rank,
                           " dimensions");
  if (option("form") < 0 || option("form") > int(Weights))
    return invalidArgument("expected a form from 0 to 2");
  product.form = ProductForm(option("form"));
  product.dtype = operands[0].dtype;
  if (product.dtype == DType::Bool || operands[1].dtype != product.dtype)
    return invalidArgument("expected numbers of one dtype, but found ",
                           toString(operands[0]), " and ",
                           toString(operands[1]));
  product.resultDType =
      option("narrow") ? product.dtype : accumulatorOf(product.dtype);
  product.batch =
      Shape(operands[0].shape.begin(), operands[0].shape.end() - rank);
  return absl::OkStatus();
}

template <class Product>
static std::optional<Product> readCall(const CallStep &call) {
  absl::StatusOr product = Product::of(call.operands, [&](const char *name) {
    return call.option(name).value_or(0);
  });
  if (call.name != Product::Name || !product.ok())
    return std::nullopt;
  for (ProductForm tensor : {Outputs, Inputs, Weights})
    if (tensor != product->form &&
        call.operands[slotOf(tensor, product->form)].shape !=
            product->shapeOf(tensor))
      return std::nullopt;
  return call.results == std::vector{product->resultType()}
             ? std::optional(*product)
             : std::nullopt;
}

namespace {
struct AxisOptions {
  const char *size, *stride, *dilation, *before;
};
} // namespace

constexpr std::array<AxisOptions, 2> AxisOptionNames = {
    {{"height", "stride_h", "dilation_h", "padding_h"},
     {"width", "stride_w", "dilation_w", "padding_w"}}};

absl::StatusOr<Convolution>
Convolution::of(absl::Span<const TensorType> operands, OptionReader option) {
  Convolution c;
  WEFT_RETURN_IF_ERROR(readCommon(c, operands, 2, 4, option));
  auto sizeIn = [&](ProductForm tensor, int dim) {
    return operands[slotOf(tensor, c.form)].shape[dim];
  };
  c.groups = operands[0].shape[-2];
  c.outputs = c.form == Outputs ? sizeIn(Weights, -4) : sizeIn(Outputs, -1);
  c.inputs = operands[1].shape[-1];
  for (int d : {0, 1}) {
    const AxisOptions &names = AxisOptionNames[d];
    auto along = [&](ProductForm tensor) {
      return tensor == c.form ? option(names.size)
                              : sizeIn(tensor, d - (tensor == Weights ? 3 : 4));
    };
    const Axis &axis = c.axes[d] = {
        along(Outputs),       along(Inputs),          along(Weights),
        option(names.stride), option(names.dilation), option(names.before)};
    if (std::min(axis.stride, axis.dilation) < 1 || option(names.size) < 0)
      return invalidArgument("expected strides and dilations of at least 1");
    // Positions are i32s.
    if ((double(axis.output) + 1) * double(axis.stride) +
            (double(axis.kernel) + 1) * double(axis.dilation) +
            double(axis.input) + std::abs(double(axis.before)) >
        INT32_MAX)
      return invalidArgument(
          "expected windows that span fewer than 2^31 elements");
  }
  WEFT_RETURN_IF_ERROR(c.shapeOf(c.form).validate());
  return c;
}

std::optional<Convolution> Convolution::of(const CallStep &call) {
  return readCall<Convolution>(call);
}

std::vector<CallStep::Option> Convolution::options() const {
  std::vector<CallStep::Option> all = {{"form", int(form)}};
  for (int d : {0, 1}) {
    const AxisOptions &names = AxisOptionNames[d];
    const Axis &axis = axes[d];
    all.insert(all.end(), {{names.size, std::array{axis.output, axis.input,
                                                   axis.kernel}[int(form)]},
                           {names.stride, axis.stride},
                           {names.dilation, axis.dilation},
                           {names.before, axis.before}});
  }
  return all;
}

Shape Convolution::shapeOf(ProductForm tensor) const {
  if (tensor == Weights)
    return {groups, outputs, axes[0].kernel, axes[1].kernel, inputs};
  return joined(batch,
                tensor == Outputs
                    ? Shape{axes[0].output, axes[1].output, groups, outputs}
                    : Shape{axes[0].input, axes[1].input, groups, inputs});
}

double Convolution::flops() const {
  return 2 * double(shapeOf(Outputs).elements()) * double(taps()) *
         double(inputs);
}

absl::StatusOr<RaggedDot> RaggedDot::of(absl::Span<const TensorType> operands,
                                        OptionReader option) {
  RaggedDot r;
  WEFT_RETURN_IF_ERROR(readCommon(r, operands, Operands, 3, option));
  const Shape &first = operands[0].shape, &second = operands[1].shape;
  r.shards = first[-3];
  r.rows = first[-2];
  r.groups = operands[StartsSlot].shape[-1];
  r.outputs = r.form == Outputs ? second[-1] : first[-1];
  r.inputs = r.form == Outputs ? first[-1] : second[r.form == Inputs ? -2 : -1];
  r.balancedRows = option("balanced_rows") > 0
                       ? std::min(option("balanced_rows"), r.rows)
                       : r.rows;
  if (operands[StartsSlot].dtype != DType::I32 ||
      operands[EndsSlot].dtype != DType::I32)
    return invalidArgument("expected the groups' bounds to be i32s");
  if (r.rows > INT32_MAX || (r.form == Weights && second[-2] != r.rows))
    return invalidArgument("expected one number of rows, below 2^31");
  WEFT_RETURN_IF_ERROR(r.shapeOf(r.form).validate());
  return r;
}

std::optional<RaggedDot> RaggedDot::of(const CallStep &call) {
  std::optional r = readCall<RaggedDot>(call);
  for (int slot : {StartsSlot, EndsSlot})
    if (r &&
        call.operands[slot].shape != joined(r->batch, {r->shards, r->groups}))
      return std::nullopt;
  return r;
}

Shape RaggedDot::shapeOf(ProductForm tensor) const {
  return tensor == Weights
             ? Shape{shards, groups, inputs, outputs}
             : joined(batch,
                      {shards, rows, tensor == Outputs ? outputs : inputs});
}

double RaggedDot::flops(int64_t usedRows) const {
  return 2 * double(batch.elements()) * double(shards) * double(usedRows) *
         double(inputs) * double(outputs);
}

} // namespace weft
