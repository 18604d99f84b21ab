// Merges neighbouring dots into wider or deeper ones:
//
//   x A, x B      becomes   the slices of x [A B]
//   a A + b B     becomes   [a b] [A; B]
//
// Either way, one run of labels in each signature is flattened and joined. Dots
// can merge if their signatures agree once that run is a single label.

#include "Joiner.h"
#include "ProgramPass.h"
#include "weft/Analysis/Materialization.h"
#include "weft/Transforms/MatmulLayout.h"
#include "weft/Transforms/Views.h"

namespace weft::ir {

#define GEN_PASS_DEF_MERGEDOTS
#include "weft/Transforms/Passes.h.inc"

namespace {

constexpr char Joined = 'Z';
/// Starting a kernel on a GPU takes about as long as moving this much.
constexpr int64_t LaunchBytes = 1 << 20;
constexpr size_t MaxMembers = 8;

/// A dot, with its operands and labels in the order of its group.
struct Member {
  DotOp dot;
  bool isSwapped;
  DotLabels labels;

  Value operand(int side) const {
    return dot->getOperand(isSwapped ? 1 - side : side);
  }
};
using Group = SmallVector<Member>;

/// Replaces the labels that `first` has and `lacks` does not by Joined, and
/// renames the others in the order of `lacks`. Fails unless they are the same
/// run, at one end, of `first` and `second`, and all others are in `lacks`.
bool flatten(std::string &first, std::string &second, std::string &lacks) {
  std::string run = first;
  std::erase_if(run, [&](char c) { return StringRef(lacks).contains(c); });
  if (run.empty() || lacks.size() >= size_t(Shape::MaxRank) ||
      first.size() + second.size() != lacks.size() + 2 * run.size())
    return false;
  for (std::string *part : {&first, &second}) {
    bool isFirst = part->starts_with(run);
    if (!isFirst && !part->ends_with(run))
      return false;
    part->erase(isFirst ? 0 : part->size() - run.size(), run.size());
    for (char &label : *part)
      label = char('a' + lacks.find(label));
    part->insert(isFirst ? 0 : part->size(), 1, Joined);
  }
  std::iota(lacks.begin(), lacks.end(), 'a');
  return true;
}

Member viewOf(DotOp dot, bool isSwapped) {
  Member member{dot, isSwapped, dot.labels()};
  if (isSwapped)
    std::swap(member.labels.lhs, member.labels.rhs);
  return member;
}

Parts partsOf(Values values, StringRef labels) {
  return {std::move(values), int(labels.size()) - 1, labels[0] == Joined};
}

Parts operandsOf(const Group &group, int side) {
  const DotLabels &labels = group[0].labels;
  return partsOf(llvm::map_to_vector(
                     group, [&](const Member &m) { return m.operand(side); }),
                 side == 0 ? labels.lhs : labels.rhs);
}

int64_t bytesOf(ValueRange values) {
  int64_t bytes = 0;
  for (Value value : values)
    bytes += typeOf(value).bytes();
  return bytes;
}

/// The only op that uses `value`, if it is an `Op` of the same block.
template <class Op>
Op onlyUser(Value value) {
  Operation *user = value.hasOneUse() ? *value.user_begin() : nullptr;
  return user && user->getBlock() == value.getParentBlock() ? dyn_cast<Op>(user)
                                                            : Op();
}

Value otherOperand(Operation *op, Value value) {
  return op->getOperand(op->getOperand(0) == value);
}

class Merger {
public:
  Merger(mlir::Block &block, OpOrder &opOrder, Joiner &joiner)
      : block(block), opOrder(opOrder), joiner(joiner),
        isGpu(targetOf(block.getParentOp()).isGpu()) {}

  /// The gradients of merged weights pay off once a sum has joined their
  /// operands, so dots that share one get a second look.
  void run() {
    mergeShared();
    mergeSums();
    mergeShared();
  }

private:
  using Key = std::pair<void *, std::string>;
  /// Says which dots `member` could merge with, and flattens its labels.
  using KeyOf = llvm::function_ref<std::optional<Key>(Member &member)>;

  /// Finds groups in one pass. Only neighbours merge, with at most one other
  /// dot between two of them, so that no result is made long before its use.
  SmallVector<Group> findGroups(KeyOf keyOf) {
    SmallVector<Group> groups;
    /// For each key, its last group and the number of that one's last dot.
    std::map<Key, std::pair<size_t, int64_t>> open;
    int64_t number = 0;
    for (Operation &op : block) {
      auto dot = dyn_cast<DotOp>(op);
      if (op.use_empty())
        continue;
      number += dot ? 1 : isHeavy(&op) ? 2 : 0;
      if (!dot || !asMatmul(dot))
        continue;
      for (bool isSwapped : {false, true}) {
        Member member = viewOf(dot, isSwapped);
        std::optional key = keyOf(member);
        if (!key)
          continue;
        auto [entry, isNew] = open.try_emplace(*key);
        auto &[index, last] = entry->second;
        if (isNew || number > last + 2 || groups[index].size() == MaxMembers ||
            groups[index].back().dot == dot) {
          index = groups.size();
          groups.emplace_back();
        }
        groups[index].push_back(std::move(member));
        last = number;
      }
    }
    return groups;
  }

  /// Keeps the members whose operands can be ready for the first, and puts them
  /// in the order in which those were joined before. Returns the first's dot,
  /// or null if nothing is left to merge.
  DotOp gather(Group &group) {
    llvm::erase_if(group, [](Member &m) { return m.dot->use_empty(); });
    if (group.size() < 2)
      return {};
    DotOp first = group[0].dot;
    int64_t candidates = std::ssize(group);
    llvm::erase_if(group, [&](Member &m) {
      return dtypeOf(m.operand(0)) != dtypeOf(first.getLhs()) ||
             opOrder.areApart(first, m.dot) ||
             !llvm::all_of(m.dot->getOperands(),
                           [&](Value v) { return joiner.canHoist(v, first); });
    });
    tally("merges refused: an operand comes too late, or has another dtype",
          candidates - std::ssize(group));
    llvm::sort(group, [&](const Member &a, const Member &b) {
      return rankOf(a) != rankOf(b) ? rankOf(a) < rankOf(b)
                                    : opOrder.isBefore(a.dot, b.dot);
    });
    return group.size() > 1 ? first : DotOp();
  }

  /// A cotangent that has not been joined yet follows the weight that another
  /// dot multiplies it with.
  std::optional<int> rankOf(const Member &member) const {
    for (Value part : {member.operand(1), member.operand(0)})
      if (std::optional rank = joiner.rankOf(part))
        return rank;
    for (Operation *user : member.operand(1).getUsers())
      if (std::optional rank =
              isa<DotOp>(user) && user != member.dot
                  ? joiner.rankOf(otherOperand(user, member.operand(1)))
                  : std::nullopt)
        return rank;
    return std::nullopt;
  }

  /// The bytes that it takes to put the parts in one buffer. That is free where
  /// kernels make them anyway, unless other dots still read them apart. Those
  /// will merge too if the parts are cast weights, or the terms of a sum. But a
  /// CPU's matmul casts its weights itself.
  int64_t costToJoin(const Parts &parts, DotOp first, bool isForSum) const {
    if (joiner.has(parts, first))
      return 0;
    int64_t passes = 0;
    for (Value part : parts.values) {
      Operation *op = beforeReshapes(originOf(part)).getDefiningOp();
      if (!op || !(isFusible(op) || isa<AttentionGradOp>(op)))
        return 2 * bytesOf(parts.values);
      bool isWeight = isa<ConvertOp>(op) &&
                      !beforeReshapes(op->getOperand(0)).getDefiningOp();
      if (!isGpu && (isWeight || !isForSum))
        return 2 * bytesOf(parts.values);
      if (!isWeight && !isForSum &&
          llvm::count_if(part.getUsers(), llvm::IsaPred<DotOp>) > 1)
        passes = 1;
    }
    return passes * bytesOf(parts.values);
  }

  /// Each dot but one saves a launch, and these `bytes`.
  int64_t gainOf(const Group &group, int64_t bytes) const {
    return (std::ssize(group) - 1) * (bytes + (isGpu ? LaunchBytes : 0));
  }

  static bool pays(int64_t cost, int64_t gain) {
    tally("merges refused: joining the operands costs more than it saves",
          cost >= gain);
    return cost < gain;
  }

  void mergeShared() {
    for (Group &group : findGroups([](Member &m) -> std::optional<Key> {
           if (!flatten(m.labels.rhs, m.labels.result, m.labels.lhs))
             return std::nullopt;
           return Key(m.operand(0).getAsOpaquePointer(), m.labels.str());
         }))
      if (DotOp first = gather(group);
          first && pays(costToJoin(operandsOf(group, 1), first, false),
                        gainOf(group, bytesOf(group[0].operand(0)))))
        widen(group, first);
  }

  void widen(const Group &group, DotOp first) {
    tally("dots merged side by side", std::ssize(group));
    Value others = joiner.join(operandsOf(group, 1), first);
    Builder b(first);
    Expr whole = b.dot(group[0].labels, group[0].operand(0), others);
    Parts results =
        partsOf(llvm::map_to_vector(
                    group, [](Member m) -> Value { return m.dot.getResult(); }),
                group[0].labels.result);
    Parts products = results;
    while (mergeBias(results, whole, first) || mergeCast(results, whole))
      ;
    // The dots go too, so that later groups see that they have merged.
    for (auto [parts, from] :
         {std::pair(&results, whole), {&products, beforeTail(b, whole)}}) {
      int64_t start = 0;
      for (Value part : parts->values) {
        int64_t length = parts->lengthOf(part);
        part.replaceAllUsesWith(
            from.slice(parts->dim(), start, length).reshape(shapeOf(part)));
        start += length;
      }
    }
  }

  /// The dot that the merged bias and casts follow.
  static Expr beforeTail(Builder &b, Value value) {
    while (!value.getDefiningOp<DotOp>())
      value = value.getDefiningOp()->getOperand(0);
    return b(value);
  }

  /// If each of the results only gets a bias for its columns, adds those to the
  /// whole instead.
  bool mergeBias(Parts &results, Expr &whole, DotOp first) {
    Parts biases;
    Values sums;
    for (Value result : results.values) {
      auto sum = onlyUser<AddOp>(result);
      auto spread = sum ? otherOperand(sum, result).getDefiningOp<BroadcastOp>()
                        : BroadcastOp();
      if (!spread || results.joinsFirst ||
          !isColumnVector(spread, results.lengthOf(result)) ||
          !joiner.canHoist(spread.getOperand(), first))
        return false;
      biases.values.push_back(spread.getOperand());
      sums.push_back(sum);
    }
    Builder b(first);
    Expr all = b(joiner.join(biases, first));
    whole =
        whole.apply<AddOp>(Value(all.broadcast(whole.shape(), results.kept)));
    results.values = sums;
    return true;
  }

  static bool mergeCast(Parts &results, Expr &whole) {
    Values casts;
    for (Value result : results.values) {
      auto cast = onlyUser<ConvertOp>(result);
      if (!cast || (!casts.empty() && dtypeOf(cast) != dtypeOf(casts[0])) ||
          byteWidth(dtypeOf(cast)) >= byteWidth(dtypeOf(result)))
        return false;
      casts.push_back(cast);
    }
    whole = whole.to(dtypeOf(casts[0]));
    results.values = casts;
    return true;
  }

  void mergeSums() {
    // Each add stands for the last one of its sum.
    DenseMap<Value, Value> totals;
    for (Operation &op : llvm::reverse(block))
      if (isa<AddOp, DotOp>(op)) {
        auto next = onlyUser<AddOp>(op.getResult(0));
        Value total = next ? totals.lookup(next) : op.getResult(0);
        totals[op.getResult(0)] = total;
      }
    for (Group &group : findGroups([&](Member &m) -> std::optional<Key> {
           if (!flatten(m.labels.lhs, m.labels.rhs, m.labels.result) ||
               !StringRef(m.labels.lhs).contains('a'))
             return std::nullopt;
           return Key(totals.lookup(m.dot).getAsOpaquePointer(),
                      m.labels.str());
         }))
      if (DotOp first = gather(group);
          first && pays(costToJoin(operandsOf(group, 0), first, true) +
                            costToJoin(operandsOf(group, 1), first, true),
                        gainOf(group, 2 * bytesOf(first.getResult()))))
        deepen(group, first);
  }

  void deepen(const Group &group, DotOp first) {
    tally("dots merged along the depth", std::ssize(group));
    Value lhs = joiner.join(operandsOf(group, 0), first),
          rhs = joiner.join(operandsOf(group, 1), first);
    first.replaceAllUsesWith(
        Value(Builder(first).dot(group[0].labels, lhs, rhs)));
    for (Member member : group)
      if (auto sum = onlyUser<AddOp>(member.dot)) {
        sum.replaceAllUsesWith(otherOperand(sum, member.dot));
        joiner.retire(sum);
      }
  }

  mlir::Block &block;
  OpOrder &opOrder;
  Joiner &joiner;
  bool isGpu;
};

class MergeDots : public ProgramPass<impl::MergeDotsBase<MergeDots>> {
  LogicalResult runOn(FuncOp function) override {
    OpOrder opOrder;
    Joiner joiner(opOrder);
    // Outer blocks come first, as a backward loop follows its forward one.
    SmallVector<mlir::Block *> blocks = {&function.front()};
    for (size_t i = 0; i < blocks.size(); ++i) {
      Merger(*blocks[i], opOrder, joiner).run();
      for (DataFlowOpInterface op : blocks[i]->getOps<DataFlowOpInterface>())
        for (mlir::Region &region : op->getRegions())
          blocks.push_back(&region.front());
    }
    eraseUnusedOps(function.front());
    return success();
  }
};

} // namespace
} // namespace weft::ir
