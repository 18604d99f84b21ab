#include "weft/Sharding/PartitionSpec.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {

template <class T>
static std::string join(const std::vector<T> &items) {
  return absl::StrJoin(items, ", ", [](std::string *out, const T &item) {
    *out += toString(item);
  });
}

std::string toString(const AxisName &axis) {
  std::string name = absl::CEscape(axis.name);
  return axis.size ? absl::StrCat(name, ":(", axis.major, ")", axis.size)
                   : name;
}

std::string toString(const AxisNames &axes) {
  if (axes.names.empty())
    return "-";
  bool plain = axes.names.size() == 1 && axes.names[0].size == 0;
  return plain ? join(axes.names) : "(" + join(axes.names) + ")";
}

std::string toString(const PartitionSpec &spec) {
  std::string text = "[" + join(spec.dims) + "]";
  if (!spec.partial.names.empty())
    absl::StrAppend(&text, " partial ", toString(spec.combiner), " ",
                    toString(spec.partial));
  if (spec.uneven == Uneven::Pad)
    text += " padded";
  return text;
}

} // namespace weft
