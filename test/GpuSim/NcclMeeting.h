// Ranks in other processes get each other's calls and operands through files.

#ifndef WEFT_TEST_GPUSIM_NCCLMEETING_H
#define WEFT_TEST_GPUSIM_NCCLMEETING_H

#include "NcclCalls.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <set>

namespace gpusim {

/// One group's calls on a clique that spans processes.
class Meeting {
public:
  Meeting(std::vector<Call> own, int64_t group)
      : all(std::move(own)), group(group) {}

  /// Call it once the operands are computed.
  bool isComplete() {
    if (heard.empty())
      post();
    for (int rank = 0; rank < all[0].size; ++rank)
      if (std::ifstream file(pathOf(group, rank), std::ios::binary);
          !heard.contains(rank) && file)
        hear(rank, file);
    return std::ssize(heard) == all[0].size;
  }
  void run() const {
    for (const std::function<void()> &action : match(all))
      action();
  }
  const std::vector<Call> &calls() const { return all; }

private:
  using Fields = std::array<int64_t, 6>;

  std::string pathOf(int64_t number, int rank) const {
    const char *folder = std::getenv("GPUSIM_FOLDER");
    return std::string(folder ? folder : ".") + "/nccl-" +
           std::to_string(all[0].clique) + "-" + std::to_string(number) + "-" +
           std::to_string(rank);
  }

  void post() {
    std::map<int, std::string> files;
    for (const Call &call : all) {
      int64_t parts =
          call.kind == Call::ReduceScatter
              ? call.size
              : call.kind != Call::Receive && call.kind != Call::Split;
      Fields fields = {call.kind, int64_t(call.count),
                       call.type, call.operation,
                       call.peer, parts * call.bytes()};
      std::string &text = files[call.rank].append(
          reinterpret_cast<char *>(fields.data()), sizeof fields);
      for (int64_t part = 0; part < parts; ++part)
        text.append(reinterpret_cast<const char *>(call.operand(part)),
                    call.bytes());
    }
    for (const auto &[rank, text] : files) {
      std::string path = pathOf(group, rank);
      std::ofstream(path + ".new", std::ios::binary) << text;
      std::filesystem::rename(path + ".new", path);
      // All have read that one, or the last meeting could not have ended.
      std::filesystem::remove(pathOf(group - 2, rank));
      heard.insert(rank);
    }
  }

  void hear(int rank, std::ifstream &file) {
    heard.insert(rank);
    for (Fields fields;
         file.read(reinterpret_cast<char *>(fields.data()), sizeof fields);) {
      Call call = all[0];
      call.kind = Call::Kind(fields[0]);
      call.count = fields[1];
      call.type = ncclDataType_t(fields[2]);
      call.operation = ncclRedOp_t(fields[3]);
      call.peer = int(fields[4]);
      call.rank = rank;
      call.remote = std::make_shared<std::string>(fields[5], '\0');
      file.read(call.remote->data(), fields[5]);
      all.push_back(call);
    }
  }

  std::vector<Call> all;
  int64_t group;
  std::set<int> heard;
};

} // namespace gpusim

#endif // WEFT_TEST_GPUSIM_NCCLMEETING_H
