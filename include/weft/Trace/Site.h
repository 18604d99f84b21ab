// Where in the user's code an op was written.

#ifndef WEFT_TRACE_SITE_H
#define WEFT_TRACE_SITE_H

#include "weft/Support/Diagnostic.h"

#include <optional>
#include <source_location>

namespace weft {

/// As a last parameter `Site site = {}`, it is the caller's line.
struct Site {
  Site(std::source_location location = std::source_location::current())
      : location(location) {}

  /// The innermost line that is the user's: see AttributeTo.
  SourceLocation resolve() const;

  std::source_location location;
};

/// While it lives, this thread's ops and errors point at `site`, unless an
/// outer one is alive. Layers use it to point at their caller rather than at
/// their own insides.
class AttributeTo {
public:
  explicit AttributeTo(Site site);
  ~AttributeTo();
  AttributeTo(const AttributeTo &) = delete;
  AttributeTo &operator=(const AttributeTo &) = delete;

private:
  bool isOutermost;
};

/// The same for a line in another language, such as the Python that calls Weft.
/// It comes before any AttributeTo.
class AttributeToLine {
public:
  explicit AttributeToLine(SourceLocation line);
  ~AttributeToLine();
  AttributeToLine(const AttributeToLine &) = delete;
  AttributeToLine &operator=(const AttributeToLine &) = delete;

private:
  std::optional<SourceLocation> outer;
};

namespace detail {
/// While it lives, no outer AttributeTo counts. The library holds one while it
/// calls the user's code back.
class AttributeAnew {
public:
  AttributeAnew();
  ~AttributeAnew();
  AttributeAnew(const AttributeAnew &) = delete;
  AttributeAnew &operator=(const AttributeAnew &) = delete;

  /// What ops at `site` point at now.
  static Site current(Site site);

private:
  std::optional<Site> outer;
};
} // namespace detail

/// While it lives, this thread's ops and errors carry `name`, after the names
/// of the outer scopes: "layer3/attention".
class NameScope {
public:
  explicit NameScope(std::string_view name);
  ~NameScope();
  NameScope(const NameScope &) = delete;
  NameScope &operator=(const NameScope &) = delete;

  static const std::string &current();

private:
  size_t outerLength;
};

} // namespace weft

#endif // WEFT_TRACE_SITE_H
