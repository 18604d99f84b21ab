#include "weft/Sharding/Mesh.h"

#include "weft/Support/Status.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include <algorithm>

namespace weft {

absl::StatusOr<Mesh> Mesh::parse(std::string_view text) {
  std::vector<Dimension> axes;
  std::string whole(text);
  for (absl::string_view entry :
       absl::StrSplit(whole, ',', absl::SkipWhitespace())) {
    std::pair<std::string, std::string> parts =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    Dimension &axis = axes.emplace_back();
    axis.name = std::string(absl::StripAsciiWhitespace(parts.first));
    if (!absl::SimpleAtoi(parts.second, &axis.size))
      return invalidArgument("expected a mesh such as data=2,tensor=2, but '",
                             absl::CEscape(entry), "' is not name=size");
  }
  Mesh mesh(std::move(axes));
  WEFT_RETURN_IF_ERROR(mesh.validate());
  return mesh;
}

static bool isIdentifier(const std::string &name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(
             name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

absl::Status Mesh::validate() const {
  int64_t devices = 1;
  for (const Dimension &axis : dimensions) {
    if (!isIdentifier(axis.name))
      return invalidArgument("mesh axis '", absl::CEscape(axis.name),
                             "' must be named with letters, digits and _, and "
                             "not start with a digit");
    if (std::ranges::count(dimensions, axis.name, &Dimension::name) > 1)
      return invalidArgument("the mesh has two axes named '", axis.name, "'");
    if (axis.size < 1)
      return invalidArgument("mesh axis '", axis.name, "' has size ", axis.size,
                             ", but needs at least one device");
    if (axis.size > MaxDevices / devices)
      return invalidArgument("the mesh ", toString(*this), " has more than ",
                             MaxDevices, " devices");
    devices *= axis.size;
  }
  return absl::OkStatus();
}

int64_t Mesh::deviceCount() const {
  int64_t devices = 1;
  for (const Dimension &axis : dimensions)
    devices *= axis.size;
  return devices;
}

std::optional<int> Mesh::find(std::string_view name) const {
  auto found = std::ranges::find(dimensions, name, &Dimension::name);
  if (found == dimensions.end())
    return std::nullopt;
  return int(found - dimensions.begin());
}

AxisNames presentIn(const Mesh &mesh, AxisNames axes) {
  std::erase_if(axes.names,
                [&](const AxisName &axis) { return !mesh.find(axis.name); });
  return axes;
}

PartitionSpec presentIn(const Mesh &mesh, PartitionSpec spec) {
  for (AxisNames &axes : spec.dims)
    axes = presentIn(mesh, std::move(axes));
  return spec;
}

std::string toString(const Mesh &mesh) {
  return absl::StrJoin(mesh.axes(), ",",
                       [](std::string *out, const Mesh::Dimension &axis) {
                         absl::StrAppend(out, axis.name, "=", axis.size);
                       });
}

} // namespace weft
