// Reads JSON that may be damaged. It is not part of the installed API.

#ifndef WEFT_SUPPORT_JSON_H
#define WEFT_SUPPORT_JSON_H

#include "absl/status/statusor.h"
#include "weft/Support/Shape.h"

#include <nlohmann/json.hpp>

#include <optional>

namespace weft {

/// Null unless `text` is an object that nests at most 32 deep.
inline nlohmann::json parseObject(std::string_view text) {
  constexpr int MaxDepth = 32;
  int depth = 0;
  bool isQuoted = false;
  for (size_t i = 0; i < text.size() && depth <= MaxDepth; ++i) {
    char c = text[i];
    i += isQuoted && c == '\\';
    isQuoted ^= c == '"';
    depth += isQuoted ? 0 : (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  nlohmann::json object =
      depth > MaxDepth
          ? nlohmann::json()
          : nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  return object.is_object() ? object : nlohmann::json();
}

/// Why `text` is not a JSON object, with the line of any syntax error.
std::string whyNoObject(std::string_view text);

/// The object in the file. An error names the file and what is wrong in it.
absl::StatusOr<nlohmann::json> readObject(const std::string &path,
                                          int64_t maxBytes);

/// Null if there is no such member.
inline const nlohmann::json &memberOf(const nlohmann::json &object,
                                      const std::string &key) {
  static const nlohmann::json None;
  auto found = object.find(key);
  return found == object.end() ? None : *found;
}

/// Empty unless it is a string.
inline std::string stringOf(const nlohmann::json &value) {
  return value.is_string() ? value.get<std::string>() : "";
}

/// -1 unless it is a whole number of at least 0.
inline int64_t countOf(const nlohmann::json &value) {
  return value.is_number_integer() ? std::max<int64_t>(value.get<int64_t>(), -1)
                                   : -1;
}

/// Nothing unless it is a list of such numbers.
inline std::optional<Shape> countsOf(const nlohmann::json &list) {
  std::vector<int64_t> counts;
  for (const nlohmann::json &item : list)
    counts.push_back(countOf(item));
  return list.is_array() && std::ranges::count(counts, -1) == 0
             ? std::optional<Shape>(counts)
             : std::nullopt;
}

inline std::string toText(const nlohmann::json &value, int indent = -1) {
  return value.dump(indent, ' ', false,
                    nlohmann::json::error_handler_t::replace);
}

} // namespace weft

#endif // WEFT_SUPPORT_JSON_H
