// Reads a flag that names one of a few choices.

#ifndef WEFT_TOOLS_WEFT_TRAIN_CHOOSE_H
#define WEFT_TOOLS_WEFT_TRAIN_CHOOSE_H

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "weft/Support/Status.h"

#include <map>

namespace weft::tools {

/// Sets `value` to the choice that the flag names, if it is given.
template <class T>
absl::Status choose(T &value, const absl::Flag<std::string> &flag,
                    const std::map<std::string, T> &choices) {
  std::string given = absl::GetFlag(flag);
  if (choices.contains(given))
    value = choices.at(given);
  else if (!given.empty())
    return invalidArgument(
        "expected --",
        absl::StrReplaceAll(absl::GetFlagReflectionHandle(flag).Name(),
                            {{"_", "-"}}),
        " to be one of ",
        absl::StrJoin(
            choices, ", ",
            [](std::string *out, const auto &entry) { *out += entry.first; }),
        ", but found '", given, "'");
  return absl::OkStatus();
}

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_CHOOSE_H
