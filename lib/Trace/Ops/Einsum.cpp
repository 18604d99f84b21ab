#include "Tracer.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "weft/Trace/Contractions.h"
#include "llvm/ADT/StringExtras.h"

namespace weft {

using namespace detail;
using llvm::ArrayRef;
using llvm::StringRef;

constexpr StringRef Letters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

namespace {

/// A value with a letter for each dimension.
struct Term {
  Expr value;
  std::string labels;

  /// Sums the dimensions that `needed` does not name.
  void keepOnly(StringRef needed) {
    ir::Dims summed;
    for (auto [d, label] : llvm::enumerate(labels))
      if (!needed.contains(label))
        summed.push_back(int64_t(d));
    if (!summed.empty())
      value = value.wide().reduce(Combiner::Sum, summed);
    std::erase_if(labels, [&](char label) { return !needed.contains(label); });
  }
};

} // namespace

static bool areDistinctLetters(StringRef labels) {
  return llvm::all_of(labels, [&](char label) {
    return llvm::isAlpha(label) && labels.count(label) == 1;
  });
}

/// Splits the signature, with letters in place of each "...". The last part is
/// the result's.
static absl::StatusOr<std::vector<std::string>>
parseSignature(std::string signature, ArrayRef<Expr> operands) {
  std::erase(signature, ' ');
  auto [inputs, output] = StringRef(signature).split("->");
  std::vector<std::string> parts = absl::StrSplit(inputs.str(), ',');
  if (inputs.size() == signature.size() || parts.size() != operands.size())
    return invalidArgument("expected a signature such as \"ik,kj->ij\" for ",
                           operands.size(), " operands, but found \"",
                           signature, "\"");
  std::string spare = Letters.str();
  std::erase_if(spare, [&](char letter) {
    return llvm::is_contained(signature, letter);
  });

  int64_t widest = 0;
  auto expand = [&](std::string &part, int64_t count) {
    part = absl::StrReplaceAll(
        part,
        {{"...",
          StringRef(spare).take_back(std::max<int64_t>(count, 0)).str()}});
  };
  for (auto [part, operand] : llvm::zip(parts, operands)) {
    std::string written = part;
    if (StringRef(part).contains("...")) {
      int64_t count = operand.shape().rank() - (std::ssize(part) - 3);
      widest = std::max(widest, count);
      expand(part, count);
    }
    if (std::ssize(part) != operand.shape().rank() || !areDistinctLetters(part))
      return invalidArgument(
          "expected a different letter for each dimension of ",
          toString(ir::typeOf(operand)), ", but found \"", written, "\"");
  }
  std::string known = absl::StrJoin(parts, ""), result = output.str();
  expand(result, widest);
  if (!areDistinctLetters(result) ||
      result.find_first_not_of(known) != std::string::npos)
    return invalidArgument("expected the result to have distinct letters of "
                           "the operands, but found \"",
                           output.str(), "\"");
  parts.push_back(result);
  return parts;
}

/// Checks that each letter has one size. A dimension of size 1 broadcasts, if
/// it is one of `stretchable`.
static absl::Status matchSizes(std::vector<Term> &terms,
                               StringRef stretchable) {
  std::map<char, std::pair<int64_t, TensorType>> sizes;
  for (const Term &term : terms)
    for (auto [label, size] : llvm::zip(term.labels, term.value.shape())) {
      if (size == 1 && stretchable.contains(label))
        continue;
      auto [known, owner] =
          sizes.try_emplace(label, size, ir::typeOf(term.value)).first->second;
      if (known != size)
        return invalidArgument("cannot pair a dimension of size ", known,
                               " in ", toString(owner), " with one of size ",
                               size, " in ", toString(ir::typeOf(term.value)));
    }
  for (Term &term : terms) {
    Shape shape;
    std::string labels;
    for (auto [label, size] : llvm::zip(term.labels, term.value.shape()))
      if (!sizes.contains(label) || sizes[label].first == size) {
        shape.push_back(size);
        labels += label;
      }
    term = {term.value.reshape(shape), labels};
  }
  return absl::OkStatus();
}

static absl::StatusOr<Expr> contract(Builder &b, ArrayRef<Expr> operands,
                                     const std::vector<std::string> &parts,
                                     std::optional<DType> dtype) {
  WEFT_ASSIGN_OR_RETURN(auto promoted, promoteAll(b, operands));
  DType common = promoted[0].dtype();
  // A wider result is summed at its own width.
  if (dtype) {
    WEFT_ASSIGN_OR_RETURN(DType wider, promoteTypes(accumulatorOf(common),
                                                    accumulatorOf(*dtype)));
    common = wider == accumulatorOf(common) ? common : wider;
  }
  if (common == DType::Bool)
    return invalidArgument("expected numbers, but found bools");
  std::vector<Term> terms;
  for (auto [value, labels] : llvm::zip(promoted, parts))
    terms.push_back({value.to(common), labels});
  const std::string &result = parts.back();
  WEFT_RETURN_IF_ERROR(matchSizes(terms, result));

  Term total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string later = result, labels;
    for (const Term &term : ArrayRef(terms).drop_front(i + 1))
      later += term.labels;
    Term next = terms[i];
    total.keepOnly(later + next.labels);
    next.keepOnly(later + total.labels);
    for (char label : later)
      if (!llvm::is_contained(labels, label) &&
          llvm::is_contained(total.labels + next.labels, label))
        labels += label;
    ir::DotLabels signature{total.labels, next.labels, labels};
    WEFT_ASSIGN_OR_RETURN(
        Shape shape,
        ir::inferDot(signature, total.value.shape(), next.value.shape()));
    WEFT_RETURN_IF_ERROR(shape.validate());
    Expr lhs = total.value.to(common);
    total = {b.dot(signature, lhs, next.value.to(common)), labels};
  }
  total.keepOnly(result);
  ir::Dims order = llvm::map_to_vector(
      result, [&](char label) { return int64_t(total.labels.find(label)); });
  return total.value.transpose(order).to(dtype.value_or(common));
}

Tensor einsum(std::string_view signature, const std::vector<Tensor> &operands,
              std::optional<DType> dtype, Site site) {
  return traceOp("einsum", operands, site,
                 [&](Builder &b, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
                   WEFT_ASSIGN_OR_RETURN(
                       auto parts, parseSignature(std::string(signature), in));
                   return contract(b, in, parts, dtype);
                 });
}

Tensor matmul(const Tensor &a, const Tensor &b, std::optional<DType> dtype,
              Site site) {
  return traceOp(
      "matmul", {a, b}, site,
      [&](Builder &builder, ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
        if (a.rank() == 0 || b.rank() == 0)
          return invalidArgument("expected vectors or matrices, but found ",
                                 toString(a.type()), " and ",
                                 toString(b.type()));
        std::string m = a.rank() > 1 ? "m" : "", n = b.rank() > 1 ? "n" : "";
        WEFT_ASSIGN_OR_RETURN(
            auto parts,
            parseSignature(absl::StrCat("...", m, "k,...k", n, "->...", m, n),
                           in));
        return contract(builder, in, parts, dtype);
      });
}

} // namespace weft
