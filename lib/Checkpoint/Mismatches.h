// Lists the leaves in which a tree and a file differ.

#ifndef WEFT_CHECKPOINT_MISMATCHES_H
#define WEFT_CHECKPOINT_MISMATCHES_H

#include "weft/Support/Status.h"

#include "absl/strings/escaping.h"

namespace weft::checkpoint {

class Mismatches {
public:
  void add(const std::string &name, const std::string &what) {
    if (++count <= MaxListed)
      absl::StrAppend(&lines, "\n  '", absl::CEscape(name), "' ", what);
  }
  /// OK if there are none.
  absl::Status status(const std::string &heading) const {
    return count == 0
               ? absl::OkStatus()
               : invalidArgument(
                     heading, lines,
                     count > MaxListed
                         ? absl::StrCat("\n  and ", count - MaxListed, " more")
                         : "");
  }

private:
  static constexpr int64_t MaxListed = 12;
  int64_t count = 0;
  std::string lines;
};

} // namespace weft::checkpoint

#endif // WEFT_CHECKPOINT_MISMATCHES_H
