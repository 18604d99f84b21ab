#include "CommandLine.h"

#include "absl/flags/commandlineflag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/strings/str_replace.h"
#include "weft/Support/Status.h"

#include <iostream>
#include <map>

namespace weft::tools {

static void printHelp(const std::string &usage) {
  std::map<std::string, std::string> flags;
  for (auto [name, flag] : absl::GetAllFlags())
    if (flag->Filename().find("absl/") == std::string::npos) {
      std::string preset = flag->DefaultValue();
      flags[absl::StrReplaceAll(name, {{"_", "-"}})] =
          flag->Help() + (preset.empty() || preset == "false"
                              ? ""
                              : " (default: " + preset + ")");
    }
  std::cout << "usage: " << usage << "\n\n";
  for (const auto &[name, help] : flags)
    std::cout << absl::StrFormat("  --%-17s %s\n", name, help);
  std::cout << absl::StrFormat("  --%-17s %s\n", "flagfile",
                               "a file of flags, one a line, with _ for -");
}

int runTool(
    int argc, char **argv, const std::string &usage, size_t positional,
    const std::function<absl::Status(const std::vector<std::string> &)> &body) {
  for (char *argument : absl::MakeSpan(argv, argc).subspan(1)) {
    std::string_view text = argument;
    if (text == "--help" || text == "-h") {
      printHelp(usage);
      return 0;
    }
    if (text.starts_with("--"))
      std::replace(argument + 2,
                   argument + std::min(text.find('='), text.size()), '-', '_');
  }
  std::vector<char *> rest = absl::ParseCommandLine(argc, argv);
  absl::Status status = rest.size() == positional + 1
                            ? body({rest.begin() + 1, rest.end()})
                            : invalidArgument("usage: ", usage);
  if (status.ok())
    return 0;
  std::string message(status.message());
  std::cerr << (message.find("error: ") == std::string::npos ? "error: " : "")
            << message << "\n";
  return 1;
}

absl::StatusOr<Uneven> parseUneven(const std::string &text) {
  if (text != "reject" && text != "pad")
    return invalidArgument(
        "expected --uneven=reject or --uneven=pad, but found '", text, "'");
  return text == "pad" ? Uneven::Pad : Uneven::Reject;
}

void printWarning(const Diagnostic &warning) {
  if (warning.severity != Diagnostic::Severity::Remark) {
    std::cerr << toString(warning) << "\n";
    return;
  }
  std::string place = toString(warning.location);
  std::cout << (warning.location.file.empty() ? "" : place + ": ")
            << "note: " << warning.message << "\n";
}

} // namespace weft::tools
