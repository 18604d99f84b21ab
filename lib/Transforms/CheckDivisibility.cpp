// Refuses annotations that do not divide their dimension. Tensors that fail for
// the same reason share one error:
//
//   model.cpp:12:5: error: cannot split a dimension of size 10 over tensor=4
//     dimension 1 of 'params.up', f32[8, 10]
//     dimension 0 of 'params.down', f32[10, 8]
//     sharded by the rule for the logical axis 'mlp'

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
  std::vector<std::string> dimensions;
};

class CheckDivisibility
    : public ProgramPass<impl::CheckDivisibilityBase<CheckDivisibility>> {
public:
  using ProgramPass::ProgramPass;

private:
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

static void report(const Misfit &misfit, const Mesh &mesh) {
  constexpr size_t MaxListed = 12;
  int64_t ways = sizeOf(misfit.axes);
  mlir::InFlightDiagnostic error = mlir::emitError(misfit.location);
  error << "cannot split a dimension of size " << misfit.size << " over "
        << toString(describe(misfit.axes, mesh)) << "=" << ways;
  for (const std::string &dimension :
       ArrayRef(misfit.dimensions).take_front(MaxListed))
    error << "\n" << dimension;
  if (misfit.dimensions.size() > MaxListed)
    error << "\nand " << misfit.dimensions.size() - MaxListed
          << " more like these";
  if (!misfit.rule.empty())
    error << "\nsharded by " << misfit.rule.str();

  int64_t padded = shardSize(misfit.size, misfit.axes) * ways;
  error.attachNote() << "help: leave this dimension whole";
  error.attachNote() << absl::StrFormat(
      "help: or pad it to %d, %.3g%% more, with padded(...), Uneven::Pad or "
      "--uneven=pad",
      padded, 100.0 * double(padded - misfit.size) / double(misfit.size));
  if (std::vector divisors = nearbyDivisors(misfit.size, ways);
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
                   const std::string &subject, Location location,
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
      misfits
          .insert(
              {{mlir::LocationAttr(fresh.location), fresh.rule, size, names},
               fresh})
          .first->second.dimensions.push_back(absl::StrCat(
              "dimension ", d, " of ", subject, ", ", toString(type)));
    }
  };

  for (Port port : Port::allOf(function)) {
    auto origins = port.get<mlir::ArrayAttr>(attr::Origin);
    if (auto spec = port.get<ShardingAttr>(attr::Sharding))
      check(spec.getValue(), port.globalType(), "'" + port.name() + "'",
            port.value().getLoc(),
            origins ? origins.getValue() : ArrayRef<Attribute>());
  }
  for (ConstraintOp op : allOps<ConstraintOp>(function))
    check(op.getSharding(), typeOf(op), "the constrained value", op.getLoc(),
          {});

  for (const Misfit &misfit : llvm::make_second_range(misfits))
    report(misfit, meshOf(function));
  return success(misfits.empty());
}

} // namespace weft::ir
