#include "weft/Support/Safetensors.h"

#include "weft/Support/Json.h"
#include "weft/Support/Status.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

#include <cstring>

namespace weft {

using nlohmann::json;

static constexpr uint64_t MaxHeaderBytes = 100'000'000;

static absl::StatusOr<SafetensorsFile::Entry>
parseEntry(const json &entry, std::string_view data) {
  std::optional shape = countsOf(memberOf(entry, "shape")),
                range = countsOf(memberOf(entry, "data_offsets"));
  std::string name = stringOf(memberOf(entry, "dtype"));
  if (!shape || !range || range->size() != 2 || name.empty())
    return invalidArgument("it needs a dtype, a shape and two data_offsets");
  auto dtype = parseDType(absl::AsciiStrToLower(name));
  if (!dtype)
    return invalidArgument("its dtype '", absl::CEscape(name),
                           "' is not supported");
  TensorType type{*dtype, *shape};
  WEFT_RETURN_IF_ERROR(type.shape.validate());
  int64_t begin = (*range)[0], end = (*range)[1];
  if (end - begin != type.bytes())
    return invalidArgument(toString(type), " takes ", type.bytes(),
                           " bytes, but it has ", end - begin);
  if (end > std::ssize(data))
    return invalidArgument("the file ends before its data does");
  return SafetensorsFile::Entry{type, data.substr(begin, type.bytes())};
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::open(const std::string &path) {
  SafetensorsFile result;
  WEFT_ASSIGN_OR_RETURN(result.file, MappedFile::open(path));
  std::string_view rest = result.file.bytes();
  if (rest.starts_with("version https://git-lfs"))
    return invalidArgument("'", path,
                           "' is only a Git LFS pointer\n  help: fetch the "
                           "file with git lfs pull");
  uint64_t headerBytes = UINT64_MAX;
  if (rest.size() >= sizeof headerBytes) {
    std::memcpy(&headerBytes, rest.data(), sizeof headerBytes);
    rest.remove_prefix(sizeof headerBytes);
  }
  if (headerBytes <= std::min<uint64_t>(rest.size(), MaxHeaderBytes))
    result.header = rest.substr(0, headerBytes);
  json header = parseObject(result.header);
  if (header.is_null())
    return invalidArgument("'", path,
                           "' is not a safetensors file, or is cut short");

  for (const auto &item : memberOf(header, "__metadata__").items())
    result.metadata[item.key()] = stringOf(item.value());
  header.erase("__metadata__");
  for (const auto &item : header.items()) {
    absl::StatusOr entry = parseEntry(item.value(), rest.substr(headerBytes));
    if (!entry.ok())
      return invalidArgument("cannot read '", absl::CEscape(item.key()),
                             "' from '", path, "': ", entry.status().message());
    result.entries.emplace(item.key(), *std::move(entry));
  }
  return result;
}

void normalizeBools(HostTensor &tensor) {
  if (tensor.dtype() == DType::Bool)
    for (std::byte &byte : tensor.bytes())
      byte = std::byte(byte != std::byte(0));
}

absl::StatusOr<NamedTensors> readSafetensors(const std::string &path) {
  WEFT_ASSIGN_OR_RETURN(SafetensorsFile source, SafetensorsFile::open(path));
  NamedTensors tensors;
  size_t total = 0;
  for (const auto &[name, entry] : source.entries) {
    if (total += entry.data.size(); total > source.file.bytes().size())
      return invalidArgument("the tensors of '", path, "' overlap");
    HostTensor &tensor = tensors[name] = HostTensor(entry.type);
    entry.data.copy(reinterpret_cast<char *>(tensor.bytes().data()),
                    entry.data.size());
    normalizeBools(tensor);
  }
  return tensors;
}

absl::Status writeSafetensors(
    const std::string &path, const std::map<std::string, TensorType> &types,
    const std::map<std::string, std::string> &metadata,
    absl::FunctionRef<absl::StatusOr<const HostTensor *>(const std::string &)>
        next) {
  json header = json::object();
  if (!metadata.empty())
    header["__metadata__"] = metadata;
  for (int64_t end = 0; const auto &[name, type] : types) {
    int64_t begin = std::exchange(end, end + type.bytes());
    header[name] = {
        {"dtype", absl::AsciiStrToUpper(toString(type.dtype))},
        {"shape", std::vector(type.shape.begin(), type.shape.end())},
        {"data_offsets", {begin, end}}};
  }
  std::string text = toText(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  uint64_t headerBytes = text.size();
  text.insert(0, reinterpret_cast<char *>(&headerBytes), sizeof headerBytes);

  return writeFile(path, [&](Append append) -> absl::Status {
    WEFT_RETURN_IF_ERROR(append(text));
    for (const auto &[name, type] : types) {
      WEFT_ASSIGN_OR_RETURN(const HostTensor *tensor, next(name));
      if (tensor->type() != type)
        return invalidArgument("expected '", name, "' to be ", toString(type),
                               ", but found ", toString(tensor->type()));
      WEFT_RETURN_IF_ERROR(
          append({reinterpret_cast<const char *>(tensor->bytes().data()),
                  tensor->bytes().size()}));
    }
    return absl::OkStatus();
  });
}

absl::Status
writeSafetensors(const std::string &path, const NamedTensors &tensors,
                 const std::map<std::string, std::string> &metadata) {
  std::map<std::string, TensorType> types;
  for (const auto &[name, tensor] : tensors)
    types[name] = tensor.type();
  return writeSafetensors(path, types, metadata, [&](const std::string &name) {
    return &tensors.at(name);
  });
}

} // namespace weft
