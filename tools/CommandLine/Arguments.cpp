#include "Arguments.h"

#include "absl/flags/commandlineflag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "weft/Support/File.h"
#include "weft/Support/Status.h"

namespace weft::tools {

static std::string withDashes(const std::string &name) {
  return absl::StrReplaceAll(name, {{"_", "-"}});
}

/// A shell leaves a ~ alone after an equals sign.
static std::string expandHome(const std::string &value) {
  const char *home = std::getenv("HOME");
  if (!home || (value != "~" && !value.starts_with("~/")))
    return value;
  return home + absl::StrReplaceAll(value.substr(1),
                                    {{",~/", absl::StrCat(",", home, "/")}});
}

/// Our flag for one that other trainers have, or else nothing.
static std::string ourNameFor(const std::string &name) {
  const std::map<std::string, std::string> names = {
      {"batch_size", "batch"},
      {"block_size", "seq"},
      {"grad_clip", "clip"},
      {"gradient_accumulation_steps", "update_every"},
      {"gradient_checkpointing", "remat"},
      {"learning_rate", "lr"},
      {"max_grad_norm", "clip"},
      {"max_iters", "steps"},
      {"max_steps", "steps"},
      {"model_name_or_path", "init_from"},
      {"output", "o"},
      {"output_dir", "export"},
      {"resume", "checkpoint_dir"},
      {"seq_len", "seq"},
      {"warmup_steps", "warmup"}};
  return names.contains(name) && absl::FindCommandLineFlag(names.at(name))
             ? withDashes(names.at(name))
             : "";
}

static bool startsWithFlag(absl::string_view text) {
  return absl::StartsWith(text, "--") ||
         (absl::ConsumePrefix(&text, "-") &&
          absl::FindCommandLineFlag(absl::StrReplaceAll(
              text.substr(0, text.find('=')), {{"-", "_"}})));
}

/// The words of a line of a flag file. A word ends before the next flag or a
/// comment, so a value may hold spaces without quotes.
static std::vector<std::string> wordsOf(absl::string_view line) {
  absl::ConsumeSuffix(&line, "\\");
  std::vector<std::string> words(1);
  for (size_t i = 0; i < line.size(); ++i) {
    std::string &word = words.back();
    bool startsValue = word.empty() || word.find('=') == word.size() - 1;
    if (size_t end = line.find(line[i], i + 1);
        (line[i] == '"' || line[i] == '\'') && startsValue &&
        end != absl::string_view::npos) {
      absl::StrAppend(&word, line.substr(i + 1, end - i - 1));
      i = end;
    } else if (absl::ascii_isspace(line[i])) {
      absl::string_view rest =
          absl::StripLeadingAsciiWhitespace(line.substr(i));
      if (rest.empty() || rest[0] == '#')
        break;
      bool isName =
          word.starts_with("-") && word.find('=') == std::string::npos;
      if (!isName && !startsWithFlag(rest)) {
        word += line[i];
        continue;
      }
      i = line.size() - rest.size() - 1;
      if (rest[0] != '=')
        words.emplace_back();
    } else {
      word += line[i];
      // Spaces after the equals sign are no part of the value.
      while (word.find('=') == word.size() - 1 && i + 2 < line.size() &&
             line[i + 1] == ' ' &&
             !absl::StartsWith(line.substr(i + 1), " --") && line[i + 2] != '#')
        ++i;
    }
  }
  return words;
}

absl::Status Arguments::addFile(const std::string &path, int depth) {
  constexpr int MaxDepth = 16;
  constexpr int64_t MaxBytes = 1 << 16;
  if (depth > MaxDepth)
    return invalidArgument("flag files name each other past the limit of ",
                           MaxDepth, " deep, at '", path, "'");
  WEFT_ASSIGN_OR_RETURN(std::string bytes, readFile(path, MaxBytes));
  if (bytes.find('\0') != std::string::npos)
    return invalidArgument("the flag file '", path,
                           "' is UTF-16 or binary\n  help: save it as UTF-8");
  flagFiles.push_back(path);
  // Text that is pasted from a page has typographic quotes and spaces.
  absl::StrReplaceAll({{"\u00a0", " "}, {"\u201c", "\""}, {"\u201d", "\""}},
                      &bytes);
  std::vector<std::string> found;
  for (absl::string_view line :
       absl::StrSplit(absl::StripPrefix(bytes, "\xef\xbb\xbf"),
                      absl::ByAnyChar("\r\n"), absl::SkipWhitespace()))
    if (line = absl::StripAsciiWhitespace(line); line[0] != '#')
      std::ranges::move(wordsOf(line), std::back_inserter(found));
  return add(found, path, depth);
}

void Arguments::set(const std::string &name, Setting setting) {
  auto [earlier, isNew] = settings.try_emplace(withDashes(name), setting);
  auto &[flag, old] = *earlier;
  // To override a flag file is usual, and to contradict oneself is not.
  if (old.value != setting.value)
    notices.push_back(
        {.severity = old.file == setting.file ? Diagnostic::Severity::Warning
                                              : Diagnostic::Severity::Remark,
         .message = absl::StrCat(
             "--", flag, "=", setting.value, " replaces --", flag, "=",
             old.value, old.file.empty() ? "" : " of '" + old.file + "'",
             flag == "data" ? "; to read both, put a comma between them"
                            : "")});
  if (!setting.file.empty() && absl::StrContains(setting.value, '$'))
    notices.push_back(
        {.severity = Diagnostic::Severity::Warning,
         .message = absl::StrCat(
             "--", flag, "=", setting.value,
             " is taken as it is, since a flag file expands no variables")});
  words.push_back(absl::StrCat("--", name, "=", setting.value));
  old = std::move(setting);
}

absl::Status Arguments::add(const std::vector<std::string> &given,
                            const std::string &file, int depth) {
  for (auto word = given.begin(); word != given.end(); ++word) {
    if (word->size() < 2 || !word->starts_with("-") || *word == "--") {
      if (!file.empty())
        return invalidArgument("expected a flag in '", file, "', but found '",
                               absl::CEscape(*word), "'");
      if (*word == "--") {
        words.insert(words.end(), word, given.end());
        break;
      }
      words.push_back(*word);
      continue;
    }
    size_t start = word->starts_with("--") ? 2 : 1, equals = word->find('=');
    std::string name =
        absl::StrReplaceAll(word->substr(start, equals - start), {{"-", "_"}});
    std::optional<std::string> value;
    if (equals != std::string::npos)
      value = word->substr(equals + 1);
    const absl::CommandLineFlag *flag = absl::FindCommandLineFlag(name);
    if (const absl::CommandLineFlag *negated =
            flag || value || !name.starts_with("no")
                ? nullptr
                : absl::FindCommandLineFlag(name.substr(2));
        negated && negated->IsOfType<bool>()) {
      set(name.substr(2), {"false", file});
      continue;
    }
    if (std::string ours = flag ? "" : ourNameFor(name);
        !ours.empty() && !settings.contains("undefok"))
      return invalidArgument("there is no flag --", withDashes(name),
                             "\n  help: use --", ours);
    if (flag && !value && flag->IsOfType<bool>())
      value = "true";
    if (flag && !value && word + 1 != given.end()) {
      if (startsWithFlag(*++word))
        return invalidArgument("expected a value for --", withDashes(name),
                               ", but found the flag '", *word, "'");
      value = *word;
    }

    // Abseil answers --helpfull, and names what is wrong with the others.
    if (!flag || !value)
      words.push_back(absl::StrCat("--", name, value ? "=" + *value : ""));
    else if (name != "flagfile")
      set(name, {expandHome(*value), file});
    else
      for (absl::string_view path :
           absl::StrSplit(expandHome(*value), ',', absl::SkipEmpty()))
        WEFT_RETURN_IF_ERROR(addFile(std::string(path), depth + 1));
  }
  return absl::OkStatus();
}

absl::StatusOr<Arguments>
Arguments::read(const std::vector<std::string> &given) {
  Arguments arguments;
  WEFT_RETURN_IF_ERROR(arguments.add(given, "", 0));
  return arguments;
}

} // namespace weft::tools
