#include "weft/Support/File.h"

#include "absl/strings/str_cat.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "weft/Support/Diagnostic.h"
#include "weft/Support/Status.h"
#include <array>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <memory>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

static absl::Status lastError(const char *verb, const std::string &path) {
  int code = errno;
  return {code == ENOENT ? absl::StatusCode::kNotFound
                         : absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot ", verb, " '", path,
                       "': ", std::generic_category().message(code))};
}

absl::StatusOr<std::string> readFile(const std::string &path,
                                     int64_t maxBytes) {
  File file(std::fopen(path.c_str(), "rb"), std::fclose);
  struct stat facts{};
  if (!file || fstat(fileno(file.get()), &facts) != 0)
    return lastError("read", path);
  std::string contents;
  std::array<char, 1 << 16> chunk;
  // A pipe has no size until it has been read.
  while (std::max<int64_t>(facts.st_size, std::ssize(contents)) <= maxBytes) {
    size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()))
      return lastError("read", path);
    if (count == 0)
      return contents;
    contents.append(chunk.data(), count);
  }
  return invalidArgument("'", path, "' is past the limit of ",
                         formatBytes(maxBytes));
}

absl::StatusOr<std::string> readFile(const std::string &path) {
  return readFile(path, INT64_MAX);
}

static std::string draftOf(const std::string &path) {
  return absl::StrCat(path, ".", gettid(), ".tmp");
}

static absl::Status writeTo(const std::string &target, const std::string &path,
                            absl::FunctionRef<absl::Status(Append)> produce) {
  File file(std::fopen(target.c_str(), "wb"), std::fclose);
  if (!file)
    return lastError("write", path);
  WEFT_RETURN_IF_ERROR(produce([&](std::string_view part) {
    return part.empty() ||
                   std::fwrite(part.data(), part.size(), 1, file.get()) == 1
               ? absl::OkStatus()
               : lastError("write", path);
  }));
  bool isDone = std::fflush(file.get()) == 0 &&
                (target == path || fsync(fileno(file.get())) == 0) &&
                std::fclose(file.release()) == 0;
  return isDone ? absl::OkStatus() : lastError("write", path);
}

absl::Status writeFile(const std::string &path,
                       absl::FunctionRef<absl::Status(Append)> produce) {
  // A rename would replace a link, pipe or device rather than write to it. A
  // link's file may be mapped, so that is replaced in turn.
  std::error_code error;
  if (std::filesystem::is_symlink(path, error) &&
      std::filesystem::is_regular_file(path, error) &&
      !path.starts_with("/dev/"))
    if (std::filesystem::path target = std::filesystem::canonical(path, error);
        !error)
      return writeFile(target, produce);
  if (auto kind = std::filesystem::symlink_status(path, error);
      exists(kind) && !is_regular_file(kind))
    return writeTo(path, path, produce);

  std::string draft = draftOf(path);
  absl::Status status = writeTo(draft, path, produce);
  if (status.ok() && std::rename(draft.c_str(), path.c_str()) != 0)
    status = lastError("write", path);
  std::filesystem::remove(draft, error);
  return status;
}

absl::Status writeFile(const std::string &path, std::string_view contents) {
  return writeFile(path, [&](Append append) { return append(contents); });
}

absl::Status checkWritable(const std::string &path) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::file_status kind = fs::status(path, error);
  errno = EISDIR;
  if (is_directory(kind))
    return lastError("write", path);
  if (exists(kind) && (!is_regular_file(kind) || path.starts_with("/dev/")))
    return access(path.c_str(), W_OK) == 0 ? absl::OkStatus()
                                           : lastError("write", path);
  // Only making a file shows all that can be wrong with its folder and name.
  std::string target = fs::is_symlink(path, error)
                           ? (fs::path(path).parent_path() /
                              fs::read_symlink(path, error))
                                 .string()
                           : path,
              draft = draftOf(target);
  if (!File(std::fopen(draft.c_str(), "wb"), std::fclose))
    return lastError("write", path);
  fs::remove(draft, error);
  return absl::OkStatus();
}

absl::Status syncFolder(const std::string &path) {
  int handle = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (handle < 0)
    return lastError("sync", path);
  absl::Cleanup closer = [=] { close(handle); };
  // Some file systems have nothing to sync for a folder.
  return fsync(handle) == 0 || errno == EINVAL ? absl::OkStatus()
                                               : lastError("sync", path);
}

absl::Status createFolder(const std::string &path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error))
    return absl::OkStatus();
  std::string parent = std::filesystem::path(path).parent_path();
  if (parent.empty())
    parent = ".";
  else if (!std::filesystem::exists(parent, error))
    WEFT_RETURN_IF_ERROR(createFolder(parent));
  std::filesystem::create_directory(path, error);
  errno = error.value();
  return error ? lastError("create", path) : syncFolder(parent);
}

std::string extensionOf(const std::string &path) {
  return absl::AsciiStrToLower(
      std::filesystem::path(path).extension().string());
}

void removeIfLink(const std::string &path) {
  if (std::error_code ignored; std::filesystem::is_symlink(path, ignored))
    std::filesystem::remove(path, ignored);
}

absl::StatusOr<MappedFile> MappedFile::open(const std::string &path) {
  // Opening a pipe must not wait for its writer.
  int handle = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (handle < 0)
    return lastError("read", path);
  absl::Cleanup closer = [=] { close(handle); };
  struct stat facts{};
  if (fstat(handle, &facts) != 0 || !S_ISREG(facts.st_mode))
    return invalidArgument("cannot read '", path, "': expected a regular file");
  MappedFile file;
  file.size = facts.st_size;
  if (file.size == 0)
    return file;
  void *pages = mmap(nullptr, file.size, PROT_READ, MAP_PRIVATE, handle, 0);
  if (pages == MAP_FAILED)
    return lastError("read", path);
  file.start.reset(static_cast<char *>(pages),
                   [size = file.size](char *first) { munmap(first, size); });
  return file;
}

void MappedFile::advise(std::string_view part, int advice) const {
  if (!start || part.empty())
    return;
  size_t page = sysconf(_SC_PAGESIZE), offset = part.data() - start.get();
  madvise(start.get() + offset / page * page, part.size() + offset % page,
          advice);
}

void MappedFile::prefetch(std::string_view part) const {
  advise(part, MADV_WILLNEED);
}
void MappedFile::release(std::string_view part) const {
  advise(part, MADV_DONTNEED);
}

} // namespace weft
