#include "weft/Dialect/Composite.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "weft/Dialect/Library.h"
#include "weft/Dialect/Program.h"
#include "weft/Support/Status.h"

namespace weft::ir {

CompositeOp buildComposite(Builder &b, StringRef callee, const NamedRule &rule,
                           ValueRange inputs,
                           std::unique_ptr<mlir::Block> body) {
  CompositeOp::Properties properties;
  properties.setCallee(b.getStringAttr(callee));
  properties.setRule(b.getStringAttr(rule.str()));
  auto op =
      CompositeOp::create(b, yieldsOf(*body).getTypes(), inputs, properties);
  op.getRegion().push_back(body.release());
  return op;
}

NamedRule namedRuleOf(CompositeOp op) {
  return *NamedRule::parse(op.getRule());
}

absl::StatusOr<BoundRule> bindRule(const NamedRule &rule,
                                   mlir::TypeRange operands,
                                   mlir::TypeRange results) {
  auto shapesOf = [](mlir::TypeRange types) {
    return llvm::map_to_vector(types, [](Type type) {
      ArrayRef<int64_t> sizes = cast<mlir::ShapedType>(type).getShape();
      return Shape(sizes.begin(), sizes.end());
    });
  };
  return rule.bind(shapesOf(operands), shapesOf(results));
}

bool maySplit(CompositeOp op, StringRef word) {
  mlir::ArrayAttr words = op.getSplitsAttr();
  return words &&
         llvm::is_contained(words.getAsValueRange<mlir::StringAttr>(), word);
}

absl::StatusOr<int64_t>
countBlocks(CudaKernelAttr kernel,
            const std::map<std::string, int64_t> &sizes) {
  constexpr int64_t MaxThreads = 1024;
  if (kernel.getThreads() < 1 || kernel.getThreads() > MaxThreads)
    return invalidArgument("expected 1 to ", MaxThreads, " threads, but found ",
                           kernel.getThreads());
  if (kernel.getSharedBytes() < 0 || kernel.getSharedBytes() > INT32_MAX)
    return invalidArgument("cannot have ", kernel.getSharedBytes(),
                           " bytes of shared memory");
  std::vector<std::string> terms =
      absl::StrSplit(kernel.getBlocks().str(), ' ', absl::SkipEmpty());
  if (terms.empty())
    return invalidArgument("expected `blocks` to say how many blocks run, as "
                           "in \"b s\" or \"rows d/256\"");
  uint64_t blocks = 1;
  for (const std::string &term : terms) {
    std::vector<std::string> parts =
        absl::StrSplit(term, absl::MaxSplits('/', 1));
    auto known = sizes.find(parts[0]);
    int64_t size = known == sizes.end() ? 0 : known->second, tile = 1;
    if ((known == sizes.end() &&
         (!absl::SimpleAtoi(parts[0], &size) || size < 1)) ||
        (parts.size() > 1 && (!absl::SimpleAtoi(parts[1], &tile) || tile < 1)))
      return invalidArgument(
          "expected `blocks` to hold numbers or names of the "
          "rule, each perhaps as in d/256, but found '",
          term, "'");
    blocks = llvm::SaturatingMultiply<uint64_t>(
        blocks, llvm::divideCeilSigned(size, tile));
  }
  return int64_t(std::min<uint64_t>(blocks, INT64_MAX));
}

bool runsKernel(CompositeOp op, bool isGpu, bool isDeterministic) {
  auto isEmpty = [](Value value) { return shapeOf(value).elements() == 0; };
  if (llvm::any_of(op.getInputs(), isEmpty) ||
      llvm::any_of(op.getOutputs(), isEmpty))
    return false;
  // A library op also has a kernel that adds in order.
  if (const LibraryOp *library = findLibraryOp(op.getCallee()))
    return library->hasKernel(op, isGpu);
  // Replicas that added in different orders would drift apart.
  if (isGpu && sumsInAnyOrder(op) &&
      (isDeterministic || !op->hasAttr(attr::Unreplicated)))
    return false;
  return isGpu ? bool(op.getCudaAttr()) : op.getHost();
}

void inlineBody(CompositeOp op) {
  Builder b(op);
  mlir::IRMapping mapping;
  op->replaceAllUsesWith(cloneBody(b, *op.getBody(), op.getInputs(), mapping));
  op.erase();
}

} // namespace weft::ir
