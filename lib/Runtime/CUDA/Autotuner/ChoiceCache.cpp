#include "ChoiceCache.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "weft/Support/File.h"

#include <filesystem>

namespace weft::cuda {

std::string ChoiceCache::pathOf(uint64_t key) const {
  return absl::StrFormat("%s/%016x.choice", folder, key);
}

std::optional<size_t> ChoiceCache::find(uint64_t key, size_t count) const {
  if (auto known = choices.find(key); known != choices.end())
    return known->second;
  if (size_t stored = 0;
      !folder.empty() &&
      absl::SimpleAtoi(readFile(pathOf(key)).value_or(""), &stored) &&
      stored < count)
    return stored;
  return std::nullopt;
}

absl::Status ChoiceCache::insert(uint64_t key, size_t choice) {
  choices[key] = choice;
  if (!isWritable)
    return absl::OkStatus();
  std::error_code reportedByTheWrite;
  std::filesystem::create_directories(folder, reportedByTheWrite);
  absl::Status status = writeFile(pathOf(key), std::to_string(choice));
  isWritable = status.ok();
  return status;
}

} // namespace weft::cuda
