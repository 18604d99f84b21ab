#include "weft/Dialect/Inference.h"

#include "weft/Support/Status.h"

#include "mlir/IR/ValueRange.h"
#include "llvm/ADT/StringExtras.h"

namespace weft::ir {

DotLabels DotLabels::split(StringRef signature) {
  auto [operands, result] = signature.split("->");
  auto [lhs, rhs] = operands.split(',');
  return {lhs.str(), rhs.str(), result.str()};
}

absl::StatusOr<Shape> inferDot(const DotLabels &labels, const Shape &lhs,
                               const Shape &rhs) {
  if (labels.lhs.size() != lhs.size() || labels.rhs.size() != rhs.size())
    return invalidArgument("the signature needs operands of rank ",
                           labels.lhs.size(), " and ", labels.rhs.size(),
                           ", but they are ", toString(lhs), " and ",
                           toString(rhs));
  std::string all = labels.lhs + labels.rhs + labels.result;
  for (const std::string &part : {labels.lhs, labels.rhs, labels.result})
    for (char label : part)
      if (!llvm::isAlpha(label) || llvm::count(part, label) > 1 ||
          llvm::count(all, label) < 2)
        return invalidArgument("label '", std::string(1, label),
                               "' must be a letter that appears once in each "
                               "of two or three tensors");

  std::map<char, int64_t> sizes;
  for (auto [label, size] : llvm::zip(labels.lhs, lhs))
    sizes[label] = size;
  for (auto [label, size] : llvm::zip(labels.rhs, rhs))
    if (sizes.emplace(label, size).first->second != size)
      return invalidArgument("label '", std::string(1, label), "' has size ",
                             sizes[label], " in ", toString(lhs), " but ", size,
                             " in ", toString(rhs));
  Shape result;
  for (char label : labels.result)
    result.push_back(sizes[label]);
  return result;
}

absl::Status checkPermutation(ArrayRef<int64_t> order, int64_t size) {
  Dims sorted(order);
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq(size)))
    return invalidArgument("expected each position below ", size, " once");
  return absl::OkStatus();
}

absl::Status checkDims(ArrayRef<int64_t> dims, int64_t rank) {
  for (int64_t dim : dims) {
    if (dim < 0 || dim >= rank)
      return invalidArgument("dimension ", dim,
                             " is out of range for a tensor of rank ", rank);
    if (llvm::count(dims, dim) > 1)
      return invalidArgument("dimension ", dim, " is given twice");
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> inferConcatenate(ValueRange parts, int64_t dim) {
  if (parts.empty())
    return invalidArgument("there is nothing to join");
  Shape first = shapeOf(parts[0]);
  WEFT_RETURN_IF_ERROR(checkDims(dim, first.rank()));
  int64_t total = 0;
  for (Value part : parts) {
    if (shapeOf(part).with(dim, 0) != first.with(dim, 0))
      return invalidArgument("shapes may differ only in dimension ", dim,
                             ", but are ", toString(first), " and ",
                             toString(shapeOf(part)));
    total += shapeOf(part)[dim];
  }
  return first.with(dim, total);
}

Dims windowDims(int64_t rank, ArrayRef<int64_t> dims, ArrayRef<int64_t> batch) {
  return otherDims(rank,
                   llvm::to_vector(llvm::concat<const int64_t>(dims, batch)));
}

absl::StatusOr<Shape> inferGather(const Shape &operand, ValueRange indices,
                                  ArrayRef<int64_t> dims,
                                  ArrayRef<int64_t> batch) {
  if (indices.empty() || indices.size() != dims.size())
    return invalidArgument("expected indices for each of ", dims.size(),
                           " dimensions, and at least one, but found ",
                           indices.size());
  WEFT_RETURN_IF_ERROR(
      checkDims(llvm::to_vector(llvm::concat<const int64_t>(dims, batch)),
                operand.rank()));
  Shape result = shapeOf(indices[0]);
  for (Value index : indices)
    if (shapeOf(index) != result)
      return invalidArgument("indices must have one shape, but are ",
                             toString(result), " and ",
                             toString(shapeOf(index)));
  Shape leading = pick(operand, batch);
  if (leading.rank() > result.rank() ||
      !std::equal(leading.begin(), leading.end(), result.begin()))
    return invalidArgument("indices must start with the batch sizes ",
                           toString(leading), ", but are ", toString(result));
  for (int64_t dim : windowDims(operand.rank(), dims, batch))
    result.push_back(operand[dim]);
  return result;
}

absl::StatusOr<TensorType> inferAttention(const TensorType &q,
                                          const TensorType &k) {
  const Shape &a = q.shape, &b = k.shape;
  if (a.rank() != 4 || b.rank() != 4 || a[0] != b[0] || a[3] != b[3] ||
      q.dtype != k.dtype || a.elements() == 0 || b.elements() == 0)
    return invalidArgument("expected non-empty q [batch, queries, heads, size] "
                           "and k [batch, keys, "
                           "keyHeads, size] of one dtype, but found ",
                           toString(q), " and ", toString(k));
  if (isFloat8(q.dtype))
    return invalidArgument("expected floats of at least 16 bits, but found ",
                           toString(q));
  if (a[2] % b[2] != 0)
    return invalidArgument(a[2], " heads cannot share ", b[2],
                           " key heads evenly");
  return TensorType{accumulatorOf(q.dtype), {a[0], a[1], a[2]}};
}

} // namespace weft::ir
