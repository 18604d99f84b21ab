#include "Team.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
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

Team::Team(ScalarBuilder &b, TeamShape shape) : shape(shape), b(b) {
  auto widen = [&](Value value) -> Value {
    return arith::ExtUIOp::create(b, b.getI64Type(), value);
  };
  thread = widen(NVVM::ThreadIdXOp::create(b, b.getI32Type()));
  Value block = widen(NVVM::BlockIdXOp::create(b, b.getI32Type()));
  Value inBlock = with<arith::RemUIOp>(
      b, with<arith::DivUIOp>(b, thread, shape.width), shape.teamsPerBlock());
  number = arith::AddIOp::create(
      b, with<arith::MulIOp>(b, block, shape.teamsPerBlock()), inBlock);
  Value warp =
      with<arith::RemUIOp>(b, with<arith::DivUIOp>(b, thread, 32), shape.warps);
  member = b.createOrFold<arith::AddIOp>(
      with<arith::MulIOp>(b, warp, shape.width),
      with<arith::RemUIOp>(b, thread, shape.width));
}

void Team::sync() {
  if (shape.warps > 1)
    NVVM::Barrier0Op::create(b);
  else if (shape.width > 1)
    NVVM::SyncWarpOp::create(b, integer(b, b.getI32Type(), -1));
}

/// Threads exchange 32 bits at a time. Narrower elements take a word each.
static Values toWords(ScalarBuilder &b, Value value) {
  int64_t bits = mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  auto vector = dyn_cast<mlir::VectorType>(value.getType());
  int64_t count = (vector ? vector.getNumElements() : 1) * (bits == 64 ? 2 : 1);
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

/// Where the thread `owner` puts a word for the other warps.
Value Team::slot(int64_t word, Value owner) {
  auto module = b.getBlock()->getParent()->getParentOfType<mlir::ModuleOp>();
  if (!module.lookupSymbol(SharedSymbol)) {
    auto top = ScalarBuilder::atBlockBegin(b.getLoc(), module.getBody());
    LLVM::GlobalOp::create(top, LLVM::LLVMArrayType::get(b.getI32Type(), 0),
                           /*isConstant=*/false, LLVM::Linkage::External,
                           SharedSymbol, Attribute(), /*alignment=*/16,
                           SharedSpace);
  }
  sharedBytes =
      std::max(sharedBytes, int(4 * (word + 1) * shape.threadsPerBlock()));
  Type pointer = b.getType<LLVM::LLVMPointerType>(SharedSpace);
  return LLVM::GEPOp::create(
      b, pointer, b.getI32Type(),
      LLVM::AddressOfOp::create(b, pointer, SharedSymbol),
      with<arith::AddIOp>(b, owner, word * shape.threadsPerBlock()));
}

Value Team::combine(Value value, Combiner combiner, DType dtype) {
  auto word = [&](int64_t bits) { return integer(b, b.getI32Type(), bits); };
  for (int64_t distance = shape.width / 2; distance > 0; distance /= 2) {
    Values theirs =
        llvm::map_to_vector(toWords(b, value), [&](Value own) -> Value {
          return NVVM::ShflOp::create(b, own.getType(), word(-1), own,
                                      word(distance), word(31),
                                      NVVM::ShflKind::bfly, mlir::UnitAttr());
        });
    value = ir::combine(b, combiner, dtype, value,
                        fromWords(b, theirs, value.getType()));
  }
  if (shape.warps == 1)
    return value;

  Values words = toWords(b, value);
  for (auto [i, own] : llvm::enumerate(words))
    LLVM::StoreOp::create(b, own, slot(int64_t(i), thread));
  sync();
  Value lane = with<arith::RemUIOp>(b, thread, 32);
  for (int64_t warp = 0; warp < shape.warps; ++warp) {
    for (auto [i, theirs] : llvm::enumerate(words))
      theirs = LLVM::LoadOp::create(
          b, b.getI32Type(),
          slot(int64_t(i), with<arith::AddIOp>(b, lane, 32 * warp)));
    Value term = fromWords(b, words, value.getType());
    value = warp == 0 ? term : ir::combine(b, combiner, dtype, value, term);
  }
  sync();
  return value;
}

} // namespace weft::ir::gpu
