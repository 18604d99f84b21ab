// Leaves only collectives that NCCL can do in one call.

#include "CollectivePacking.h"
#include "ProgramPass.h"
#include "weft/Analysis/OpOrder.h"

namespace weft::ir {

#define GEN_PASS_DEF_LEGALIZECOLLECTIVES
#include "weft/Transforms/Passes.h.inc"

/// Makes the order of floats' bits, as signed integers, that of the floats. It
/// is its own inverse.
static Expr orderBits(Builder &b, Expr bits) {
  return bits.compare(Predicate::LT, bits.filled(0))
      .select(bits.apply<XorOp>(b.identity(typeOf(bits), Combiner::Min)), bits);
}

static Expr bitcast(Builder &b, Expr value, DType dtype) {
  return b.make<BitcastOp>(b.typeFor(dtype, value.shape()), value);
}

/// NCCL has no bools or 16-bit integers, sums 8-bit floats only on some GPUs,
/// and its min and max drop a NaN.
template <class Op>
static void legalizeDType(Op op) {
  DType dtype = dtypeOf(op);
  Combiner combiner = op.getCombiner();
  bool picksFloat = isFloat(dtype) &&
                    (combiner == Combiner::Max || combiner == Combiner::Min);
  if (!picksFloat && dtype != DType::Bool && !isFloat8(dtype) &&
      !(isInteger(dtype) && byteWidth(dtype) == 2))
    return;

  Builder b(op);
  Expr value = b(op.getOperand()), wire;
  if (picksFloat) {
    Expr bits =
        bitcast(b, value.wide(), dtype == DType::F64 ? DType::I64 : DType::I32);
    // The integer that always wins is a NaN's.
    Expr winner =
        b.identity(typeOf(bits),
                   combiner == Combiner::Max ? Combiner::Min : Combiner::Max);
    wire = value.equals(value).select(orderBits(b, bits), winner);
  } else {
    wire = value.to(dtype == DType::Bool ? DType::U8
                    : isFloat(dtype)     ? DType::F32
                                         : DType::I32);
  }
  auto copy = cast<Op>(b.clone(*op));
  copy.setOperand(wire);
  copy.getResult().setType(b.typeFor(wire.dtype(), shapeOf(op)));
  Expr result = b(copy);
  if (picksFloat)
    result = bitcast(b, orderBits(b, result), accumulatorOf(dtype));
  op.replaceAllUsesWith(result.to(dtype));
  op.erase();
}

static void legalizeLayout(Operation *op) {
  BlockCollective collective(op);
  if (collective.isContiguous() || shapeOf(op->getOperand(0)).elements() == 0)
    return;
  Builder b(op);
  op->getResult(0).replaceAllUsesWith(collective.unpack(
      collective.run(b, collective.pack(b(op->getOperand(0))))));
  op->erase();
}

namespace {

class LegalizeCollectives
    : public ProgramPass<impl::LegalizeCollectivesBase<LegalizeCollectives>> {
  LogicalResult runOn(FuncOp function) override {
    llvm::for_each(allOps<AllReduceOp>(function), legalizeDType<AllReduceOp>);
    llvm::for_each(allOps<ReduceScatterOp>(function),
                   legalizeDType<ReduceScatterOp>);
    function.walk([](Operation *op) {
      if (isCollective(op))
        legalizeLayout(op);
    });
    return success();
  }
};

} // namespace
} // namespace weft::ir
