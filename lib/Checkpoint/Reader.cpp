#include "Reader.h"

#include "weft/Support/Status.h"

#include "absl/strings/escaping.h"

#include <filesystem>

namespace weft::checkpoint {

template <class... Parts>
static absl::Status damage(const Parts &...parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

/// A file that is gone or malformed is damage. One that cannot be read may be
/// whole.
template <class File>
static absl::StatusOr<File> openFile(const std::string &path) {
  absl::StatusOr file = File::open(path);
  return absl::IsNotFound(file.status()) ||
                 absl::IsInvalidArgument(file.status())
             ? damage(file.status().message())
             : file;
}

static absl::Status expect(const Index::File &file, const std::string &name,
                           std::string_view all, std::string_view summed) {
  if (std::ssize(all) != file.bytes)
    return damage(name, " has ", all.size(), " bytes, not ", file.bytes);
  return checksum(summed) == file.checksum ? absl::OkStatus()
                                           : damage(name, " has changed");
}

absl::StatusOr<std::shared_ptr<const Reader>>
Reader::open(const std::string &folder, int64_t step) {
  auto reader = std::make_shared<Reader>();
  WEFT_RETURN_IF_ERROR(reader->load(folder + "/", step));
  return reader;
}

absl::Status Reader::load(const std::string &folder, int64_t step) {
  WEFT_ASSIGN_OR_RETURN(MappedFile text,
                        openFile<MappedFile>(folder + IndexFile));
  WEFT_ASSIGN_OR_RETURN(index, Index::parse(text.bytes()));
  if (index.step != step)
    return damage("index.json is that of step ", index.step);
  WEFT_ASSIGN_OR_RETURN(MappedFile user,
                        openFile<MappedFile>(folder + UserFile));
  WEFT_RETURN_IF_ERROR(
      expect(index.user, UserFile, user.bytes(), user.bytes()));
  userBytes = user.bytes();

  for (const Index::File &listed : index.shards) {
    std::string name = shardFile(std::ssize(files));
    WEFT_ASSIGN_OR_RETURN(SafetensorsFile file,
                          openFile<SafetensorsFile>(folder + name));
    WEFT_RETURN_IF_ERROR(expect(listed, name, file.file.bytes(), file.header));
    for (const auto &[block, entry] : file.entries)
      if (file.metadata.contains(block))
        places[block] = files.size();
    files.push_back(std::move(file));
  }
  for (const auto &[path, leaf] : index.leaves) {
    auto isThere = [&](const Box &box) {
      auto place = places.find(blockName(path, box));
      return place != places.end() &&
             files[place->second].entries.at(place->first).type ==
                 TensorType{leaf.type.dtype, box.shape};
    };
    if (leaf.blockCount() > std::ssize(places) ||
        !std::ranges::all_of(leaf.blocksIn(Box::all(leaf.type.shape)), isThere))
      return damage("no file has all of '", absl::CEscape(path), "'");
  }
  return absl::OkStatus();
}

absl::Status Reader::verify(const std::vector<std::string> &paths, int part,
                            int parts) const {
  int64_t count = 0;
  for (const std::string &path : paths) {
    const Index::Leaf &leaf = index.leaves.at(path);
    for (const Box &box : leaf.blocksIn(Box::all(leaf.type.shape))) {
      if (count++ % parts != part)
        continue;
      const auto &[name, number] = *places.find(blockName(path, box));
      const SafetensorsFile &file = files[number];
      std::string_view data = file.entries.at(name).data;
      if (checksum(data) != file.metadata.at(name))
        return damage("'", absl::CEscape(name), "' has changed in ",
                      shardFile(int64_t(number)));
      file.file.release(data);
    }
  }
  return absl::OkStatus();
}

HostTensor Reader::read(const std::string &path, const Box &box) const {
  const Index::Leaf &leaf = index.leaves.at(path);
  HostTensor result({leaf.type.dtype, box.shape});
  for (const Box &block : leaf.blocksIn(box)) {
    const auto &[name, number] = *places.find(blockName(path, block));
    std::string_view data = files[number].entries.at(name).data;
    copyOverlap(reinterpret_cast<const std::byte *>(data.data()), block, result,
                box);
    files[number].file.release(data);
  }
  normalizeBools(result);
  return result;
}

} // namespace weft::checkpoint
