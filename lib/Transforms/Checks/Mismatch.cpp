#include "Mismatch.h"

#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Diagnostics.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace weft::ir {

using mlir::InFlightDiagnostic;

/// So that an error is short however many values it is about.
constexpr size_t MaxKinds = 3, MaxCauses = 3;

std::string Side::pathOf(size_t i) const {
  auto names = owner->getAttrOfType<mlir::ArrayAttr>(attr::Names);
  if (!names || i >= names.size())
    return "#" + std::to_string(i);
  StringRef path = cast<mlir::StringAttr>(names[i]);
  return path.empty() ? "the tensor" : path.str();
}

namespace {

/// Looks back from a value for the cast that brought it from another dtype.
class CauseFinder {
public:
  ConvertOp find(Value value, DType from) {
    // Breadth first, so that the cast nearest to the value is blamed.
    llvm::SetVector<Value> reached;
    reached.insert(value);
    for (size_t i = 0; i < reached.size(); ++i) {
      auto convert = reached[i].getDefiningOp<ConvertOp>();
      if (convert && dtypeOf(convert.getOperand()) == from)
        return convert;
      for (Value source : sourcesOf(reached[i]))
        if (dtypeOf(source) == dtypeOf(value) &&
            !barren.contains({source, int(from)}))
          reached.insert(source);
    }
    for (Value visited : reached)
      barren.insert({visited, int(from)});
    return {};
  }

private:
  static Values sourcesOf(Value value) {
    Operation *op = value.getDefiningOp()
                        ? value.getDefiningOp()
                        : value.getParentBlock()->getParentOp();
    Values sources = op->getOperands();
    if (value.getDefiningOp())
      for (mlir::Region &region : op->getRegions())
        llvm::append_range(sources, yieldsOf(region.front()));
    return sources;
  }

  llvm::DenseSet<std::pair<Value, int>> barren;
};

} // namespace

static Value beforePromotion(Value value) {
  while (llvm::isa_and_present<BroadcastOp, ReshapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto convert = value.getDefiningOp<ConvertOp>();
  return convert && convert.getPromoted() ? convert.getOperand() : value;
}

/// "in mul(bf16, f32)"
static std::string describeCause(ConvertOp cause) {
  Operation *user = cause;
  while (cause.getPromoted() && !user->use_empty() &&
         (user == cause || isa<BroadcastOp, ReshapeOp>(user)))
    user = *user->user_begin();
  if (user == cause)
    return "in a cast from " + toString(dtypeOf(cause.getOperand()));
  auto dtypes = llvm::map_range(user->getOperands(), [](Value v) {
    return toString(dtypeOf(beforePromotion(v)));
  });
  return "in " + user->getName().stripDialect().str() + "(" +
         llvm::join(dtypes, ", ") + ")";
}

static void explainDTypes(InFlightDiagnostic &error, const Side &a,
                          const Side &b, ArrayRef<size_t> offenders) {
  // Promotion only ever goes up.
  auto isHigher = [&](size_t i) {
    return dtypeOf(b.values[i]) > dtypeOf(a.values[i]);
  };
  CauseFinder finder;
  llvm::MapVector<Attribute, std::pair<ConvertOp, size_t>> causes;
  for (size_t i : offenders) {
    Value high = (isHigher(i) ? b : a).values[i],
          low = (isHigher(i) ? a : b).values[i];
    ConvertOp cause = finder.find(high, dtypeOf(low));
    if (!cause)
      cause = finder.find(low, dtypeOf(high));
    if (cause)
      ++causes
            .insert({cause.getLoc()->findInstanceOf<mlir::FileLineColLoc>(),
                     {cause, 0}})
            .first->second.second;
  }
  for (auto [cause, count] :
       llvm::make_second_range(causes.getArrayRef().take_front(MaxCauses)))
    error.attachNote(cause.getLoc())
        << (offenders.size() == 1
                ? "it"
                : absl::StrCat(count == offenders.size() ? "all " : "", count))
        << " became " << toString(dtypeOf(cause)) << " here, "
        << describeCause(cause);
  const Side &high = isHigher(offenders[0]) ? b : a,
             &low = isHigher(offenders[0]) ? a : b;
  error.attachNote() << "help: cast the " << high.title << " to "
                     << toString(dtypeOf(low.values[offenders[0]]))
                     << " with astype or astypeLike, or make the " << low.title
                     << " " << toString(dtypeOf(high.values[offenders[0]]));
}

static LogicalResult expectSamePaths(Operation *op, StringRef subject,
                                     StringRef noun, const Side &a,
                                     const Side &b) {
  std::array<std::vector<std::string>, 2> paths;
  for (auto [side, list] : llvm::zip(std::array{&a, &b}, paths))
    for (size_t i = 0; i < side->values.size(); ++i)
      list.push_back(side->pathOf(i));
  bool areNamed =
      a.owner->hasAttr(attr::Names) && b.owner->hasAttr(attr::Names);
  if (areNamed ? paths[0] == paths[1] : paths[0].size() == paths[1].size())
    return success();

  InFlightDiagnostic error = mlir::emitError(op->getLoc());
  error << subject << " on which " << noun << " there are";
  for (size_t side : {0, 1}) {
    llvm::StringSet<> others(llvm::from_range, paths[1 - side]);
    auto own =
        llvm::filter_to_vector(paths[side], [&](const std::string &path) {
          return !others.contains(path);
        });
    if (!own.empty())
      error << "\nonly the " << (side ? b : a).title << " has "
            << listPaths(own);
    attachPaths(error, op->getContext(), own);
  }
  error.attachNote()
      << "help: give both the same tree; zerosLike can fill a gap";
  return error;
}

LogicalResult expectAgreement(Operation *op, StringRef subject, StringRef noun,
                              const Side &a, const Side &b) {
  if (failed(expectSamePaths(op, subject, noun, a, b)))
    return failure();
  for (bool shapes : {true, false}) {
    auto describe = [&](Value value) {
      return shapes ? toString(shapeOf(value)) : toString(dtypeOf(value));
    };
    SmallVector<size_t> offenders;
    llvm::MapVector<std::string, std::vector<std::string>,
                    std::map<std::string, unsigned>>
        kinds;
    for (auto [i, x, y] : llvm::enumerate(a.values, b.values))
      if (describe(x) != describe(y)) {
        offenders.push_back(i);
        kinds[absl::StrCat(a.title, " ", describe(x), ", ", b.title, " ",
                           describe(y))]
            .push_back(a.pathOf(i));
      }
    if (offenders.empty())
      continue;

    InFlightDiagnostic error = mlir::emitError(op->getLoc());
    error << subject << " on the " << (shapes ? "shape" : "dtype") << " of "
          << offenders.size() << " of " << a.values.size() << " " << noun;
    for (auto [i, kind] : llvm::enumerate(kinds)) {
      if (i < MaxKinds)
        error << "\n" << kind.first << ": " << listPaths(kind.second);
      attachPaths(error, op->getContext(), kind.second);
    }
    if (kinds.size() > MaxKinds)
      error << "\nand " << kinds.size() - MaxKinds << " more such pairs";
    if (shapes) {
      error.attachNote(b.values[offenders[0]].getLoc())
          << "the " << b.title << " gets " << a.pathOf(offenders[0]) << " here";
      error.attachNote() << "help: shapes are static: broadcast, pad or slice "
                            "one side to match";
    } else {
      explainDTypes(error, a, b, offenders);
    }
    return error;
  }
  return success();
}

} // namespace weft::ir
