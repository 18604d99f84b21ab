#include "SoftmaxRegion.h"

#include "Letters.h"
#include "Polynomial.h"

#include "llvm/ADT/SetVector.h"

#include <bit>
#include <cmath>
#include <set>

namespace weft::ir::spelled {
namespace {

using enum Index;

constexpr int64_t MaxHeadSize = 256;

constexpr const char *
    ChangedScores = "more than a scale, a bias and masks changes its scores",
   *ChangedWeights = "its weights or their gradient are changed, as by dropout",
   *Kept = "a scan or checkpoint stores its scores or weights; give the layer "
           "a plain jax.checkpoint",
   *Shared = "its scores or weights are also used for something else",
   *BlindRows = "its masks treat a query that sees no key in an unusual way";

/// scale * q k^T plus the biases, and `fill` where a mask hides it; all up to a
/// shift of each row, which a softmax does not see.
struct Scores {
  double scale = 1;
  SmallVector<Bias> biases;
  SmallVector<Condition> masks;
  double fill = 0;
  /// Whether all hidden scores are equal.
  bool isEven = true;
};

/// It equals the polynomial wherever a key is visible.
struct Terms {
  Polynomial polynomial;
  /// A bit for each mask that has set the hidden elements to zero.
  uint64_t masks = 0;
};

/// It may only shift rows, or be multiplied by zero.
struct Opaque {
  bool isSameAlongRows = false;
  /// Why it is not known, if that would be the reason to give up.
  const char *why = nullptr;
};

using Meaning = std::variant<Scores, Terms, Opaque>;
struct State {
  Digits digits;
  Meaning meaning;
};

class Analysis {
public:
  Analysis(const Letters &letters, unsigned keySide, const Sizes &sizes,
           ExpOp exp)
      : found(sizes), exp(exp) {
    found.q = letters.operand(1 - keySide);
    found.k = letters.operand(keySide);
    widen(found.q.value);
    define(letters.dot, {letters.digitsOf(letters.labels.result), Scores()});
  }

  std::optional<Attention> run() {
    while (!pending.empty())
      visit(pending.extract(pending.begin()).value());
    if (!hasWeights)
      return std::nullopt;
    if (found.obstacle.empty())
      check();
    return std::move(found);
  }

private:
  void block(const char *why) {
    if (found.obstacle.empty())
      found.obstacle = why;
  }

  const State *stateOf(Value value) const {
    auto known = states.find(value);
    return known == states.end() ? nullptr : &known->second;
  }
  template <class Kind>
  const Kind *as(Value value) const {
    const State *state = stateOf(value);
    return state ? std::get_if<Kind>(&state->meaning) : nullptr;
  }
  std::optional<double> factorOver(Value value, const Polynomial &other) const {
    const auto *terms = as<Terms>(value);
    return terms ? terms->polynomial.factorOver(other) : std::nullopt;
  }
  bool isSameAlongRows(Value value) const {
    const auto *opaque = as<Opaque>(value);
    return opaque ? opaque->isSameAlongRows : scalarOf(value).has_value();
  }

  void define(Operation *op, State state) {
    states[op->getResult(0)] = std::move(state);
    hasWeights |=
        factorOver(op->getResult(0), Polynomial::weights()).has_value();
    for (Operation *user : op->getUsers())
      if (user->getBlock() == op->getBlock())
        pending.insert(user);
      else
        block(Kept);
  }

  void visit(Operation *op) {
    if (std::optional state = stateAfter(op))
      return define(op, *std::move(state));
    if (auto dot = dyn_cast<DotOp>(op); dot && takeProduct(dot))
      return;
    for (mlir::OpOperand &operand : op->getOpOperands()) {
      Value value = operand.get();
      const auto *opaque = as<Opaque>(value);
      if (std::optional factor = factorOver(value, Polynomial::scoreGradient()))
        addUse(Use::DScores, operand, stateOf(value)->digits, *factor);
      else if (opaque && opaque->why)
        block(opaque->why);
      else if (stateOf(value))
        block(isa<YieldOp, BarrierOp>(op) ? Kept : Shared);
    }
  }

  std::optional<State> stateAfter(Operation *op) {
    if (isa<Pointwise>(op) && !isa<ConvertOp>(op))
      return afterPointwise(op);
    const State *given = stateOf(op->getOperand(0));
    if (!given)
      return std::nullopt;
    if (isa<ConvertOp>(op) && !isFloat(dtypeOf(op->getResult(0))))
      return afterPointwise(op);
    if (isa<ConvertOp, ReshapeOp, ConstraintOp, PinOp, ShardLikeOp>(op))
      return *given;
    std::optional dims = byDimension(given->digits, shapeOf(op->getOperand(0)));
    if (!dims)
      return std::nullopt;
    if (auto transpose = dyn_cast<TransposeOp>(op))
      return State{
          join(llvm::map_to_vector(transpose.getDims(),
                                   [&](int64_t d) { return (*dims)[d]; })),
          given->meaning};
    if (auto broadcast = dyn_cast<BroadcastOp>(op))
      return afterBroadcast(broadcast, *given, *dims);
    auto reduce = dyn_cast<ReduceOp>(op);
    return reduce ? afterReduce(reduce, *given, *dims) : std::nullopt;
  }

  /// A row's value may be spread over the keys.
  std::optional<State> afterBroadcast(BroadcastOp op, const State &given,
                                      ArrayRef<Digits> dims) const {
    Shape shape = shapeOf(op);
    SmallVector<Digits> all(shape.rank());
    for (auto [own, d] : llvm::zip(dims, op.getDims()))
      all[d] = own;
    int64_t keys = 1;
    auto added = otherDims(shape.rank(), op.getDims());
    for (int64_t d : llvm::reverse(added)) {
      all[d] = {{Key, keys, shape[d]}};
      keys *= shape[d];
    }
    if (keys != 1 &&
        (keys != found.sizes[Key] || extentOf(given.digits, Key) > 1))
      return std::nullopt;
    return State{join(all), given.meaning};
  }

  std::optional<State> afterReduce(ReduceOp op, const State &given,
                                   SmallVector<Digits> dims) const {
    int64_t count = 1;
    for (int64_t d : op.getDims()) {
      count *= shapeOf(op.getOperand())[d];
      dims[d].clear();
    }
    Digits digits = join(dims);
    if (count == 1)
      return State{digits, given.meaning};
    if (count != found.sizes[Key] || extentOf(given.digits, Key) == 1 ||
        extentOf(digits, Key) > 1)
      return std::nullopt;
    if (const auto *terms = std::get_if<Terms>(&given.meaning);
        terms && op.getCombiner() == Combiner::Sum)
      if (std::optional sum = terms->polynomial.sumOverKeys())
        return State{digits, Terms{*sum}};
    const auto *opaque = std::get_if<Opaque>(&given.meaning);
    return State{digits, Opaque{true, opaque ? opaque->why : nullptr}};
  }

  std::optional<State> afterPointwise(Operation *op) {
    const State *first = nullptr;
    for (Value operand : op->getOperands())
      if (const State *own = stateOf(operand)) {
        first = first ? first : own;
        if (own->digits != first->digits)
          return std::nullopt;
      }
    View result{op->getResult(0), first->digits};
    if (op == exp)
      return State{result.digits, startSoftmax()};
    if (std::optional changed = scoresAfter(result))
      return State{result.digits, *std::move(changed)};
    if (std::optional terms = termsAfter(result);
        terms && terms->polynomial.isSmall())
      return State{result.digits, *std::move(terms)};

    Opaque opaque{llvm::all_of(op->getOperands(), [&](Value operand) {
      return isSameAlongRows(operand);
    })};
    for (Value operand : op->getOperands()) {
      if (factorOver(operand, Polynomial::scoreGradient()))
        return std::nullopt;
      if (const auto *other = as<Opaque>(operand); other && other->why)
        opaque.why = other->why;
      else if (!opaque.why && !other && stateOf(operand))
        opaque.why = as<Scores>(operand) ? ChangedScores : ChangedWeights;
    }
    return State{result.digits, opaque};
  }

  Terms startSoftmax() {
    if (const auto *given = as<Scores>(exp.getOperand()))
      scores = *given;
    else
      block(ChangedScores);
    return {Polynomial::of(Polynomial::E)};
  }

  std::optional<Scores> scoresAfter(const View &result) const {
    Operation *op = result.value.getDefiningOp();
    auto operand = llvm::find_if(
        op->getOperands(), [&](Value value) { return as<Scores>(value); });
    if (operand == op->operand_end() || op->getNumOperands() == 1)
      return std::nullopt;
    auto side = unsigned(operand - op->operand_begin());
    unsigned otherSide = (isa<SelectOp>(op) ? 3 : 1) - side;
    Value other = op->getOperand(otherSide);
    std::optional scalar = scalarOf(other);
    Scores next = *as<Scores>(*operand);
    if (isa<SelectOp>(op) && scalar && !stateOf(op->getOperand(0))) {
      next.isEven &= next.masks.empty() || next.fill == *scalar;
      next.fill = next.masks.empty() ? *scalar : std::max(next.fill, *scalar);
      next.masks.push_back({operandOf(result, 0), side == 1});
    } else if (scalar > 0.0 && std::isfinite(scalar.value_or(0)) &&
               (isa<MulOp>(op) || (isa<DivOp>(op) && side == 0))) {
      double factor = std::pow(scalar.value_or(1), isa<MulOp>(op) ? 1 : -1);
      next.scale *= factor;
      next.fill *= factor;
      for (Bias &bias : next.biases)
        bias.factor *= factor;
    } else if (!isa<AddOp>(op) && !(isa<SubOp>(op) && side == 0)) {
      return std::nullopt;
    } else if (!stateOf(other)) {
      // Only a fill this large swallows whatever is added to it.
      next.isEven &= next.masks.empty() || next.fill <= -1e30;
      next.biases.push_back(
          {operandOf(result, otherSide), isa<AddOp>(op) ? 1.0 : -1.0});
    } else if (!isSameAlongRows(other)) {
      return std::nullopt;
    }
    return next;
  }

  /// For a select that zeroes what a mask hides: that mask's bit, and the
  /// operand that it lets through.
  std::optional<std::pair<uint64_t, unsigned>> maskOf(const View &view) const {
    auto select = view.value.getDefiningOp<SelectOp>();
    for (unsigned side : {1, 2})
      if (select && scalarOf(select->getOperand(3 - side)) == 0.0) {
        uint64_t bits = 0;
        for (auto [i, mask] : llvm::enumerate(scores.masks))
          bits |= uint64_t(mask == Condition{operandOf(view, 0), side == 1})
                  << i % 64;
        if (bits != 0)
          return std::pair(bits, side);
      }
    return std::nullopt;
  }

  /// Whether the view is G. The first one settles what d_out is.
  bool isCotangent(View view) {
    for (view = sourceOf(view, Roundings::Drop); auto mask = maskOf(view);)
      view = sourceOf(operandOf(view, mask->second), Roundings::Drop);
    auto dot = view.value.getDefiningOp<DotOp>();
    if (!dot || !view.has(Key))
      return false;
    Letters letters(dot);
    if (letters.assignFrom(letters.labels.result, view) != found.sizes[Depth])
      return false;
    unsigned side = letters.operand(1).has(Key);
    return takeValues(letters.operand(side)) &&
           takeCotangent(letters.operand(1 - side));
  }

  static bool settle(View &slot, const View &view) {
    if (!slot.value)
      slot = view;
    return slot == view;
  }
  bool takeValues(const View &view) {
    return !view.has(Query) && !view.has(Group) && settle(found.v, view);
  }
  bool takeCotangent(const View &view) {
    return !view.has(Key) && settle(found.dOut, view);
  }

  std::optional<Terms> termsOf(const View &result, unsigned operand) {
    Value value = result.value.getDefiningOp()->getOperand(operand);
    if (const auto *terms = as<Terms>(value))
      return *terms;
    if (stateOf(value))
      return std::nullopt;
    if (std::optional scalar = scalarOf(value))
      return Terms{Polynomial::constant(*scalar)};
    if (isCotangent({value, result.digits}))
      return Terms{Polynomial::of(Polynomial::G)};
    return std::nullopt;
  }

  std::optional<Terms> termsAfter(const View &result) {
    Operation *op = result.value.getDefiningOp();
    if (llvm::none_of(op->getOperands(), [&](Value v) { return as<Terms>(v); }))
      return std::nullopt;
    if (std::optional mask = maskOf(result)) {
      std::optional terms = termsOf(result, mask->second);
      return terms ? std::optional(
                         Terms{terms->polynomial, terms->masks | mask->first})
                   : std::nullopt;
    }
    unsigned last = op->getNumOperands() - 1;
    std::optional a = termsOf(result, last == 2), b = termsOf(result, last);
    // The gradient through a row's maximum comes to zero.
    bool isFirstZero = a && a->polynomial.isZero(),
         isLastZero = b && b->polynomial.isZero();
    if (isa<MulOp>(op)   ? isFirstZero || isLastZero
        : isa<DivOp>(op) ? isFirstZero
                         : isa<SelectOp>(op) && isFirstZero && isLastZero)
      return Terms();
    if (!a || !b)
      return std::nullopt;
    if (isa<NegOp>(op))
      return Terms{Polynomial() - a->polynomial, a->masks};
    if (isa<AddOp, SubOp>(op))
      return Terms{isa<AddOp>(op) ? a->polynomial + b->polynomial
                                  : a->polynomial - b->polynomial,
                   (isFirstZero ? ~0ULL : a->masks) &
                       (isLastZero ? ~0ULL : b->masks)};
    if (isa<MulOp>(op))
      return Terms{a->polynomial * b->polynomial, a->masks | b->masks};
    if (std::optional inverse = b->polynomial.reciprocal();
        inverse && isa<DivOp>(op))
      return Terms{a->polynomial * *inverse, a->masks};
    return std::nullopt;
  }

  /// Takes a product of the weights or of the scores' gradient, over the keys
  /// or over the queries.
  bool takeProduct(DotOp dot) {
    unsigned side = !stateOf(dot.getLhs());
    Value own = dot->getOperand(side);
    std::optional weights = factorOver(own, Polynomial::weights()),
                  gradient = factorOver(own, Polynomial::scoreGradient());
    if (factorOver(own, Polynomial::of(Polynomial::E))) {
      hasWeights = true;
      block("its weights are not divided by their sum before the product");
    }
    if ((!weights && !gradient) || stateOf(dot->getOperand(1 - side)))
      return false;
    Letters letters(dot);
    if (letters.assignFrom(letters.of(side), {own, stateOf(own)->digits}) !=
        found.sizes[Depth]) {
      block("its values have another head size than its keys");
      return true;
    }
    View other = letters.operand(1 - side);
    Digits digits = letters.digitsOf(letters.labels.result);
    bool isPerKey = extentOf(digits, Key) > 1;
    for (Index index : {Batch, KeyHead, Group, Query, Key, Depth})
      if (bool isSummed =
              isPerKey ? index == Group || index == Query : index == Key;
          extentOf(digits, index) != (isSummed ? 1 : found.sizes[index]))
        return false;
    if (weights ? !(isPerKey ? takeCotangent(other) : takeValues(other))
                : other != (isPerKey ? found.q : found.k))
      return false;
    if (weights)
      widen(sourceOf({own, stateOf(own)->digits}).value);
    addUse(weights ? (isPerKey ? Use::DV : Use::Out)
                   : (isPerKey ? Use::DK : Use::DQ),
           dot->getOpOperand(side), digits,
           weights.value_or(gradient.value_or(0) / scores.scale));
    return true;
  }

  void addUse(Use::Kind kind, mlir::OpOperand &operand, const Digits &digits,
              double factor) {
    uint64_t masks = as<Terms>(operand.get())->masks;
    bool isMasked = std::popcount(masks) == std::ssize(scores.masks);
    isRegular &= isMasked || (masks == 0 && scores.isEven &&
                              (kind == Use::Out || kind == Use::DV));
    found.uses.push_back({kind, &operand, digits, factor, isMasked});
  }

  /// The op computes in a dtype that holds all that the products read.
  void widen(Value value) {
    DType own = dtypeOf(value);
    found.dtype =
        !std::exchange(hasDType, true) || own == found.dtype
            ? own
            : std::max(accumulatorOf(own), accumulatorOf(found.dtype));
  }

  static bool comesBefore(Value value, const Use &use) {
    Operation *source = value.getDefiningOp(), *user = use.operand->getOwner();
    return !source || source->getBlock() != user->getBlock() ||
           source->isBeforeInBlock(user);
  }

  /// Of the constants that it is made of element by element.
  static double largestNumberIn(Value value) {
    double largest = 0;
    llvm::SetVector<Value> seen;
    seen.insert(value);
    for (size_t i = 0; i < seen.size(); ++i)
      if (std::optional number = scalarOf(seen[i]))
        largest = std::max(largest, std::abs(*number));
      else if (Operation *op = seen[i].getDefiningOp();
               isa_and_present<Pointwise, BroadcastOp, ReshapeOp, TransposeOp,
                               SliceOp>(op))
        seen.insert_range(
            llvm::make_filter_range(op->getOperands(), [](Value operand) {
              return isFloat(dtypeOf(operand));
            }));
    return largest;
  }

  void check() {
    const Use *gradient = llvm::find_if(
        found.uses, [](const Use &use) { return use.kind != Use::Out; });
    if (found.uses.empty() || !found.v.value ||
        !comesBefore(found.v.value, found.uses[0]) ||
        (gradient != found.uses.end() &&
         !comesBefore(found.dOut.value, *gradient)))
      return block(Shared);
    if (!scores.masks.empty() && !(scores.fill <= HiddenScore))
      return block(ChangedScores);
    // A query whose visible keys all sink as low sees the hidden ones too.
    for (const Bias &bias : scores.biases)
      if (!scores.masks.empty() && !std::isinf(scores.fill) &&
          2 * std::abs(bias.factor) * largestNumberIn(bias.view.value) >
              -scores.fill)
        return block("its bias can sink a score as low as its mask does");
    if (found.sizes[Depth] > MaxHeadSize)
      return block("its heads are over 256 wide");
    widen(found.k.value);
    widen(found.v.value);
    found.scale = scores.scale;
    for (const Condition &mask : scores.masks)
      found.visibility.require(mask);
    if (found.visibility.mayHideAll() && !isRegular)
      return block(BlindRows);
    found.blindWeight = !found.visibility.mayHideAll() ? 0
                        : std::isinf(scores.fill)
                            ? NAN
                            : 1 / double(found.sizes[Key]);
    bool hasBiasGradient =
        std::ranges::count(found.uses, Use::DScores, &Use::kind) > 0;
    for (const Bias &bias : scores.biases)
      if (!scores.masks.empty() ||
          !found.visibility.absorb(bias.view, bias.factor))
        found.biases.push_back(bias);
    if (hasBiasGradient && found.biases.empty())
      block(Shared);
  }

  struct InBlockOrder {
    bool operator()(Operation *a, Operation *b) const {
      return a->isBeforeInBlock(b);
    }
  };

  Attention found;
  ExpOp exp;
  /// As they reach `exp`.
  Scores scores;
  DenseMap<Value, State> states;
  std::set<Operation *, InBlockOrder> pending;
  bool hasWeights = false, hasDType = false;
  /// Whether each use is one that can be mended for a query that sees no key.
  bool isRegular = true;
};

} // namespace

std::optional<Attention> analyze(DotOp scores, unsigned keySide, ExpOp exp) {
  Letters letters(scores);
  if (!isFloat(dtypeOf(scores)) || isFloat8(dtypeOf(scores.getLhs())) ||
      shapeOf(scores).elements() == 0)
    return std::nullopt;
  Sizes sizes = letters.assignAsScores(keySide);
  if (sizes[Key] < 2 || sizes[Depth] < 2)
    return std::nullopt;
  std::optional found = Analysis(letters, keySide, sizes, exp).run();
  // A router or a classifier also takes the softmax of a product, but with a
  // matrix that all examples share.
  bool hasHeads = llvm::any_of(letters.labels.result, [&](char letter) {
    return letters.of(0).contains(letter) && letters.of(1).contains(letter);
  });
  return found && (hasHeads || found->obstacle.empty()) ? found : std::nullopt;
}

} // namespace weft::ir::spelled
