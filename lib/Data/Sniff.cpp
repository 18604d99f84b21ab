#include "Sniff.h"

#include "weft/Support/Status.h"

#include <cstring>

namespace weft::detail {

using namespace std::string_view_literals;

/// Each starts at a multiple of 8 bytes.
static std::vector<std::string_view> windowsOf(std::string_view bytes) {
  constexpr size_t Count = 16, Length = 1 << 16;
  if (bytes.size() <= Count * Length)
    return {bytes};
  std::vector<std::string_view> windows;
  for (size_t i = 0; i < Count; ++i)
    windows.push_back(bytes.substr(
        (bytes.size() - Length) / (Count - 1) * i / 8 * 8, Length));
  return windows;
}

absl::Status refuseForeignFormats(std::string_view bytes) {
  constexpr const char *Unpack = "unpack it first",
                       *Save = "save its tokens with numpy.save",
                       *Recode = "save it as UTF-8";
  struct Signature {
    std::string_view magic;
    const char *kind, *help;
    size_t offset = 0;
  };
  constexpr std::array Signatures = {
      Signature{"\x1f\x8b\x08", "compressed with gzip", Unpack},
      Signature{"\x28\xb5\x2f\xfd", "compressed with zstd", Unpack},
      Signature{"1AY&SY", "compressed with bzip2", Unpack, 4},
      Signature{"\xfd\x37zXZ", "compressed with xz", Unpack},
      Signature{"\x04\x22\x4d\x18", "compressed with LZ4", Unpack},
      Signature{"7z\xbc\xaf", "a 7-Zip archive", Unpack},
      Signature{"ustar\0"sv, "a tar archive", Unpack, 257},
      Signature{"ustar  \0"sv, "a tar archive", Unpack, 257},
      Signature{"PK\3\4", "a zip archive, such as a .npz or .pt", Save},
      Signature{"PAR1\x15", "a Parquet file", Save},
      Signature{"ARROW1\0"sv, "an Arrow file", Save},
      Signature{"\x89HDF", "an HDF5 file", Save},
      Signature{"SQLite format 3\0"sv, "an SQLite database", Save},
      Signature{"\x80\x04\x95", "a pickle", Save},
      Signature{"\x80\x05\x95", "a pickle", Save},
      Signature{"\x80\x02\x8a\x0a", "a pickle of PyTorch's", Save},
      Signature{"\0\0\0\0{\""sv, "a safetensors file", Save, 4},
      Signature{"MMIDIDX", "Megatron's index", "name the .bin beside it"},
      Signature{"%PDF-", "a PDF", Recode},
      Signature{"version https://git-lfs", "only a Git LFS pointer",
                "fetch the file with git lfs pull"}};
  for (auto [magic, kind, help, offset] : Signatures)
    if (bytes.substr(std::min(offset, bytes.size())).starts_with(magic))
      return invalidArgument("it is ", kind, "\n  help: ", help);
  return absl::OkStatus();
}

/// A tenth of random bytes are control characters, and more of tokens or
/// UTF-16. Text has a stray one at most.
bool isPlainText(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    return false;
  size_t seen = 0, controls = 0;
  for (std::string_view window : windowsOf(bytes)) {
    seen += window.size();
    controls += std::ranges::count_if(window, [](unsigned char byte) {
      return byte < ' ' && byte != '\x1b' && (byte < '\a' || byte > '\r');
    });
  }
  return controls <= seen / 100;
}

/// The largest of the words at even places, and of those at odd ones. Pairs
/// that read as one small negative number are left out.
template <class Word>
static std::array<uint64_t, 2> largestHalves(std::string_view bytes) {
  std::array<uint64_t, 2> largest = {};
  for (std::string_view window : windowsOf(bytes))
    for (std::array<Word, 2> pair; window.size() >= sizeof pair;
         window.remove_prefix(sizeof pair)) {
      std::memcpy(pair.data(), window.data(), sizeof pair);
      if (pair[1] == Word(-1) && pair[0] > Word(-1) / 2)
        continue;
      for (size_t half : {0, 1})
        largest[half] = std::max<uint64_t>(largest[half], pair[half]);
    }
  return largest;
}

/// Narrow tokens are alike at even and odd places, however small they are. The
/// upper half of a wide one is 0, or far smaller than the lower.
absl::StatusOr<int> widthOfIntegers(std::string_view bytes) {
  constexpr uint64_t FarSmaller = 64;
  if (auto [low, high] = largestHalves<uint32_t>(bytes); high == 0 && low > 0)
    return 8;
  auto [low, high] = largestHalves<uint16_t>(bytes);
  if (high * FarSmaller < low)
    return 4;
  if (low * FarSmaller < high)
    return invalidArgument(
        "every second 16-bit word is small, as in floats or big-endian "
        "integers\n  help: save the tokens with numpy.save, as integers");
  return 2;
}

} // namespace weft::detail
