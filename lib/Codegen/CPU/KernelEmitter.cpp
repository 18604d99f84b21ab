// A kernel's units are the rows of its plan. If its results have one shape and
// do not depend on each other's neighbours, a unit is a chunk of the innermost
// dimension instead, so that one long row can still be shared.

#include "KernelEmitter.h"

#include "ElementEmitter.h"
#include "Kernels.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Dialect/FusionPlan.h"

namespace weft::ir::cpu {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;
using mlir::AffineExpr;
using Index = ElementBuilder::Index;

/// Sums take more lanes than a register has, to hide the latency of adding.
constexpr int64_t MapLanes = 16, RowLanes = 32, ColumnLanes = 64;
/// The elements in a chunk. The first two are multiples of every lane count.
constexpr int64_t MapChunk = 1024, ColumnChunk = 64, RowChunk = 1;

namespace {

/// The indices that a loop nest visits.
struct Domain {
  Shape shape;
  /// Null for the dimensions to loop over.
  Index index;
  /// If `chunk` is not 0, the innermost dimension covers only that many
  /// elements, from `chunk * chunkNumber` on.
  int64_t chunk = 0;
  AffineExpr chunkNumber;
};

class KernelEmitter {
public:
  KernelEmitter(ModuleOp module, FusionOp fusion)
      : b(ScalarBuilder::atBlockEnd(module.getLoc(), module.getBody())),
        fusion(fusion), plan(fusion) {}

  HostKernel emit(const std::string &symbol);

private:
  /// Takes and returns the value that a loop carries, which may be null.
  using Body =
      llvm::function_ref<Value(ElementEmitter &, const Index &, Value)>;

  Value constant(int64_t value) { return integer(b, b.getI64Type(), value); }
  Value evaluate(AffineExpr expression) {
    return ElementEmitter(b, state, {}).evaluate(expression);
  }
  Value loop(Value from, Value to, Value carried,
             llvm::function_ref<Value(AffineExpr, Value)> body);
  Value forEach(Domain domain, int64_t maxLanes, Value carried, Body body);
  Value forEachVector(Domain domain, int64_t maxLanes, Value carried,
                      Body body);

  int64_t emitUnits(Value begin, Value end);
  int64_t emitScatter(ScatterOp op, Value begin, Value end);
  void emitMap(ArrayRef<Value> roots, const Domain &domain);
  void emitReduce(ReduceOp op, const Domain &domain);

  ScalarBuilder b;
  FusionOp fusion;
  FusionPlan plan;
  KernelState state;
  DenseMap<Value, Value> outputs;
  /// The lanes of the enclosing vector loop.
  Lanes lanes;
};

} // namespace

Value KernelEmitter::loop(Value from, Value to, Value carried,
                          llvm::function_ref<Value(AffineExpr, Value)> body) {
  auto op = scf::ForOp::create(b, from, to, constant(1),
                               carried ? ValueRange(carried) : ValueRange());
  if (!state.outerLoop)
    state.outerLoop = op;
  mlir::OpBuilder::InsertionGuard restore(b);
  b.setInsertionPointToStart(op.getBody());
  Value next = body(state.symbolFor(op.getInductionVar()),
                    carried ? op.getRegionIterArg(0) : Value());
  if (!carried)
    return {};
  scf::YieldOp::create(b, next);
  return op.getResult(0);
}

/// The innermost dimension, if it is open, gets up to `maxLanes` lanes.
Value KernelEmitter::forEach(Domain domain, int64_t maxLanes, Value carried,
                             Body body) {
  for (int d = 0; d < domain.shape.rank(); ++d) {
    if (domain.index[d])
      continue;
    if (domain.shape[d] == 1) {
      domain.index[d] = b.getAffineConstantExpr(0);
      continue;
    }
    if (d == innermost(domain.shape))
      return forEachVector(domain, maxLanes, carried, body);
    return loop(constant(0), constant(domain.shape[d]), carried,
                [&](AffineExpr i, Value value) {
                  domain.index[d] = i;
                  return forEach(domain, maxLanes, value, body);
                });
  }
  ElementEmitter elements(b, state, lanes);
  return body(elements, domain.index, carried);
}

static int64_t lanesFor(int64_t size, int64_t maxLanes) {
  return std::min<int64_t>(maxLanes, int64_t(llvm::PowerOf2Ceil(size)));
}

Value KernelEmitter::forEachVector(Domain domain, int64_t maxLanes,
                                   Value carried, Body body) {
  int d = innermost(domain.shape);
  int64_t size = domain.shape[d], count = lanesFor(size, maxLanes),
          whole = size / count;
  auto visit = [&](AffineExpr number, int64_t active, Value value) {
    Lanes outer = lanes;
    domain.index[d] = number;
    if (count > 1) {
      lanes = {count, active};
      domain.index[d] = number * count + ElementEmitter::lane(b.getContext());
    }
    value = forEach(domain, 1, value, body);
    lanes = outer;
    return value;
  };

  Value from = constant(0), to = constant(whole + 1);
  if (domain.chunk) {
    int64_t vectors = domain.chunk / count;
    from = evaluate(domain.chunkNumber * vectors);
    to = evaluate((domain.chunkNumber + 1) * vectors);
  }
  auto upTo = [&](int64_t limit) {
    return b.createOrFold<arith::MinSIOp>(to, constant(limit));
  };
  if (whole > 0)
    carried =
        loop(from, upTo(whole), carried, [&](AffineExpr number, Value value) {
          return visit(number, count, value);
        });
  // The partial vector at the end, if this chunk reaches it.
  if (size % count != 0)
    carried = loop(constant(whole), upTo(whole + 1), carried,
                   [&](AffineExpr, Value value) {
                     return visit(b.getAffineConstantExpr(whole), size % count,
                                  value);
                   });
  return carried;
}

void KernelEmitter::emitMap(ArrayRef<Value> roots, const Domain &domain) {
  forEach(domain, MapLanes, {},
          [&](ElementEmitter &e, const Index &index, Value) {
            // A result may overwrite an input that another one reads.
            auto values = llvm::map_to_vector(
                roots, [&](Value root) { return e.element(root, index); });
            for (auto [root, value] : llvm::zip(roots, values))
              e.store(value, outputs[root], typeOf(root), index);
            return Value();
          });
}

/// The lanes run along the operand's innermost dimension, whether that is
/// reduced or kept.
void KernelEmitter::emitReduce(ReduceOp op, const Domain &domain) {
  Value operand = op.getOperand();
  auto [dtype, shape] = typeOf(operand);
  bool rows = reducesRows(op);
  int64_t rowLanes = rows && shape.elements() > 0
                         ? lanesFor(shape[innermost(shape)], RowLanes)
                         : 1;

  forEach(
      domain, rows ? 1 : ColumnLanes, {},
      [&](ElementEmitter &e, const Index &kept, Value) {
        Value identity =
            splatValue(b, identityOf(op.getType(), op.getCombiner()), dtype);
        Value total =
            ElementEmitter(b, state, rows ? Lanes{rowLanes, rowLanes} : lanes)
                .spread(identity);
        Domain reduced{shape, Index(shape.rank())};
        for (auto [d, position] :
             llvm::zip(otherDims(shape.rank(), op.getDims()), kept))
          reduced.index[d] = position;
        if (shape.elements() > 0)
          total = forEach(
              reduced, rowLanes, total,
              [&](ElementEmitter &inner, const Index &index, Value sum) {
                Value term =
                    inner.keepActive(inner.element(operand, index), identity);
                return combine(b, op.getCombiner(), dtype, sum, term);
              });
        if (rowLanes > 1)
          total = combineLanes(b, total, op.getCombiner(), dtype);
        e.store(roundTo(b, total, dtype), outputs[op], typeOf(op), kept);
        return Value();
      });
}

/// The domain of one unit, where units count through the first `fixed`
/// dimensions and then through the chunks.
static Domain domainOf(AffineExpr unit, const Shape &shape, int fixed,
                       int64_t chunk) {
  Domain domain{shape, {}, chunk};
  if (chunk) {
    int64_t chunks = llvm::divideCeilSigned(shape[innermost(shape)], chunk);
    domain.chunkNumber = unit % chunks;
    unit = unit.floorDiv(chunks);
  }
  domain.index = delinearize(unit, Shape(shape.begin(), shape.begin() + fixed));
  domain.index.resize(shape.rank());
  return domain;
}

static int64_t unitsOf(const Shape &shape, int fixed, int64_t chunk) {
  return Shape(shape.begin(), shape.begin() + fixed).elements() *
         (chunk ? llvm::divideCeilSigned(shape[innermost(shape)], chunk) : 1);
}

int64_t KernelEmitter::emitUnits(Value begin, Value end) {
  Shape first = shapeOf(plan.roots()[0]);
  auto shapeFor = [&](Value root) {
    return plan.isFlat() ? Shape{first.elements()} : shapeOf(root);
  };
  int fixed = plan.rowRank();
  int64_t chunk = 0;
  if (first.elements() > 1 && fixed == first.rank() &&
      llvm::all_of(plan.roots(),
                   [&](Value root) { return shapeOf(root) == first; })) {
    fixed = innermost(shapeFor(plan.roots()[0]));
    chunk = MapChunk;
    if (!fusion.getOps<ReduceOp>().empty())
      chunk = ColumnChunk;
    if (llvm::all_of(plan.roots(), [](Value root) {
          auto op = root.getDefiningOp<ReduceOp>();
          return op && reducesRows(op);
        }))
      chunk = RowChunk;
  } else if (plan.isFlat()) {
    fixed = 0;
  }

  loop(begin, end, {}, [&](AffineExpr unit, Value) {
    for (const FusionPlan::Stage &stage : plan.stages()) {
      Domain domain = domainOf(unit, shapeFor(stage[0]), fixed, chunk);
      for (AffineExpr &position :
           llvm::MutableArrayRef(domain.index).take_front(fixed))
        if (!isa<mlir::AffineConstantExpr>(position))
          position = state.symbolFor(evaluate(position));
      auto reduce = stage[0].getDefiningOp<ReduceOp>();
      if (domain.shape.elements() > 0)
        reduce ? emitReduce(reduce, domain) : emitMap(stage, domain);
      for (Value root : stage)
        state.pointers[root] = outputs[root];
    }
    return Value();
  });
  return unitsOf(shapeFor(plan.roots()[0]), fixed, chunk);
}

/// Updates may collide, so a unit applies all those of its batch element, in
/// order, to its own chunk of the window.
int64_t KernelEmitter::emitScatter(ScatterOp op, Value begin, Value end) {
  TensorType type = typeOf(op);
  Shape updates = shapeOf(op.getUpdates());
  if (updates.elements() == 0)
    return 0;
  Dims window = windowDims(type.shape.rank(), op.getDims(), op.getBatch());
  bool contiguous = llvm::is_contained(window, innermost(type.shape));
  int fixed = int(op.getBatch().size());
  int64_t chunk = contiguous ? ColumnChunk : 0;

  loop(begin, end, {}, [&](AffineExpr unit, Value) {
    return forEach(domainOf(unit, updates, fixed, chunk),
                   contiguous ? MapLanes : 1, {},
                   [&](ElementEmitter &e, const Index &index, Value) {
                     auto [target, inRange] =
                         lookupIndex(e, type.shape, op.getIndices(),
                                     op.getDims(), op.getBatch(), index);
                     e.setInsertionPointToStart(
                         scf::IfOp::create(e, inRange, /*withElseRegion=*/false)
                             .thenBlock());
                     Value before = e.load(outputs[op], type, target);
                     Value update = e.spread(e.element(op.getUpdates(), index));
                     e.store(roundTo(e,
                                     combine(e, op.getCombiner(), type.dtype,
                                             before, update),
                                     type.dtype),
                             outputs[op], type, target);
                     return Value();
                   });
  });
  return unitsOf(updates, fixed, chunk);
}

KernelEntry::KernelEntry(ScalarBuilder &b, const std::string &symbol,
                         int32_t firstBuffer)
    : b(b), slot(firstBuffer) {
  Type index = b.getI64Type();
  auto function = LLVM::LLVMFuncOp::create(
      b, symbol,
      LLVM::LLVMFunctionType::get(
          b.getType<LLVM::LLVMVoidType>(),
          {b.getType<LLVM::LLVMPointerType>(), index, index}));
  b.setInsertionPointToStart(function.addEntryBlock(b));
  b.setInsertionPoint(LLVM::ReturnOp::create(b, ValueRange()));
  table = function.getArgument(0);
  begin = function.getArgument(1);
  end = function.getArgument(2);
}

Value KernelEntry::nextBuffer() {
  Type pointer = table.getType();
  return LLVM::LoadOp::create(
      b, pointer,
      LLVM::GEPOp::create(b, pointer, pointer, table, LLVM::GEPArg(slot++)));
}

HostKernel KernelEmitter::emit(const std::string &symbol) {
  KernelEntry entry(b, symbol);
  for (Value input : fusion.getBody()->getArguments())
    state.inputs.insert(state.pointers[input] = entry.nextBuffer());
  for (Value root : plan.roots())
    outputs[root] = entry.nextBuffer();

  auto scatter = plan.roots()[0].getDefiningOp<ScatterOp>();
  HostKernel kernel{.units = scatter
                                 ? emitScatter(scatter, entry.begin, entry.end)
                                 : emitUnits(entry.begin, entry.end)};

  int64_t work = 0, largest = 0;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    Value result =
        scatter == &op ? Value(scatter.getUpdates()) : op.getResult(0);
    largest = std::max(largest, shapeOf(result).elements());
    work += shapeOf(result).elements();
  }
  // Vectors do several of the ops for the price of one trip to memory.
  kernel.unitCost =
      (largest + work / 8) / std::max<int64_t>(kernel.units, 1) + 1;
  kernel.name = nameOf(fusion) + " " + toString(typeOf(plan.roots().back()));
  return kernel;
}

HostKernel emitKernel(ModuleOp module, FusionOp fusion,
                      const std::string &symbol) {
  return KernelEmitter(module, fusion).emit(symbol);
}

} // namespace weft::ir::cpu
