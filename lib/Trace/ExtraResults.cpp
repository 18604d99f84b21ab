#include "ExtraResults.h"

namespace weft::detail {

using namespace ir;

ExtraResults::ExtraResults(ModuleOp module, size_t own) {
  auto function = cast<FuncOp>(module.getBody()->front());
  for (size_t i = own; i < function.getNumResults(); ++i) {
    ir::Port port = ir::Port::result(function, i);
    if (port.name() != NonFiniteResult) {
      taps.push_back({i, port.name().substr(TapPrefix.size())});
      continue;
    }
    for (auto site :
         port.get<mlir::ArrayAttr>(attr::Origin).getAsRange<OriginAttr>())
      faults.push_back({.location = {site.getFile().str(), int(site.getLine()),
                                     int(site.getColumn())},
                        .message = site.getRule().str(),
                        .help = {"nothing was donated; tap the values that "
                                 "lead here, and call again"}});
  }
}

absl::Status ExtraResults::deliver(const std::vector<Tensor> &results,
                                   const JitOptions &options) const {
  for (const Tap &tap : taps)
    options.onTap(tap.name, results[tap.result]);
  if (faults.empty())
    return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(int fault, results.back().item<int>());
  return fault < 0 ? absl::OkStatus() : statusOf(faults[fault]);
}

} // namespace weft::detail
