// The ops that only attach a label to a value.

#include "Tracer.h"
#include "weft/Trace/Inspection.h"
#include "weft/Trace/Transforms.h"

namespace weft {

using namespace detail;

Tensor checkpointName(const Tensor &x, const std::string &label, Site site) {
  return traceOp("checkpointName", x, site,
                 [&](Builder &, llvm::ArrayRef<Expr> in) {
                   return in[0].apply<ir::NameOp>(llvm::StringRef(label));
                 })
      .named(x.logicalAxes(), site);
}

Tensor acceptRounding(const Tensor &x, Site site) {
  return checkpointName(x, ir::RoundingAccepted.str(), site);
}

void warn(const std::string &message, const std::string &help, Site site) {
  Tracer *tracer = Tracer::current();
  if (!tracer)
    return;
  Diagnostic warning{Diagnostic::Severity::Warning, site.resolve(), message};
  if (!help.empty())
    warning.help = {help};
  tracer->report(std::move(warning));
}

static Tensor traceTap(const std::string &name, const Tensor &x,
                       bool isGradient, Site site) {
  return traceOp(
             "tap", x, site,
             [&](Builder &, llvm::ArrayRef<Expr> in) -> absl::StatusOr<Expr> {
               if (name.find('#') != std::string::npos)
                 return invalidArgument(
                     "the name '", name,
                     "' holds a '#', which marks repeated names");
               if (isGradient && !isFloat(x.dtype()))
                 return invalidArgument(toString(x.type()), " has no gradient");
               Tracer &tracer = *Tracer::current();
               if (!tracer.wantsTaps)
                 return in[0];
               int count = ++tracer.tapNames[name];
               return in[0].apply<ir::TapOp>(
                   count > 1 ? absl::StrCat(name, "#", count) : name,
                   !isGradient, isGradient);
             })
      .named(x.logicalAxes(), site);
}

Tensor tap(const std::string &name, const Tensor &x, Site site) {
  return traceTap(name, x, false, site);
}

Tensor tapGradient(const std::string &name, const Tensor &x, Site site) {
  return traceTap(name + ".gradient", x, true, site);
}

} // namespace weft
