// A sharding as it is written: by the names of mesh axes.

#ifndef WEFT_SHARDING_PARTITIONSPEC_H
#define WEFT_SHARDING_PARTITIONSPEC_H

#include "weft/Support/Combiner.h"

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

namespace weft {

/// A mesh axis by name, or a part of one.
struct AxisName {
  std::string name;
  /// For a part: view the axis as [major, size, rest] and take the middle.
  /// A size of 0 means the whole axis.
  int64_t major = 1;
  int64_t size = 0;

  AxisName(const char *name) : name(name) {}
  AxisName(std::string name) : name(std::move(name)) {}
  static AxisName part(std::string name, int64_t major, int64_t size) {
    AxisName result(std::move(name));
    result.major = major;
    result.size = size;
    return result;
  }

  bool operator==(const AxisName &) const = default;
};

/// Leaves a dimension whole.
inline constexpr struct None {
} none;

/// The axes that split one dimension, major first: `none`, `"data"` or
/// `{"data", "fsdp"}`.
struct AxisNames {
  std::vector<AxisName> names;

  AxisNames() = default;
  AxisNames(None) {}
  AxisNames(const char *name) : names{AxisName(name)} {}
  AxisNames(std::string name) : names{AxisName(std::move(name))} {}
  AxisNames(std::initializer_list<AxisName> names) : names(names) {}
  template <std::convertible_to<AxisName> Name>
  AxisNames(const std::vector<Name> &names)
      : names(names.begin(), names.end()) {}

  bool operator==(const AxisNames &) const = default;
};

/// What happens when an annotation does not divide its dimension.
enum class Uneven : uint8_t { Reject, Pad };

/// One entry a dimension, as in `{{"data", "fsdp"}, none, "tensor"}`.
/// Dimensions left out at the end stay whole.
struct PartitionSpec {
  std::vector<AxisNames> dims;
  /// Pad lets this one annotation be uneven, whatever the program's policy.
  Uneven uneven = Uneven::Reject;
  /// The axes along which devices hold values that are yet to be combined.
  /// Only the compiler makes partial values.
  AxisNames partial;
  Combiner combiner = Combiner::Sum;

  PartitionSpec() = default;
  PartitionSpec(std::initializer_list<AxisNames> dims) : dims(dims) {}
  /// One element for each dimension. Write `PartitionSpec(dims)`, since braces
  /// would put all the names on the first.
  template <std::convertible_to<AxisNames> Dim>
  PartitionSpec(const std::vector<Dim> &dims)
      : dims(dims.begin(), dims.end()) {}

  bool operator==(const PartitionSpec &) const = default;
};

/// `spec`, allowed to be uneven: `padded({"tensor", none})`.
inline PartitionSpec padded(PartitionSpec spec) {
  spec.uneven = Uneven::Pad;
  return spec;
}

/// These print as the IR does: `x`, `(x:(2)4)` for a part, `-` for no axes,
/// `(data, fsdp)` for several, and `[data, -] partial sum tensor padded`.
std::string toString(const AxisName &axis);
std::string toString(const AxisNames &axes);
std::string toString(const PartitionSpec &spec);

} // namespace weft

#endif // WEFT_SHARDING_PARTITIONSPEC_H
