#include "weft/Support/Json.h"

#include "weft/Support/File.h"
#include "weft/Support/Status.h"

namespace weft {

std::string whyNoObject(std::string_view text) {
  constexpr size_t MaxShown = 240;
  if (text.substr(0, 4).find('\0') != std::string::npos)
    return "it is UTF-16 or binary, and JSON is read as UTF-8";
  try {
    return nlohmann::json::parse(text).is_object()
               ? "it nests past the limit of 32"
               : "it is not a JSON object";
  } catch (const nlohmann::json::exception &error) {
    // The message starts with the library's own code, in brackets.
    std::string message = error.what();
    message = message.substr(message.find("] ") + 2, MaxShown);
    return "it is not valid JSON: " + message;
  }
}

absl::StatusOr<nlohmann::json> readObject(const std::string &path,
                                          int64_t maxBytes) {
  WEFT_ASSIGN_OR_RETURN(std::string text, readFile(path, maxBytes));
  nlohmann::json object = parseObject(text);
  if (object.is_null())
    return invalidArgument("cannot read '", path, "': ", whyNoObject(text));
  return object;
}

} // namespace weft
