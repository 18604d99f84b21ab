// Preloaded into a tool, it makes the disk misbehave:
//
//   DISK_KILL_AT=N   kills the process at its N-th rename
//   DISK_FAIL_AT=N   fails that rename instead
//   DISK_SYNC_FAILS  fails the sync of each folder whose path ends so
//   DISK_IS_NFS      has no exchange of names, and locks no folder

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fcntl.h>
#include <filesystem>
#include <string>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

bool isFolder(int handle) {
  struct stat facts{};
  return fstat(handle, &facts) == 0 && S_ISDIR(facts.st_mode);
}

int failWith(int code) {
  errno = code;
  return -1;
}

} // namespace

extern "C" int renameat2(int fromFolder, const char *from, int toFolder,
                         const char *to, unsigned flags) noexcept {
  static std::atomic<int> count = 0;
  std::string number = std::to_string(++count);
  auto isAt = [&](const char *variable) {
    const char *text = std::getenv(variable);
    return text && number == text;
  };
  if (isAt("DISK_KILL_AT"))
    kill(getpid(), SIGKILL);
  if (isAt("DISK_FAIL_AT"))
    return failWith(EIO);
  if (flags != 0 && std::getenv("DISK_IS_NFS"))
    return failWith(EINVAL);
  return int(syscall(SYS_renameat2, fromFolder, from, toFolder, to, flags));
}

extern "C" int rename(const char *from, const char *to) noexcept {
  return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

extern "C" int fsync(int handle) {
  std::error_code ignored;
  if (const char *ending = std::getenv("DISK_SYNC_FAILS");
      ending && isFolder(handle) &&
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(handle),
                                    ignored)
          .string()
          .ends_with(ending))
    return failWith(EIO);
  return int(syscall(SYS_fsync, handle));
}

// The C library has a struct of this name too.
int lockFile(int handle, int operation) asm("flock");
int lockFile(int handle, int operation) {
  if (std::getenv("DISK_IS_NFS") && isFolder(handle))
    return 0;
  return int(syscall(SYS_flock, handle, operation));
}
