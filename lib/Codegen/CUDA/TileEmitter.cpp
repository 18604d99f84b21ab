// Generates a kernel that is elementwise in some transposes. A thread group
// takes a tile of 32 by 32 elements. It reads the transposes' operands along
// their own innermost dimension into shared memory, and then computes the
// results along theirs, so neighbouring lanes touch neighbouring memory both
// times.

#include "Frame.h"
#include "Kernels.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/FusionPlan.h"

#include <numeric>

namespace weft::ir::gpu {

using mlir::AffineExpr;
using Index = ElementBuilder::Index;

/// With the odd pitch, the lanes of a warp reach different banks either way.
constexpr int64_t Tile = 32, Pitch = Tile + 1;
/// Most of a tile would be empty with fewer, and a short stride wastes little.
constexpr int64_t MinSize = 16;
/// More tiles would leave room for few blocks on a multiprocessor.
constexpr size_t MaxTransposes = 2;

/// The dimension of the result that is innermost in the operand.
static int readDimOf(TransposeOp op) {
  return int(llvm::find(op.getDims(), innermost(shapeOf(op.getOperand()))) -
             op.getDims().begin());
}

/// Whether the op moves the innermost dimension of something in memory, and its
/// elements go only into those of the results at the same position.
static bool isWorthTiling(TransposeOp op, ValueRange roots) {
  Shape shape = shapeOf(op);
  int written = innermost(shape), read = readDimOf(op);
  if (written < 0 || read == written ||
      std::min(shape[read], shape[written]) < MinSize ||
      shapeOf(roots[0]).elements() != shape.elements())
    return false;
  auto isLarge = [&](Value source) {
    return shapeOf(source).elements() >= shape.elements();
  };
  auto isInPlace = [&](Value root) {
    Reads reads = readsOf(root, [&](Value value) {
      return value == op || isa<mlir::BlockArgument>(value);
    });
    return root == op || !reads.contains(op) || reads[op].pointwise;
  };
  return llvm::any_of(readsOf(op, llvm::IsaPred<mlir::BlockArgument>).keys(),
                      isLarge) &&
         llvm::all_of(roots, isInPlace);
}

static SmallVector<TransposeOp> findTransposes(FusionOp fusion) {
  SmallVector<TransposeOp> found;
  auto transposes = fusion.getOps<TransposeOp>();
  if (transposes.empty() || !fusion.getOps<ReduceOp>().empty() ||
      !fusion.getOps<ScatterOp>().empty() ||
      FusionPlan(fusion).stages().size() > 1)
    return found;
  for (TransposeOp op : transposes)
    if (found.size() < MaxTransposes && shapeOf(op).elements() > 0 &&
        isWorthTiling(op, yieldsOf(*fusion.getBody())) &&
        (found.empty() || (shapeOf(op) == shapeOf(found[0]) &&
                           readDimOf(op) == readDimOf(found[0]))))
      found.push_back(op);
  return found;
}

namespace {

class TileEmitter {
public:
  TileEmitter(Frame &frame, ArrayRef<TransposeOp> transposes)
      : frame(frame), b(frame.b), transposes(transposes),
        shape(shapeOf(TransposeOp(transposes[0]))),
        read(readDimOf(transposes[0])), written(innermost(shape)) {}

  void emit();

private:
  /// Gets a vector's lanes, its index, and the lanes' places in shared memory.
  using Body =
      llvm::function_ref<void(ElementEmitter &, const Index &, ValueRange)>;

  /// Shares out the tile, in vectors that lie along `dim`.
  void forEachVector(int dim, Body body);
  /// An element takes one word or two.
  ThreadGroup::Array arrayFor(size_t transpose) const {
    int64_t words = threadGroup->shape.groupsPerBlock() * Tile * Pitch,
            first = 0;
    for (TransposeOp earlier : transposes.take_front(transpose))
      first += words * llvm::divideCeilSigned(byteWidth(dtypeOf(earlier)), 4);
    return {first, words};
  }
  void fillTile();
  void computeResults();

  Frame &frame;
  ScalarBuilder &b;
  ArrayRef<TransposeOp> transposes;
  /// The shape of the transposes, and its two dimensions that are tiled.
  const Shape shape;
  const int read, written;
  ThreadGroup *threadGroup = nullptr;
  Value isActive;
  /// The tile's number along those two dimensions, and its index in the others.
  Index tile;
};

} // namespace

void TileEmitter::forEachVector(int dim, Body body) {
  int across = dim == read ? written : read;
  int64_t lanes = std::gcd(shape[dim], frame.maxLanes), perLine = Tile / lanes;
  AffineExpr member = frame.state.symbolFor(threadGroup->member),
             start = frame.state.symbolFor(threadGroup->numberInBlock) * Tile *
                     Pitch;
  auto evaluate = [&](AffineExpr expression) {
    return frame.elements().evaluate(expression);
  };
  AffineExpr along = frame.state.symbolFor(evaluate(member % perLine)) * lanes;
  for (int64_t first = 0; first < Tile;
       first += threadGroup->shape.size() / perLine) {
    AffineExpr line =
        frame.state.symbolFor(evaluate(member.floorDiv(perLine) + first));
    Index index = tile;
    index[dim] = tile[dim] * Tile + along;
    index[across] = tile[across] * Tile + line;
    Value isInside = isActive;
    for (int d : {dim, across})
      isInside = frame.elements().andInRange(isInside, index[d], shape[d]);
    if (lanes > 1)
      index[dim] = index[dim] + ElementEmitter::lane(b.getContext());

    frame.when(isInside, [&] {
      Values places;
      for (int64_t lane = 0; lane < lanes; ++lane)
        places.push_back(evaluate(dim == read
                                      ? start + line * Pitch + along + lane
                                      : start + (along + lane) * Pitch + line));
      ElementEmitter e = frame.elements(lanes);
      body(e, index, places);
    });
  }
}

void TileEmitter::fillTile() {
  forEachVector(read, [&](ElementEmitter &e, const Index &index,
                          ValueRange places) {
    for (auto [i, op] : llvm::enumerate(transposes)) {
      Value all = e.spread(e.element(op->getResult(0), index));
      for (auto [lane, place] : llvm::enumerate(places))
        threadGroup->put(arrayFor(i), place,
                         places.size() == 1 ? all
                                            : mlir::vector::ExtractOp::create(
                                                  b, all, int64_t(lane)));
    }
  });
}

void TileEmitter::computeResults() {
  ValueRange roots = yieldsOf(*frame.fusion.getBody());
  forEachVector(
      written, [&](ElementEmitter &e, const Index &index, ValueRange places) {
        for (auto [i, op] : llvm::enumerate(transposes)) {
          Type type = computeType(b.getContext(), dtypeOf(op->getResult(0)));
          Value all = e.spread(threadGroup->get(arrayFor(i), places[0], type));
          for (size_t lane = 1; lane < places.size(); ++lane)
            all = mlir::vector::InsertOp::create(
                b, threadGroup->get(arrayFor(i), places[lane], type), all,
                int64_t(lane));
          frame.state.held[op->getResult(0)] = all;
        }
        // The results may be reshaped, and one may overwrite what another
        // reads.
        Index at = shapeOf(roots[0]) == shape
                       ? index
                       : Index{linearize(b.getContext(), index, shape)};
        auto values = llvm::map_to_vector(
            roots, [&](Value root) { return e.element(root, at); });
        for (auto [root, value] : llvm::zip(roots, values))
          e.store(value, frame.outputs[root], {dtypeOf(root), shape}, index);
      });
}

void TileEmitter::emit() {
  Shape tiles = shape;
  for (int d : {read, written})
    tiles = tiles.with(d, llvm::divideCeilSigned(shape[d], Tile));
  threadGroup = &frame.formTeams({32, 4}, tiles.elements());
  isActive = frame.isBelow(threadGroup->number, tiles.elements());
  tile = frame.indexOf(threadGroup->number, tiles);
  fillTile();
  threadGroup->sync();
  computeResults();
}

bool emitTiles(Frame &frame) {
  SmallVector<TransposeOp> transposes = findTransposes(frame.fusion);
  if (!transposes.empty())
    TileEmitter(frame, transposes).emit();
  return !transposes.empty();
}

} // namespace weft::ir::gpu
