// Draws batches from a text.

#ifndef STARTER_LOADER_H
#define STARTER_LOADER_H

#include "weft/weft.h"

#include <random>

namespace starter {

class Loader {
public:
  static constexpr int64_t Rows = 16, Length = 65;

  static absl::StatusOr<Loader> open(const std::string &path) {
    Loader loader;
    WEFT_ASSIGN_OR_RETURN(loader.text, weft::readFile(path));
    if (std::ssize(loader.text) < Length)
      return weft::invalidArgument(path, " is shorter than ", Length, " bytes");
    return loader;
  }

  /// u8[Rows, Length]: pieces of the text from random places.
  weft::Tensor next() {
    std::vector<uint8_t> bytes;
    for (int64_t row = 0; row < Rows; ++row) {
      const char *start = &text[random() % (text.size() - Length + 1)];
      bytes.insert(bytes.end(), start, start + Length);
    }
    return weft::Tensor::from(bytes, {Rows, Length});
  }

private:
  std::string text;
  std::mt19937_64 random{0};
};

} // namespace starter

#endif // STARTER_LOADER_H
