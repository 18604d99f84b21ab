#include "Tokens.h"

#include "weft/Support/Status.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace weft::detail {

/// The value of `key` in the Python dict that heads a .npy file, between `open`
/// and `close`.
static std::string fieldOf(std::string_view header, const std::string &key,
                           char open, char close) {
  size_t begin = header.find("'" + key + "'");
  if (begin != std::string::npos)
    begin = header.find(open, begin + key.size() + 2);
  if (begin++ == std::string::npos)
    return "?";
  std::string value(header.substr(begin, header.find(close, begin) - begin));
  std::erase(value, ' ');
  return value;
}

static absl::Status expectCount(const Tokens &tokens, double count) {
  if (count * tokens.width == double(tokens.data.size()))
    return absl::OkStatus();
  return invalidArgument("its header gives ", count, " tokens of ",
                         tokens.width, " bytes, but ", tokens.data.size(),
                         " bytes follow it");
}

static absl::Status readNumpyHeader(Tokens &tokens) {
  constexpr std::string_view Magic = "\x93NUMPY";
  constexpr int64_t MaxHeaderBytes = 1 << 16;
  std::string_view all = tokens.data;
  if (all.size() < 12 || !all.starts_with(Magic) || all[6] < 1 || all[6] > 3)
    return invalidArgument("it is not a .npy file of version 1 to 3");
  Tokens length{.data = all.substr(8), .width = all[6] == 1 ? 2 : 4};
  int64_t start = 8 + length.width;
  if (length[0] > std::min(MaxHeaderBytes, std::ssize(all) - start))
    return invalidArgument("its header is cut short, or longer than 64 KiB");
  std::string_view header = all.substr(start, length[0]);

  std::string type = fieldOf(header, "descr", '\'', '\'');
  auto isOneOf = [&](int i, std::string_view choices) {
    return choices.find(type[i]) != std::string::npos;
  };
  if (type.size() != 3 || !isOneOf(0, "<>|=") || !isOneOf(1, "iu") ||
      !isOneOf(2, "1248"))
    return invalidArgument("expected an array of integers\n  help: save it "
                           "with astype(numpy.int32)");
  tokens.isBigEndian = type[0] == '>';
  tokens.isSigned = type[1] == 'i';
  tokens.width = type[2] - '0';
  tokens.data = all.substr(start + header.size());

  double count = 1;
  int rank = 0;
  for (absl::string_view text : absl::StrSplit(
           fieldOf(header, "shape", '(', ')'), ',', absl::SkipEmpty())) {
    uint64_t size = 0;
    if (!absl::SimpleAtoi(text, &size))
      return invalidArgument("its header has no shape");
    count *= double(size);
    rank += size > 1;
  }
  if (rank > 1 &&
      !fieldOf(header, "fortran_order", ':', ',').starts_with("False"))
    return invalidArgument("expected row-major order\n  help: save it with "
                           "numpy.ascontiguousarray");
  return expectCount(tokens, count);
}

/// llm.c's files start with 256 i32s: a magic number, a version and the count.
static absl::Status readBinaryHeader(Tokens &tokens) {
  constexpr int64_t Gpt2Magic = 20240520, LlamaMagic = 20240801;
  constexpr size_t HeaderBytes = 1024;
  Tokens header{.data = tokens.data, .width = 4};
  int64_t magic = header.size() > 0 ? header[0] : 0;
  tokens.width = magic == LlamaMagic ? 4 : 2;
  if (magic != Gpt2Magic && magic != LlamaMagic)
    return tokens.data.size() % 2 == 0
               ? absl::OkStatus()
               : invalidArgument("it has ", tokens.data.size(),
                                 " bytes, so it cannot hold 16-bit tokens");
  if (tokens.data.size() < HeaderBytes ||
      header[1] != (magic == Gpt2Magic ? 1 : 7))
    return invalidArgument(
        "its llm.c header is cut short, or of an unknown version");
  tokens.data.remove_prefix(HeaderBytes);
  return expectCount(tokens, double(header[2]));
}

absl::StatusOr<Tokens> Tokens::open(const std::string &path) {
  Tokens tokens{.name = "'" + path + "'"};
  WEFT_ASSIGN_OR_RETURN(tokens.file, MappedFile::open(path));
  tokens.data = tokens.file.bytes();
  tokens.isText = !path.ends_with(".npy") && !path.ends_with(".bin");
  if (tokens.isText && tokens.data.starts_with("PK\3\4"))
    return invalidArgument(tokens.name,
                           " is a zip archive, such as a .npz\n  help: save "
                           "the one array with numpy.save");
  if (tokens.isText)
    return tokens;
  if (absl::Status status = path.ends_with(".npy") ? readNumpyHeader(tokens)
                                                   : readBinaryHeader(tokens);
      !status.ok())
    return invalidArgument("cannot read tokens from ", tokens.name, ": ",
                           status.message());
  return tokens;
}

Tokens Tokens::hold(std::string bytes, int width) {
  auto held = std::make_shared<const std::string>(std::move(bytes));
  return {.data = *held, .width = width, .isText = width == 1, .held = held};
}

} // namespace weft::detail
