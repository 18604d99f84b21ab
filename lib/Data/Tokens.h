// Tokens as they lie in a file or in memory.

#ifndef WEFT_DATA_TOKENS_H
#define WEFT_DATA_TOKENS_H

#include "weft/Support/File.h"

namespace weft::detail {

struct Tokens {
  /// Reads the header, if the kind of file has one.
  static absl::StatusOr<Tokens> open(const std::string &path);
  static Tokens hold(std::string bytes, int width);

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
  /// Those of the `count` from `start` on that exist.
  std::string_view bytesOf(int64_t start, int64_t count) const {
    return start < 0 || start > size()
               ? ""
               : data.substr(start * width, count * width);
  }

  /// For errors.
  std::string name = "the data";
  std::string_view data;
  int width = 1;
  bool isSigned = false, isBigEndian = false, isText = false;
  /// One of these has the data.
  MappedFile file;
  std::shared_ptr<const std::string> held;
};

} // namespace weft::detail

#endif // WEFT_DATA_TOKENS_H
