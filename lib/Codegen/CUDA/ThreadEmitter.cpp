// Generates any fusion's code, as loops. Its work is cut into units, and a
// thread group of threads takes each:
//
//   - a row of its plan, whose stages the members share in turns; or
//   - if all results have one shape and no row is reduced, one vector of them.
//     The thread group is then one thread, unless there are columns to reduce.
//
// A thread holds 16 bytes of neighbouring elements where sizes allow it.

#include "Frame.h"
#include "Kernels.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Dialect/FusionPlan.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace weft::ir::gpu {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;
using mlir::AffineExpr;
using Index = ElementBuilder::Index;

/// Updates that may collide are shared among this many owners of their targets.
constexpr int64_t Owners = 64, ManyUpdates = 256, TooManyUpdates = 1 << 16;

namespace {

/// The indices whose `open` dimensions take every value.
struct Domain {
  Shape shape;
  Dims open;
  /// Neighbours along the shape's innermost dimension, which is then open.
  int64_t lanes = 1;

  int64_t vectors() const { return pick(shape, open).elements() / lanes; }
};

class ThreadEmitter {
public:
  explicit ThreadEmitter(Frame &frame)
      : frame(frame), b(frame.b), plan(frame.fusion) {}

  void emit() {
    if (auto scatter = plan.roots()[0].getDefiningOp<ScatterOp>())
      emitScatter(scatter);
    else
      emitStages();
  }

private:
  /// Takes and returns the value that a loop carries, which may be null.
  using Body = llvm::function_ref<Value(const Index &, Value)>;

  Value constant(int64_t value) { return frame.constant(value); }
  ElementEmitter elements() { return frame.elements(lanes); }
  Domain domainOf(const Shape &shape, Dims open) const;
  Domain innerDomain(Value root) const;
  Domain reducedDomain(ReduceOp op) const;
  Index place(const Domain &domain, Value number, Index index);
  Value loop(const Domain &domain, const Index &index, Value first, Value end,
             int64_t step, Value carried, Body body);
  Value forEach(const Domain &domain, const Index &index, bool isShared,
                Value carried, Body body);

  void start(int64_t count, ThreadGroupShape shape);
  ThreadGroupShape teamFor(bool isByRows) const;
  void emitStages();
  void emitMap(ArrayRef<Value> roots, const Index &unit);
  void emitReduce(ReduceOp op, const Index &unit);
  void reduceOne(ReduceOp op, const Index &kept, bool isShared);
  void emitScatter(ScatterOp op);

  Frame &frame;
  ScalarBuilder &b;
  FusionPlan plan;
  ThreadGroup *threadGroup = nullptr;
  /// Whether the thread group has a unit. The last block's others only keep in
  /// step.
  Value isActive;
  /// How many leading dimensions a unit fixes.
  int fixed = 0;
  /// The lanes of the index being visited.
  int64_t lanes = 1;
};

} // namespace

Domain ThreadEmitter::domainOf(const Shape &shape, Dims open) const {
  int d = innermost(shape);
  bool hasLanes = llvm::is_contained(open, d);
  return {shape, std::move(open),
          hasLanes ? std::gcd(shape[d], frame.maxLanes) : 1};
}

/// The part of a result that one unit computes.
Domain ThreadEmitter::innerDomain(Value root) const {
  Shape shape = plan.isFlat() ? Shape{shapeOf(root).elements()} : shapeOf(root);
  Domain domain =
      domainOf(shape, llvm::to_vector(llvm::seq<int64_t>(fixed, shape.rank())));
  if (auto op = root.getDefiningOp<ReduceOp>(); op && reducesRows(op))
    domain.lanes = 1;
  return domain;
}

Domain ThreadEmitter::reducedDomain(ReduceOp op) const {
  return domainOf(shapeOf(op.getOperand()), Dims(op.getDims()));
}

/// Fills in `index` for the domain's `number`-th vector.
Index ThreadEmitter::place(const Domain &domain, Value number, Index index) {
  int d = innermost(domain.shape);
  Shape counted = domain.lanes > 1
                      ? domain.shape.with(d, domain.shape[d] / domain.lanes)
                      : domain.shape;
  index.resize(domain.shape.rank());
  for (auto [dim, position] : llvm::zip(
           domain.open, frame.indexOf(number, pick(counted, domain.open))))
    index[dim] = position;
  if (domain.lanes > 1)
    index[d] = index[d] * domain.lanes + ElementEmitter::lane(b.getContext());
  return index;
}

Value ThreadEmitter::loop(const Domain &domain, const Index &index, Value first,
                          Value end, int64_t step, Value carried, Body body) {
  if (domain.shape.elements() == 0)
    return carried;
  auto op = scf::ForOp::create(b, first, end, constant(step),
                               carried ? ValueRange(carried) : ValueRange());
  mlir::OpBuilder::InsertionGuard restore(b);
  b.setInsertionPointToStart(op.getBody());
  llvm::SaveAndRestore inner(lanes, std::max(lanes, domain.lanes));
  Value next = body(place(domain, op.getInductionVar(), index),
                    carried ? op.getRegionIterArg(0) : Value());
  if (!carried)
    return {};
  scf::YieldOp::create(b, next);
  return op.getResult(0);
}

/// If `isShared`, each member takes its turns; otherwise all of them.
Value ThreadEmitter::forEach(const Domain &domain, const Index &index,
                             bool isShared, Value carried, Body body) {
  if (threadGroup->shape.size() == 1 && domain.open.empty())
    return body(index, carried);
  Value end = arith::SelectOp::create(b, isActive, constant(domain.vectors()),
                                      constant(0));
  return loop(domain, index, isShared ? threadGroup->member : constant(0), end,
              isShared ? threadGroup->shape.size() : 1, carried, body);
}

void ThreadEmitter::start(int64_t count, ThreadGroupShape shape) {
  threadGroup = &frame.formTeams(shape, count);
  isActive = frame.isBelow(threadGroup->number, count);
  // Threads that never wait for others can leave at once.
  if (shape.size() > 1)
    return;
  b.setInsertionPointToStart(
      scf::IfOp::create(b, isActive, /*withElseRegion=*/false).thenBlock());
  isActive = integer(b, b.getI1Type(), 1);
}

void ThreadEmitter::emitMap(ArrayRef<Value> roots, const Index &unit) {
  forEach(innerDomain(roots[0]), unit, /*isShared=*/true, {},
          [&](const Index &index, Value) {
            ElementEmitter e = elements();
            // A result may overwrite an input that another one reads.
            auto values = llvm::map_to_vector(
                roots, [&](Value root) { return e.element(root, index); });
            for (auto [root, value] : llvm::zip(roots, values))
              e.store(value, frame.outputs[root], typeOf(root), index);
            return Value();
          });
}

void ThreadEmitter::reduceOne(ReduceOp op, const Index &kept, bool isShared) {
  Domain reduced = reducedDomain(op);
  DType dtype = dtypeOf(op);
  Combiner combiner = op.getCombiner();
  Index index(reduced.shape.rank());
  for (auto [d, position] :
       llvm::zip(otherDims(reduced.shape.rank(), op.getDims()), kept))
    index[d] = position;

  int64_t count = std::max(lanes, reduced.lanes);
  Value total = frame.elements(count).spread(
      splatValue(b, identityOf(op.getType(), combiner), dtype));
  total =
      forEach(reduced, index, isShared, total, [&](const Index &at, Value sum) {
        ElementEmitter e = elements();
        return combine(b, combiner, dtype, sum,
                       e.spread(e.element(op.getOperand(), at)));
      });
  if (reduced.lanes > 1)
    total = combineLanes(b, total, combiner, dtype);
  Value stores = isActive;
  if (isShared) {
    total = threadGroup->combine(total, combiner, dtype);
    stores = arith::AndIOp::create(
        b, stores,
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, threadGroup->member,
                              constant(0)));
  }
  frame.when(stores, [&] {
    elements().store(roundTo(b, total, dtype), frame.outputs[op], typeOf(op),
                     kept);
  });
}

/// Whether the thread group shares each element's terms, rather than the
/// elements.
static bool sharesTerms(ReduceOp op, const Domain &kept) {
  return reducesRows(op) || kept.vectors() == 1;
}

void ThreadEmitter::emitReduce(ReduceOp op, const Index &unit) {
  Domain kept = innerDomain(op);
  bool isShared = sharesTerms(op, kept);
  auto body = [&](const Index &index, Value) {
    reduceOne(op, index, isShared);
    return Value();
  };
  if (isShared)
    loop(kept, unit, constant(0), constant(kept.vectors()), 1, {}, body);
  else
    forEach(kept, unit, /*isShared=*/true, {}, body);
}

ThreadGroupShape ThreadEmitter::teamFor(bool isByRows) const {
  uint64_t turns = 1;
  for (Value root : plan.roots()) {
    Domain domain = innerDomain(root);
    if (auto op = root.getDefiningOp<ReduceOp>(); op && sharesTerms(op, domain))
      domain = reducedDomain(op);
    turns = std::max<uint64_t>(turns, domain.vectors());
  }
  auto within = [](uint64_t count, int64_t most) {
    return std::clamp<int64_t>(int64_t(std::bit_floor(count)), 1, most);
  };
  return isByRows ? ThreadGroupShape{within(turns, 32),
                                     within(turns / 128, frame.maxWarps())}
                  : ThreadGroupShape{1, within(turns / 8, 8)};
}

void ThreadEmitter::emitStages() {
  Shape first = shapeOf(plan.roots()[0]);
  bool isByRows = !plan.isFlat() &&
                  (plan.rowRank() < first.rank() ||
                   llvm::any_of(plan.roots(), [&](Value root) {
                     auto op = root.getDefiningOp<ReduceOp>();
                     return shapeOf(root) != first || (op && reducesRows(op));
                   }));
  Shape rows = plan.isFlat()
                   ? Shape{first.elements()}
                   : Shape(first.begin(), first.begin() + plan.rowRank());
  fixed = rows.rank();
  Domain all = domainOf(rows, otherDims(fixed, {}));
  if (isByRows)
    all.lanes = 1;

  start(all.vectors(), teamFor(isByRows));
  Index unit = place(all, threadGroup->number, {});
  lanes = all.lanes;
  for (const FusionPlan::Stage &stage : plan.stages()) {
    if (&stage != plan.stages().begin())
      threadGroup->sync();
    auto reduce = stage[0].getDefiningOp<ReduceOp>();
    reduce ? emitReduce(reduce, unit) : emitMap(stage, unit);
    for (Value root : stage)
      frame.state.pointers[root] = frame.outputs[root];
  }
}

/// Integers give the same in any order.
static std::optional<LLVM::AtomicBinOp> atomicFor(ScatterOp op, bool mayRound) {
  using enum LLVM::AtomicBinOp;
  DType dtype = dtypeOf(op);
  Combiner combiner = op.getCombiner();
  if (dtype == DType::F32 && combiner == Combiner::Sum && mayRound)
    return fadd;
  if (!isInteger(dtype) || byteWidth(dtype) < 4 ||
      combiner == Combiner::Product || combiner == Combiner::Replace)
    return std::nullopt;
  if (combiner == Combiner::Sum)
    return add;
  if (combiner == Combiner::Max)
    return isSignedInteger(dtype) ? max : umax;
  return isSignedInteger(dtype) ? min : umin;
}

/// Updates may collide. Either each has a thread and is atomic, or a
/// thread goes through all of them in order, and applies those that it owns.
void ThreadEmitter::emitScatter(ScatterOp op) {
  TensorType type = typeOf(op);
  Shape shape = shapeOf(op.getUpdates());
  if (shape.elements() == 0)
    return start(1, {});
  Dims colliding = llvm::to_vector(llvm::seq<int64_t>(
      int64_t(op.getBatch().size()), shapeOf(op.getIndices()[0]).rank()));
  Domain serial{shape, colliding};
  std::optional atomic = atomicFor(op, frame.allowsAtomics);
  bool isAtomic = atomic && serial.vectors() > 1;
  if (!isAtomic && serial.vectors() > TooManyUpdates)
    frame.obstacle = "its updates must apply in order";
  if (isAtomic)
    serial.open.clear();
  Domain parallel = domainOf(shape, otherDims(shape.rank(), serial.open));
  if (isAtomic || !llvm::is_contained(windowDims(type.shape.rank(),
                                                 op.getDims(), op.getBatch()),
                                      innermost(type.shape)))
    parallel.lanes = 1;
  int64_t owners = serial.vectors() >= ManyUpdates ? Owners : 1;

  start(owners * parallel.vectors(), {});
  AffineExpr number = frame.state.symbolFor(threadGroup->number);
  Index unit =
      place(parallel, elements().evaluate(number % parallel.vectors()), {});
  lanes = parallel.lanes;
  forEach(serial, unit, /*isShared=*/false, {}, [&](const Index &index, Value) {
    ElementEmitter e = elements();
    auto [target, applies] = lookupIndex(e, type.shape, op.getIndices(),
                                         op.getDims(), op.getBatch(), index);
    if (owners > 1)
      applies = e.andInRange(applies,
                             target[op.getDims()[0]] % owners -
                                 number.floorDiv(parallel.vectors()),
                             1);
    e.setInsertionPointToStart(
        scf::IfOp::create(e, applies, /*withElseRegion=*/false).thenBlock());
    Value update = e.spread(e.element(op.getUpdates(), index));
    if (isAtomic) {
      LLVM::AtomicRMWOp::create(
          e, *atomic, e.addressOf(frame.outputs[op], type, target), update,
          LLVM::AtomicOrdering::monotonic, "device");
      return Value();
    }
    Value sum = combine(e, op.getCombiner(), type.dtype,
                        e.load(frame.outputs[op], type, target), update);
    e.store(roundTo(e, sum, type.dtype), frame.outputs[op], type, target);
    return Value();
  });
}

void emitLoops(Frame &frame) { ThreadEmitter(frame).emit(); }

} // namespace weft::ir::gpu
