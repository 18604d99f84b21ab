// Tokens as they lie in one file, or in memory.

#ifndef WEFT_DATA_TOKENFILE_H
#define WEFT_DATA_TOKENFILE_H

#include "weft/Support/File.h"

namespace weft::detail {

struct TokenFile {
  enum class Format : uint8_t { Text, Numpy, LlmC, Bare, Synthetic };

  /// Tells the format from the content, and reads any header.
  static absl::StatusOr<TokenFile> open(const std::string &path);

  int64_t size() const { return std::ssize(data) / width; }
  int64_t operator[](int64_t position) const {
    uint64_t bits = 0;
    for (int i = 0; i < width; ++i)
      bits =
          bits << 8 |
          uint8_t(data[position * width + (isBigEndian ? i : width - 1 - i)]);
    int unused = 64 - 8 * width;
    return isSigned ? int64_t(bits << unused) >> unused
                    : int64_t(std::min<uint64_t>(bits, INT64_MAX));
  }
  std::string_view bytesOf(int64_t begin, int64_t end) const {
    return data.substr(begin * width, (end - begin) * width);
  }
  bool isText() const { return format == Format::Text; }
  /// As in "llm.c's format, 16-bit".
  std::string describeFormat() const;

  /// Empty for tokens in memory.
  std::string path;
  std::string_view data;
  int width = 1;
  Format format = Format::Text;
  bool isSigned = false, isBigEndian = false;
  /// One of these has the data.
  MappedFile file;
  std::shared_ptr<const std::string> held;
};

} // namespace weft::detail

#endif // WEFT_DATA_TOKENFILE_H
