#include "Writer.h"

#include "weft/Support/Json.h"

#include "absl/strings/escaping.h"

#include <filesystem>

namespace weft::checkpoint {

using namespace std::chrono;

absl::StatusOr<Snapshot> Snapshot::take(const detail::FlatTree &tree, int rank,
                                        int count) {
  WEFT_RETURN_IF_ERROR(tree.checkPaths());
  Snapshot snapshot;
  for (const auto &[path, tensor] : tree.leaves) {
    if (absl::Status status = tensor->status(); !status.ok())
      return invalidArgument("cannot save '", path, "': ", status.message());
    if (!parseObject(toText({{path, 0}})).contains(path))
      return invalidArgument("cannot save '", absl::CEscape(path),
                             "': a path must be UTF-8");
    const Shape &shape = tensor->shape();
    int64_t devices = tensor->mesh().deviceCount();
    WEFT_ASSIGN_OR_RETURN(
        Sharding sharding,
        resolve(tensor->sharding(), tensor->mesh(), shape.rank()));
    StageMap stages = tensor->stages();
    // The blocks of a tensor have one shape, even if stages hold unequal parts.
    int64_t rows = 0;
    for (const StageMap::Part &part : stages.parts)
      rows = stages.isCut() ? std::gcd(rows, part.end) : 0;
    Shape block = sharding.localShape(shape);
    snapshot.index.leaves[path] = {tensor->type(),
                                   rows > 0 ? block.with(0, rows) : block};

    // Replicas take turns, so that data parallelism spreads the writing too.
    int64_t turn = std::ssize(snapshot.index.leaves) % count;
    Axes axes = sharding.usedAxes();
    for (int64_t position = 0; position < sizeOf(axes); ++position) {
      int64_t near = deviceAt(position, axes, turn * devices / count);
      Box box = sharding.boxOf(shape, near);
      for (int64_t row = 0; row < shape[0]; row += rows > 0 ? rows : shape[0]) {
        if (rows > 0) {
          box.start[0] = row;
          box.shape = box.shape.with(0, rows);
        }
        if (box.shape.elements() > 0 &&
            (devices == 1
                 ? turn
                 : stages.holderOf(row, near) * count / devices) == rank) {
          WEFT_ASSIGN_OR_RETURN(snapshot.blocks[blockName(path, box)],
                                tensor->read(box));
        }
      }
    }
  }
  return snapshot;
}

Writer::Writer(Folder &folder, Snapshot snapshot, int keep,
               Processes &processes)
    : folder(folder), snapshot(std::move(snapshot)), processes(processes),
      written(std::async(std::launch::async, &Writer::writeBlocks, this)) {
  if (processes.rank() == 0)
    committed = std::async(std::launch::async, [this, keep, own = written] {
      absl::Status status = own.get().ok() ? commit(keep) : own.get();
      if (!status.ok())
        this->folder.abandon(this->snapshot.index.step);
      return status;
    });
}

Writer::~Writer() {
  written.wait();
  losePatience(10s);
}

void Writer::losePatience(seconds left) {
  deadline = std::min(deadline.load(), steady_clock::now() + left);
  if (committed.valid())
    committed.wait();
}

absl::Status Writer::writeBlocks() {
  NamedTensors blocks = std::move(snapshot.blocks);
  std::map<std::string, std::string> checksums;
  for (const auto &[name, block] : blocks)
    checksums[name] =
        checksum({reinterpret_cast<const char *>(block.bytes().data()),
                  block.bytes().size()});
  return writeSafetensors(folder.draftOf(snapshot.index.step) + "/" +
                              shardFile(processes.rank()),
                          blocks, checksums);
}

absl::Status Writer::commit(int keep) {
  Index &index = snapshot.index;
  std::string draft = folder.draftOf(index.step) + "/";
  for (int process = 0; process < processes.count(); ++process) {
    std::string path = draft + shardFile(process);
    for (std::error_code error; !std::filesystem::exists(path, error);
         std::this_thread::sleep_for(5ms))
      if (steady_clock::now() > deadline.load())
        return absl::FailedPreconditionError(
            "'" + path +
            "' did not appear\n  help: use a folder that every process sees");
    WEFT_ASSIGN_OR_RETURN(SafetensorsFile file, SafetensorsFile::open(path));
    index.shards.push_back(
        {std::ssize(file.file.bytes()), checksum(file.header)});
  }
  index.user = {std::ssize(snapshot.userBytes), checksum(snapshot.userBytes)};
  WEFT_RETURN_IF_ERROR(writeFile(draft + UserFile, snapshot.userBytes));
  WEFT_RETURN_IF_ERROR(writeFile(draft + IndexFile, index.text()));
  return folder.commit(index.step, keep);
}

bool Writer::hasFailed() const {
  return std::ranges::any_of(
      std::array{written, committed}, [](const auto &work) {
        return work.valid() && work.wait_for(0s) == std::future_status::ready &&
               !work.get().ok();
      });
}

absl::Status Writer::wait() {
  absl::Status status = processes.agree("writing a checkpoint", written.get());
  // A network file system may take a minute to show a new file.
  losePatience(status.ok() ? 90s : 0s);
  if (status.ok())
    status =
        processes.agree("committing a checkpoint",
                        committed.valid() ? committed.get() : absl::OkStatus());
  return status.ok()
             ? status
             : absl::Status(
                   status.code(),
                   absl::StrCat("the checkpoint of step ", snapshot.index.step,
                                " was not saved, and earlier ones are kept: ",
                                status.message()));
}

} // namespace weft::checkpoint
