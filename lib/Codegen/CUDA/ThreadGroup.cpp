#include "ThreadGroup.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace weft::ir::gpu {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace NVVM = mlir::NVVM;

constexpr unsigned SharedSpace = 3;
constexpr llvm::StringLiteral SharedSymbol = "exchange";

template <class Op>
static Value with(ScalarBuilder &b, Value value, int64_t right) {
  return b.createOrFold<Op>(value, integer(b, value.getType(), right));
}

ThreadGroup::ThreadGroup(ScalarBuilder &b, ThreadGroupShape shape, Value block)
    : shape(shape), b(b) {
  thread = arith::ExtUIOp::create(b, b.getI64Type(),
                                  NVVM::ThreadIdXOp::create(b, b.getI32Type()));
  auto digits = [&](Value high, int64_t base, Value low) {
    return b.createOrFold<arith::AddIOp>(with<arith::MulIOp>(b, high, base),
                                         low);
  };
  Value warp = with<arith::DivUIOp>(b, thread, 32),
        lane = with<arith::RemUIOp>(b, thread, 32);
  numberInBlock =
      shape.warps == 1
          ? with<arith::DivUIOp>(b, thread, shape.width)
          : digits(with<arith::DivUIOp>(b, warp, shape.warps), 32 / shape.width,
                   with<arith::DivUIOp>(b, lane, shape.width));
  number = digits(block, shape.groupsPerBlock(), numberInBlock);
  member = digits(with<arith::RemUIOp>(b, warp, shape.warps), shape.width,
                  with<arith::RemUIOp>(b, lane, shape.width));
}

void ThreadGroup::sync() {
  if (shape.warps > 1)
    NVVM::Barrier0Op::create(b);
  else if (shape.width > 1)
    NVVM::SyncWarpOp::create(b, integer(b, b.getI32Type(), -1));
}

/// Threads exchange 32 bits at a time. Narrower elements take a word each.
static int64_t wordsIn(Type type) {
  auto vector = dyn_cast<mlir::VectorType>(type);
  return (vector ? vector.getNumElements() : 1) *
         (mlir::getElementTypeOrSelf(type).getIntOrFloatBitWidth() == 64 ? 2
                                                                         : 1);
}

static Values toWords(ScalarBuilder &b, Value value) {
  int64_t bits = mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth(),
          count = wordsIn(value.getType());
  if (bits < 32)
    value = arith::ExtUIOp::create(
        b, shapedLike(value.getType(), b.getI32Type()), value);
  value = LLVM::BitcastOp::create(
      b, mlir::VectorType::get(count, b.getI32Type()), value);
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) -> Value {
    return mlir::vector::ExtractOp::create(b, value, i);
  });
}

static Value fromWords(ScalarBuilder &b, ValueRange words, Type type) {
  auto vector = mlir::VectorType::get(int64_t(words.size()), b.getI32Type());
  Value all = ir::number(b, vector, 0);
  for (auto [i, word] : llvm::enumerate(words))
    all = mlir::vector::InsertOp::create(b, word, all, int64_t(i));
  if (mlir::getElementTypeOrSelf(type).getIntOrFloatBitWidth() >= 32)
    return LLVM::BitcastOp::create(b, type, all);
  return arith::TruncIOp::create(
      b, type,
      LLVM::BitcastOp::create(b, shapedLike(type, b.getI32Type()), all));
}

Value ThreadGroup::address(Array array, Value position, int64_t word) {
  auto module = b.getBlock()->getParent()->getParentOfType<mlir::ModuleOp>();
  if (!module.lookupSymbol(SharedSymbol)) {
    auto top = ScalarBuilder::atBlockBegin(b.getLoc(), module.getBody());
    LLVM::GlobalOp::create(top, LLVM::LLVMArrayType::get(b.getI32Type(), 0),
                           /*isConstant=*/false, LLVM::Linkage::External,
                           SharedSymbol, Attribute(), /*alignment=*/16,
                           SharedSpace);
  }
  int64_t start = array.first + word * array.stride;
  sharedBytes = std::max(sharedBytes, int(4 * (start + array.stride)));
  Type pointer = b.getType<LLVM::LLVMPointerType>(SharedSpace);
  return LLVM::GEPOp::create(
      b, pointer, b.getI32Type(),
      LLVM::AddressOfOp::create(b, pointer, SharedSymbol),
      with<arith::AddIOp>(b, position, start));
}

void ThreadGroup::put(Array array, Value position, Value value) {
  for (auto [i, word] : llvm::enumerate(toWords(b, value)))
    LLVM::StoreOp::create(b, word, address(array, position, int64_t(i)));
}

Value ThreadGroup::get(Array array, Value position, Type type) {
  Values words;
  for (int64_t i = 0; i < wordsIn(type); ++i)
    words.push_back(
        LLVM::LoadOp::create(b, b.getI32Type(), address(array, position, i)));
  return fromWords(b, words, type);
}

Value ThreadGroup::combineLanes(Value value, int64_t low, int64_t high,
                                Combiner combiner, DType dtype) {
  auto word = [&](int64_t bits) { return integer(b, b.getI32Type(), bits); };
  for (int64_t distance = high / 2; distance >= low; distance /= 2) {
    Values theirs =
        llvm::map_to_vector(toWords(b, value), [&](Value own) -> Value {
          return NVVM::ShflOp::create(b, own.getType(), word(-1), own,
                                      word(distance), word(31),
                                      NVVM::ShflKind::bfly, mlir::UnitAttr());
        });
    value = ir::combine(b, combiner, dtype, value,
                        fromWords(b, theirs, value.getType()));
  }
  return value;
}

Value ThreadGroup::combinePut(Type type, Value first, int64_t step,
                              int64_t count, Combiner combiner, DType dtype) {
  Value total = get(exchange(), first, type);
  for (int64_t i = 1; i < count; ++i)
    total = ir::combine(
        b, combiner, dtype, total,
        get(exchange(), with<arith::AddIOp>(b, first, i * step), type));
  return total;
}

Value ThreadGroup::combine(Value value, Combiner combiner, DType dtype) {
  value = combineLanes(value, 1, shape.width, combiner, dtype);
  if (shape.warps == 1)
    return value;
  put(exchange(), thread, value);
  sync();
  Value inFirstWarp = with<arith::AndIOp>(b, thread, ~(32 * shape.warps - 32));
  value = combinePut(value.getType(), inFirstWarp, 32, shape.warps, combiner,
                     dtype);
  sync();
  return value;
}

void ThreadGroup::combineGroups(Value value, Combiner combiner, DType dtype,
                                llvm::function_ref<void(Value)> use) {
  value = combineLanes(value, shape.width, 32, combiner, dtype);
  int64_t step = 32 * shape.warps;
  put(exchange(), thread, value);
  NVVM::Barrier0Op::create(b);
  Value isFirst =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, numberInBlock,
                            integer(b, b.getI64Type(), 0));
  auto first = mlir::scf::IfOp::create(b, isFirst, /*withElseRegion=*/false);
  NVVM::Barrier0Op::create(b);
  mlir::OpBuilder::InsertionGuard restore(b);
  b.setInsertionPointToStart(first.thenBlock());
  use(combinePut(value.getType(), thread, step, shape.threadsPerBlock / step,
                 combiner, dtype));
}

} // namespace weft::ir::gpu
