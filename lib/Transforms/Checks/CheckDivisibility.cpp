// Refuses annotations that do not divide their dimension, all in one short
// error.

#include "Mismatch.h"
#include "ProgramPass.h"
#include "llvm/ADT/MapVector.h"

namespace weft::ir {

#define GEN_PASS_DEF_CHECKDIVISIBILITY
#include "weft/Transforms/Passes.h.inc"

namespace {

struct Misfit {
  Location location;
  int64_t size;
  Axes axes;
  /// Empty if the sharding was written on the tensor itself.
  StringRef rule;
  std::vector<std::string> dimensions, paths;
};

class CheckDivisibility
    : public ProgramPass<impl::CheckDivisibilityBase<CheckDivisibility>, true> {
public:
  using ProgramPass::ProgramPass;

private:
  bool needsProvenance(ModuleOp) const override { return false; }

  LogicalResult runOn(FuncOp function) override;
};

} // namespace

/// The divisors of `size` that are nearest to `ways`, one on each side.
static std::vector<int64_t> nearbyDivisors(int64_t size, int64_t ways) {
  std::vector<int64_t> divisors;
  for (int64_t step : {-1, 1})
    for (int64_t n = ways + step; n > 1 && n <= 16 * ways; n += step)
      if (size % n == 0) {
        divisors.push_back(n);
        break;
      }
  return divisors;
}

static void report(ArrayRef<Misfit> misfits, FuncOp function) {
  constexpr size_t MaxListed = 4, MaxOthers = 4;
  auto headline = [&](const Misfit &misfit) {
    return absl::StrCat("cannot split a dimension of size ", misfit.size,
                        " over ",
                        toString(describe(misfit.axes, meshOf(function))), "=",
                        sizeOf(misfit.axes));
  };
  const Misfit &first = misfits[0];
  mlir::InFlightDiagnostic error =
      mlir::emitError(first.location, headline(first));
  for (const std::string &dimension :
       ArrayRef(first.dimensions).take_front(MaxListed))
    error << "\n" << dimension;
  if (first.dimensions.size() > MaxListed)
    error << "\nand " << first.dimensions.size() - MaxListed
          << " more like these";
  if (!first.rule.empty())
    error << "\nsharded by " << first.rule.str();
  for (const Misfit &other : misfits.drop_front().take_front(MaxOthers))
    error.attachNote(other.location)
        << "also " << headline(other) << ": " << listPaths(other.paths)
        << (other.rule.empty() ? "" : ", by " + other.rule.str());
  if (misfits.size() > MaxOthers + 1)
    error.attachNote() << "and " << misfits.size() - MaxOthers - 1
                       << " more sizes do not divide";
  for (const Misfit &misfit : misfits)
    attachPaths(error, function.getContext(), misfit.paths);

  int64_t ways = sizeOf(first.axes),
          padded = shardSize(first.size, first.axes) * ways;
  error.attachNote() << "help: leave this dimension whole";
  error.attachNote() << absl::StrFormat(
      "help: or pad it to %d, %.3g%% more, with padded(...), Uneven::Pad or "
      "--uneven=pad",
      padded, 100.0 * double(padded - first.size) / double(first.size));
  if (std::vector divisors = nearbyDivisors(first.size, ways);
      !divisors.empty())
    error.attachNote() << absl::StrCat(
        "help: or split it ", absl::StrJoin(divisors, " or "), " ways");
}

LogicalResult CheckDivisibility::runOn(FuncOp function) {
  if (pad || function->hasAttr(attr::Partitioned))
    return success();

  llvm::MapVector<std::tuple<Attribute, StringRef, int64_t, Attribute>, Misfit>
      misfits;
  auto check = [&](const PartitionSpec &spec, const TensorType &type,
                   const std::string &path, Location location,
                   ArrayRef<Attribute> origins) {
    Sharding sharding = resolveIn(function, spec, type.shape.rank());
    for (auto [d, axes, size] : llvm::enumerate(sharding.dims, type.shape)) {
      if (spec.uneven == Uneven::Pad || size % sizeOf(axes) == 0)
        continue;
      Misfit fresh{location, size, axes};
      if (d < origins.size()) {
        auto origin = cast<OriginAttr>(origins[d]);
        fresh.location =
            mlir::FileLineColLoc::get(&getContext(), origin.getFile(),
                                      origin.getLine(), origin.getColumn());
        fresh.rule = origin.getRule();
      }
      Attribute names = AxesAttr::get(&getContext(), spec.dims[d]);
      Misfit &misfit = misfits
                           .insert({{mlir::LocationAttr(fresh.location),
                                     fresh.rule, size, names},
                                    fresh})
                           .first->second;
      misfit.paths.push_back(path.empty() ? "a constrained value" : path);
      misfit.dimensions.push_back(absl::StrCat(
          "dimension ", d, " of ",
          path.empty() ? "the constrained value" : "'" + path + "'", ", ",
          toString(type)));
    }
  };

  for (Port port : Port::allOf(function)) {
    auto origins = port.get<mlir::ArrayAttr>(attr::Origin);
    if (auto spec = port.get<ShardingAttr>(attr::Sharding))
      check(spec.getValue(), port.globalType(), port.name(),
            port.value().getLoc(),
            origins ? origins.getValue() : ArrayRef<Attribute>());
  }
  for (ConstraintOp op : allOps<ConstraintOp>(function))
    check(op.getSharding(), typeOf(op), "", op.getLoc(), {});

  if (!misfits.empty())
    report(llvm::to_vector<1>(llvm::make_second_range(misfits)), function);
  return success(misfits.empty());
}

} // namespace weft::ir
