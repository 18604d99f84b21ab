#include "weft/Support/File.h"

#include "absl/strings/str_cat.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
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

absl::StatusOr<std::string> readFile(const std::string &path) {
  File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file)
    return lastError("read", path);
  std::string contents;
  std::array<char, 1 << 16> chunk;
  while (size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get()))
    contents.append(chunk.data(), count);
  if (std::ferror(file.get()))
    return lastError("read", path);
  return contents;
}

static bool writeTo(const std::string &path, std::string_view contents) {
  File file(std::fopen(path.c_str(), "wb"), std::fclose);
  return file &&
         std::fwrite(contents.data(), 1, contents.size(), file.get()) ==
             contents.size() &&
         std::fclose(file.release()) == 0;
}

absl::Status writeFile(const std::string &path, std::string_view contents) {
  // A rename would replace a link, pipe or device rather than write to it.
  std::error_code ignored;
  auto status = std::filesystem::symlink_status(path, ignored);
  if (exists(status) && !is_regular_file(status))
    return writeTo(path, contents) ? absl::OkStatus()
                                   : lastError("write", path);

  std::string draft = absl::StrCat(path, ".", getpid(), ".tmp");
  if (writeTo(draft, contents) && std::rename(draft.c_str(), path.c_str()) == 0)
    return absl::OkStatus();
  absl::Status error = lastError("write", path);
  std::filesystem::remove(draft, ignored);
  return error;
}

} // namespace weft
