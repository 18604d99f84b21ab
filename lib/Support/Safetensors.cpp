#include "weft/Support/Safetensors.h"

#include "weft/Support/File.h"
#include "weft/Support/Status.h"

#include "absl/strings/ascii.h"

#include <cstring>
#include <nlohmann/json.hpp>

namespace weft {

using nlohmann::json;

static constexpr uint64_t MaxHeaderBytes = 100'000'000;

/// The member `key` of `entry`, if it is an array of sizes.
static std::optional<std::vector<int64_t>> sizesAt(const json &entry,
                                                   const char *key) {
  auto found = entry.find(key);
  if (found == entry.end() || !found->is_array())
    return std::nullopt;
  std::vector<int64_t> sizes;
  for (const json &size : *found) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

static absl::StatusOr<HostTensor> parseEntry(const json &entry,
                                             std::string_view data) {
  auto shape = sizesAt(entry, "shape"), range = sizesAt(entry, "data_offsets");
  auto name = entry.find("dtype");
  if (!shape || !range || range->size() != 2 || name == entry.end() ||
      !name->is_string())
    return invalidArgument("it needs a dtype, a shape and two data_offsets");
  auto dtype = parseDType(absl::AsciiStrToLower(name->get<std::string>()));
  if (!dtype)
    return invalidArgument("its dtype ", name->dump(), " is not supported");
  TensorType type{*dtype, *shape};
  WEFT_RETURN_IF_ERROR(type.shape.validate());
  int64_t begin = range->front(), end = range->back();
  if (end - begin != type.bytes())
    return invalidArgument(toString(type), " takes ", type.bytes(),
                           " bytes, but it has ", end - begin);
  if (end > std::ssize(data))
    return invalidArgument("the file ends before its data does");

  HostTensor tensor(type);
  std::copy_n(reinterpret_cast<const std::byte *>(data.data()) + begin,
              type.bytes(), tensor.bytes().begin());
  if (*dtype == DType::Bool)
    for (std::byte &byte : tensor.bytes())
      byte = std::byte(byte != std::byte(0));
  return tensor;
}

absl::StatusOr<NamedTensors> readSafetensors(const std::string &path) {
  WEFT_ASSIGN_OR_RETURN(std::string contents, readFile(path));
  std::string_view rest = contents;
  uint64_t headerBytes = UINT64_MAX;
  if (rest.size() >= sizeof headerBytes) {
    std::memcpy(&headerBytes, rest.data(), sizeof headerBytes);
    rest.remove_prefix(sizeof headerBytes);
  }
  json header;
  if (headerBytes <= std::min<uint64_t>(rest.size(), MaxHeaderBytes))
    header = json::parse(rest.substr(0, headerBytes), nullptr,
                         /*allow_exceptions=*/false);
  if (!header.is_object())
    return invalidArgument("'", path,
                           "' is not a safetensors file, or is cut short");

  NamedTensors tensors;
  for (const auto &item : header.items()) {
    if (item.key() == "__metadata__")
      continue;
    absl::StatusOr tensor = parseEntry(item.value(), rest.substr(headerBytes));
    if (!tensor.ok())
      return invalidArgument("cannot read '", item.key(), "' from '", path,
                             "': ", tensor.status().message());
    tensors.emplace(item.key(), *std::move(tensor));
  }
  return tensors;
}

absl::Status writeSafetensors(const std::string &path,
                              const NamedTensors &tensors) {
  json header = json::object();
  int64_t offset = 0;
  for (const auto &[name, tensor] : tensors) {
    const Shape &shape = tensor.shape();
    int64_t end = offset + tensor.type().bytes();
    header[name] = {{"dtype", absl::AsciiStrToUpper(toString(tensor.dtype()))},
                    {"shape", std::vector(shape.begin(), shape.end())},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text =
      header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');

  uint64_t headerBytes = text.size();
  std::string contents(reinterpret_cast<char *>(&headerBytes),
                       sizeof headerBytes);
  contents.reserve(contents.size() + text.size() + offset);
  contents += text;
  for (const auto &[name, tensor] : tensors)
    contents.append(reinterpret_cast<const char *>(tensor.bytes().data()),
                    tensor.bytes().size());
  return writeFile(path, contents);
}

} // namespace weft
