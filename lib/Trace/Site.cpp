#include "weft/Trace/Site.h"

#include <optional>
#include <utility>

namespace weft {

static thread_local std::optional<Site> pinnedSite;
static thread_local std::optional<SourceLocation> pinnedLine;
static thread_local std::string scopeName;

SourceLocation Site::resolve() const {
  if (pinnedLine)
    return *pinnedLine;
  const std::source_location &place =
      pinnedSite ? pinnedSite->location : location;
  return {place.file_name(), int(place.line()), int(place.column())};
}

AttributeTo::AttributeTo(Site site) : isOutermost(!pinnedSite) {
  if (isOutermost)
    pinnedSite = site;
}

AttributeTo::~AttributeTo() {
  if (isOutermost)
    pinnedSite.reset();
}

AttributeToLine::AttributeToLine(SourceLocation line)
    : outer(std::exchange(pinnedLine, std::move(line))) {}

AttributeToLine::~AttributeToLine() { pinnedLine = std::move(outer); }

detail::AttributeAnew::AttributeAnew() : outer(std::exchange(pinnedSite, {})) {}

detail::AttributeAnew::~AttributeAnew() { pinnedSite = outer; }

Site detail::AttributeAnew::current(Site site) {
  return pinnedSite.value_or(site);
}

NameScope::NameScope(std::string_view name) : outerLength(scopeName.size()) {
  scopeName.append(scopeName.empty() ? "" : "/").append(name);
}

NameScope::~NameScope() { scopeName.resize(outerLength); }

const std::string &NameScope::current() { return scopeName; }

} // namespace weft
