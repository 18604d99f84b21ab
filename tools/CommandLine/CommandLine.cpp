#include "CommandLine.h"

#include "Arguments.h"
#include "absl/flags/commandlineflag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "weft/Support/Status.h"

#include <csignal>
#include <iostream>
#include <map>
#include <unistd.h>

namespace weft::tools {

static void printHelp(const Help &help) {
  std::map<std::string, std::string> flags;
  for (auto [name, flag] : absl::GetAllFlags())
    if (flag->Filename().find("absl/") == std::string::npos) {
      std::string preset = flag->DefaultValue();
      flags[absl::StrReplaceAll(name, {{"_", "-"}})] =
          flag->Help() + (preset.empty() || preset == "false"
                              ? ""
                              : " (default: " + preset + ")");
    }
  flags["flagfile"] = "a file of flags, one a line";
  flags["version"] = "print Weft's version";
  auto print = [](const std::string &name, const std::string &text) {
    std::cout << absl::StrFormat("  --%-18s %s\n", name, text);
  };
  std::cout << "usage: " << help.usage << "\n";
  for (const Help::Group &group : help.groups) {
    std::cout << "\n" << group.title << ":\n";
    for (absl::string_view name : absl::StrSplit(group.flags, ' '))
      if (auto flag = flags.extract(std::string(name)))
        print(flag.key(), flag.mapped());
  }
  std::cout << (help.groups.empty() ? "\n" : "\nOthers:\n");
  for (const auto &[name, text] : flags)
    print(name, text);
  std::cout << (help.examples.empty() ? "" : "\n") << help.examples;
}

static Arguments &arguments() {
  static Arguments given;
  return given;
}

bool wasGiven(const std::string &name) {
  return arguments().settings.contains(name);
}

const std::vector<std::string> &flagFiles() { return arguments().flagFiles; }

absl::Status printed(absl::Status status) {
  constexpr const char *Mark = "weft/printed";
  if (status.ok() || status.GetPayload(Mark))
    return status;
  std::string message(status.message());
  bool isMarked = message.starts_with("error: ") ||
                  message.find(": error: ") != std::string::npos;
  std::cerr << (isMarked ? "" : "error: ") + message + "\n";
  status.SetPayload(Mark, {});
  return status;
}

void exitWith(const char *message) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", message));
  _exit(1);
}

/// Returns the arguments that are not flags.
static absl::StatusOr<std::vector<std::string>> parseFlags(int argc,
                                                           char **argv) {
  WEFT_ASSIGN_OR_RETURN(arguments(), Arguments::read({argv + 1, argv + argc}));
  std::vector<char *> words = {argv[0]};
  for (std::string &word : arguments().words)
    words.push_back(word.data());
  std::vector<char *> rest =
      absl::ParseCommandLine(int(words.size()), words.data());
  std::ranges::for_each(arguments().notices, printWarning);
  return std::vector<std::string>(rest.begin() + 1, rest.end());
}

int runTool(
    int argc, char **argv, const Help &help, size_t positional,
    const std::function<absl::Status(const std::vector<std::string> &)> &body) {
  for (std::string_view text : absl::MakeSpan(argv, argc).subspan(1)) {
    if (text == "--help" || text == "-h") {
      printHelp(help);
      return 0;
    }
    if (text == "--version") {
      std::cout << "Weft " WEFT_VERSION "\n";
      return 0;
    }
  }
  std::set_new_handler([] {
    exitWith("out of memory\n  help: raise the limit, as of ulimit -v, or use "
             "a smaller batch or model");
  });
  // A write past the limit of a file's size then fails with its cause.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  absl::StatusOr rest = parseFlags(argc, argv);
  if (rest.ok() && rest->size() > positional)
    rest = invalidArgument("did not expect '", (*rest)[positional],
                           "'\n  help: put a pattern, or a value with spaces, "
                           "in quotes\nusage: ",
                           help.usage);
  absl::Status status = !rest.ok() ? rest.status()
                        : rest->size() == positional
                            ? body(*rest)
                            : invalidArgument("usage: ", help.usage);
  return printed(status).ok() ? 0 : 1;
}

absl::StatusOr<Uneven> parseUneven(const std::string &text) {
  if (text != "reject" && text != "pad")
    return invalidArgument(
        "expected --uneven=reject or --uneven=pad, but found '", text, "'");
  return text == "pad" ? Uneven::Pad : Uneven::Reject;
}

void printWarning(const Diagnostic &warning) {
  if (warning.severity != Diagnostic::Severity::Remark) {
    std::cerr << toString(warning) + "\n";
    return;
  }
  std::string place = toString(warning.location);
  std::cout << (warning.location.file.empty() ? "" : place + ": ")
            << "note: " << warning.message << "\n"
            << std::flush;
}

} // namespace weft::tools
