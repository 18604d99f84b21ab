// The ways in which values are combined into one.

#ifndef WEFT_SUPPORT_COMBINER_H
#define WEFT_SUPPORT_COMBINER_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

/// Shared by reductions, scatters, collectives and partial values. Min and Max
/// propagate NaN, and are the only ones that combine bools. Replace keeps the
/// later value, and is for scatters alone.
enum class Combiner : uint8_t { Sum, Product, Min, Max, Replace };

/// "sum", "product" and so on.
std::string toString(Combiner combiner);
std::optional<Combiner> parseCombiner(std::string_view name);

} // namespace weft

#endif // WEFT_SUPPORT_COMBINER_H
