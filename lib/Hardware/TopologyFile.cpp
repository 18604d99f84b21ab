// A topology as JSON.

#include "weft/Hardware/Topology.h"

#include "absl/strings/escaping.h"
#include "weft/Support/File.h"
#include "weft/Support/Json.h"
#include "weft/Support/Status.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace weft {

using Json = nlohmann::ordered_json;

constexpr size_t MaxBytes = 1 << 14;

template <class Visit>
static void forEachField(Chip &chip, Visit visit) {
  visit("name", chip.name);
  visit("flops", chip.flops);
  visit("f32_flops", chip.f32Flops);
  visit("memory_bytes", chip.memoryBytes);
  visit("reserved_bytes", chip.reservedBytes);
  visit("memory_bandwidth", chip.memoryBandwidth);
  visit("matmul_efficiency", chip.matmulEfficiency);
  visit("attention_efficiency", chip.attentionEfficiency);
  visit("memory_efficiency", chip.memoryEfficiency);
  visit("link_efficiency", chip.linkEfficiency);
  visit("kernel_seconds", chip.kernelSeconds);
  visit("collective_seconds", chip.collectiveSeconds);
  visit("multiprocessors", chip.multiprocessors);
  visit("instruction_rate", chip.instructionRate);
}

template <class Visit>
static void forEachField(Topology::Level &level, Visit visit) {
  visit("name", level.name);
  visit("size", level.size);
  visit("bandwidth", level.bandwidth);
  visit("ring", level.isRing);
  visit("wraps", level.wraps);
}

template <class T>
static Json write(T object) {
  Json json;
  forEachField(object,
               [&](const char *key, const auto &value) { json[key] = value; });
  return json;
}

std::string toJson(const Topology &topology) {
  Json json = {{"name", topology.name},
               {"chip", write(topology.chip)},
               {"levels", Json::array()}};
  for (const Topology::Level &level : topology.levels)
    json["levels"].push_back(write(level));
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

template <class T>
static absl::Status readValue(const std::string &key, const Json &json,
                              T &value) {
  bool fits = json.is_number();
  const char *kind = "a number";
  if constexpr (std::is_same_v<T, std::string>) {
    fits = json.is_string();
    kind = "a string";
  } else if constexpr (std::is_same_v<T, bool>) {
    fits = json.is_boolean();
    kind = "true or false";
  } else if constexpr (std::is_integral_v<T>) {
    fits = fits && std::abs(json.get<double>()) < 0x1p62 &&
           std::trunc(json.get<double>()) == json.get<double>();
    kind = "a whole number";
  }
  if (!fits)
    return invalidArgument("expected '", key, "' to be ", kind);
  value = json.get<T>();
  return absl::OkStatus();
}

template <class T>
static absl::Status read(const Json &json, T &object, const char *what) {
  if (!json.is_object())
    return invalidArgument("expected ", what, " to be an object");
  for (const auto &item : json.items()) {
    std::string known;
    std::optional<absl::Status> status;
    forEachField(object, [&](const char *key, auto &value) {
      absl::StrAppend(&known, known.empty() ? "" : ", ", key);
      if (item.key() == key)
        status = readValue(key, item.value(), value);
    });
    WEFT_RETURN_IF_ERROR(status.value_or(invalidArgument(
        what, " has no '", absl::CEscape(item.key()), "'; it has ", known)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Topology> Topology::parse(const std::string &text) {
  Json json =
      text.size() <= MaxBytes ? Json::parse(text, nullptr, false) : Json();
  if (json.is_discarded())
    return invalidArgument("cannot read the topology: ", whyNoObject(text));
  if (!json.is_object())
    return invalidArgument(
        "expected a topology to be a JSON object of at most 16 KiB");
  Topology topology;
  if (std::string like; json.contains("like")) {
    WEFT_RETURN_IF_ERROR(readValue("like", json["like"], like));
    WEFT_ASSIGN_OR_RETURN(topology, named(like));
  }
  topology.name = "custom";
  for (const auto &item : json.items()) {
    if (item.key() == "name") {
      WEFT_RETURN_IF_ERROR(readValue("name", item.value(), topology.name));
    } else if (item.key() == "chip") {
      WEFT_RETURN_IF_ERROR(read(item.value(), topology.chip, "the chip"));
    } else if (item.key() == "levels" && item.value().is_array()) {
      topology.levels.clear();
      for (const Json &level : item.value())
        WEFT_RETURN_IF_ERROR(read(
            level, topology.levels.emplace_back(Level{.size = 0}), "a level"));
    } else if (item.key() == "levels") {
      return invalidArgument("expected 'levels' to be a list");
    } else if (item.key() != "like") {
      return invalidArgument(
          "expected like, name, chip and a list of levels, but found '",
          absl::CEscape(item.key()), "'");
    }
  }
  WEFT_RETURN_IF_ERROR(topology.validate());
  return topology;
}

absl::StatusOr<Topology> Topology::find(const std::string &nameOrPath) {
  if (extensionOf(nameOrPath) != ".json")
    return named(nameOrPath);
  WEFT_ASSIGN_OR_RETURN(std::string text, readFile(nameOrPath, MaxBytes));
  absl::StatusOr topology = parse(text);
  return topology.ok()
             ? topology
             : invalidArgument(nameOrPath, ": ", topology.status().message());
}

} // namespace weft
