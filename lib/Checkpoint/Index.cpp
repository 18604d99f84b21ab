#include "Index.h"

#include "weft/Support/Json.h"
#include "weft/Support/Status.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace weft::checkpoint {

using nlohmann::json;

constexpr int64_t Version = 1;

std::string shardFile(int64_t process) {
  return absl::StrCat("shards-", process, ".safetensors");
}

std::string checksum(std::string_view bytes) {
  return absl::StrCat(
      absl::Hex(XXH3_64bits(bytes.data(), bytes.size()), absl::kZeroPad16));
}

std::string blockName(const std::string &path, const Box &box) {
  std::string name = path + "[";
  for (int d = 0; d < box.shape.rank(); ++d)
    absl::StrAppend(&name, d ? "," : "", box.start[d], ":",
                    box.start[d] + box.shape[d]);
  return name + "]";
}

std::vector<Box> Index::Leaf::blocksIn(const Box &box) const {
  std::vector<Box> blocks(box.shape.elements() > 0);
  for (int d = 0; d < box.shape.rank(); ++d)
    for (const Box &outer : std::exchange(blocks, {}))
      for (int64_t start = box.start[d] / block[d] * block[d];
           start < box.start[d] + box.shape[d]; start += block[d]) {
        blocks.emplace_back(outer).start.push_back(start);
        blocks.back().shape.push_back(
            std::min(block[d], type.shape[d] - start));
      }
  return blocks;
}

int64_t Index::Leaf::blockCount() const {
  int64_t count = type.shape.elements() > 0;
  for (int d = 0; count > 0 && d < block.rank(); ++d)
    count *= (type.shape[d] - 1) / block[d] + 1;
  return count;
}

/// In every version, the first line has the checksum of the others.
static std::string firstLineFor(std::string_view rest) {
  return R"({"checksum": ")" + checksum(rest) + "\",\n";
}

std::string Index::text() const {
  auto sizes = [](const Shape &shape) {
    return std::vector(shape.begin(), shape.end());
  };
  auto describe = [](const File &file) {
    return json{{"bytes", file.bytes}, {"checksum", file.checksum}};
  };
  json all = {{"version", Version},
              {"step", step},
              {"user", describe(user)},
              {"leaves", json::object()}};
  for (const File &file : shards)
    all["shards"].push_back(describe(file));
  for (const auto &[path, leaf] : leaves)
    all["leaves"][path] = {{"dtype", toString(leaf.type.dtype)},
                           {"shape", sizes(leaf.type.shape)},
                           {"block", sizes(leaf.block)}};
  std::string rest = toText(all).substr(1) + "\n";
  return firstLineFor(rest) + rest;
}

static std::optional<Index::Leaf> parseLeaf(const json &entry) {
  auto dtype = parseDType(stringOf(memberOf(entry, "dtype")));
  std::optional shape = countsOf(memberOf(entry, "shape")),
                block = countsOf(memberOf(entry, "block"));
  if (!dtype || !shape || !block || !shape->validate().ok() ||
      !std::ranges::equal(*block, *shape, [](int64_t part, int64_t size) {
        return part <= size && (part > 0 || size == 0);
      }))
    return std::nullopt;
  return Index::Leaf{{*dtype, *shape}, *block};
}

absl::StatusOr<Index> Index::parse(std::string_view text) {
  constexpr size_t MaxBytes = 64 << 20;
  size_t second = text.size() <= MaxBytes ? text.find('\n') + 1 : 0;
  if (second == 0 ||
      text.substr(0, second) != firstLineFor(text.substr(second)))
    return absl::DataLossError("index.json is cut short or has changed");
  json all = parseObject(text);
  int64_t version = countOf(memberOf(all, "version"));
  if (version > Version)
    return absl::FailedPreconditionError(absl::StrCat(
        "it has format version ", version,
        ", but this Weft reads versions up to ", Version, "; upgrade Weft"));

  auto parseFile = [](const json &file) {
    return File{countOf(memberOf(file, "bytes")),
                stringOf(memberOf(file, "checksum"))};
  };
  Index index{.step = countOf(memberOf(all, "step")),
              .user = parseFile(memberOf(all, "user"))};
  for (const json &file : memberOf(all, "shards"))
    index.shards.push_back(parseFile(file));
  bool isValid = version >= 1 && memberOf(all, "leaves").is_object();
  for (const auto &item : memberOf(all, "leaves").items()) {
    std::optional leaf = parseLeaf(item.value());
    isValid &= leaf.has_value();
    index.leaves[item.key()] = leaf.value_or(Leaf());
  }
  if (!isValid)
    return absl::DataLossError("index.json is inconsistent");
  return index;
}

} // namespace weft::checkpoint
