#include "weft/Runtime/Processes.h"

#include "weft/Support/Checksum.h"
#include "weft/Support/Status.h"

namespace weft {

absl::StatusOr<DeviceRange> Processes::shareOf(int64_t devices) {
  if (devices == 1)
    return DeviceRange();
  if (devices % count() != 0)
    return invalidArgument(
        count(), " processes cannot share the mesh's ", devices,
        " devices equally\n  help: start a number of processes that divides ",
        devices);
  return DeviceRange{rank() * devices / count(), devices / count()};
}

absl::StatusOr<std::vector<std::string>>
Processes::allGather(const std::string &purpose, const std::string &own) {
  std::vector<std::string> all(count());
  std::vector<int64_t> sizes(count(), std::ssize(own));
  all[rank()] = own;
  auto share = [&](auto messageOf) {
    std::vector<Message> sends, receives;
    for (int peer = 0; peer < count(); ++peer)
      if (peer != rank()) {
        sends.emplace_back(messageOf(rank())).peer = peer;
        receives.push_back(messageOf(peer));
      }
    absl::Status status = exchange(checksumOf(purpose), sends, receives);
    return status.ok() ? status
                       : absl::Status(status.code(),
                                      absl::StrCat("while ", purpose, ": ",
                                                   status.message()));
  };
  WEFT_RETURN_IF_ERROR(share(
      [&](int peer) { return Message{peer, &sizes[peer], sizeof sizes[0]}; }));
  WEFT_RETURN_IF_ERROR(share([&](int peer) {
    all[peer].resize(sizes[peer]);
    return Message{peer, all[peer].data(), sizes[peer]};
  }));
  return all;
}

absl::Status Processes::agree(const std::string &purpose,
                              const absl::Status &own) {
  WEFT_ASSIGN_OR_RETURN(
      std::vector all,
      allGather(purpose,
                own.ok() ? "" : char(own.code()) + std::string(own.message())));
  for (int process = 0; process < count(); ++process)
    if (const std::string &error = all[process]; !error.empty())
      return process == rank()
                 ? own
                 : absl::Status(absl::StatusCode(error[0]), error.substr(1));
  return absl::OkStatus();
}

} // namespace weft
