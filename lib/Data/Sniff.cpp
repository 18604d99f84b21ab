#include "Sniff.h"

#include "weft/Support/Status.h"

#include <cmath>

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
      Signature{"\xff\xff\xff\xff", "an Arrow stream", Save},
      Signature{"\x89HDF", "an HDF5 file", Save},
      Signature{"SQLite format 3\0"sv, "an SQLite database", Save},
      Signature{"\x80\x04\x95", "a pickle", Save},
      Signature{"\x80\x05\x95", "a pickle", Save},
      Signature{"\x80\x02\x8a\x0a", "a pickle of PyTorch's", Save},
      Signature{"\0\0\0\0{\""sv, "a safetensors file", Save, 4},
      Signature{"MMIDIDX", "Megatron's index", "name the .bin beside it"},
      Signature{"%PDF-", "a PDF", Recode},
      Signature{"\xff\xfe", "UTF-16", Recode},
      Signature{"\xfe\xff", "UTF-16", Recode},
      Signature{"version https://git-lfs", "only a Git LFS pointer",
                "fetch the file with git lfs pull"}};
  for (auto [magic, kind, help, offset] : Signatures)
    if (bytes.substr(std::min(offset, bytes.size())).starts_with(magic))
      return invalidArgument("it is ", kind, "\n  help: ", help);
  // The older protocols have no frame: an object follows, and then a stop.
  if ((bytes.starts_with("\x80\x02") || bytes.starts_with("\x80\x03")) &&
      bytes.find_first_of("]}(cX") == 2 && bytes.ends_with('.'))
    return invalidArgument("it is a pickle\n  help: ", Save);
  return absl::OkStatus();
}

/// A tenth of random bytes are control characters, and more of tokens or
/// UTF-16. Some of those are always zeros. A container of texts starts with a
/// length, whose upper bytes are zeros too.
bool isPlainText(std::string_view bytes) {
  constexpr size_t Head = 32;
  if (bytes.substr(0, Head).find('\0') != std::string_view::npos)
    return false;
  size_t seen = 0, controls = 0, zeros = 0;
  for (std::string_view window : windowsOf(bytes)) {
    seen += window.size();
    zeros += std::ranges::count(window, '\0');
    controls += std::ranges::count_if(window, [](unsigned char byte) {
      return byte < ' ' && byte != '\x1b' && (byte < '\a' || byte > '\r');
    });
  }
  return controls <= seen / (zeros > 0 ? 100 : 16);
}

/// Whether it holds whole numbers as floats. Integers would read as subnormal.
template <class Float>
static bool holdsWholeFloats(std::string_view bytes) {
  constexpr size_t Fewest = 64;
  size_t positive = 0;
  for (std::string_view window : windowsOf(bytes))
    for (; window.size() >= sizeof(Float);
         window.remove_prefix(sizeof(Float))) {
      Float value = 0;
      window.copy(reinterpret_cast<char *>(&value), sizeof value);
      if (value != 0 &&
          !(value >= 1 && value < 1 << 24 && value == std::floor(value)))
        return false;
      positive += value > 0;
    }
  return positive >= Fewest;
}

/// The lower and upper bytes of 16-bit tokens are distributed differently,
/// unless the tokens take all 2^16 values evenly.
static absl::Status refuseSingleBytes(std::string_view bytes) {
  constexpr int64_t Fewest = 2048, FewestValues = 4, NearlyAllValues = 240;
  std::array<int64_t, 256> counts = {}, surplus = {};
  int64_t seen = 0, distance = 0;
  for (std::string_view window : windowsOf(bytes))
    for (unsigned char byte : window) {
      ++counts[byte];
      surplus[byte] += seen++ % 2 == 0 ? 1 : -1;
    }
  for (int64_t each : surplus)
    distance += std::abs(each);
  int64_t values = 256 - std::ranges::count(counts, 0);
  if (seen < Fewest || 4 * distance > seen || values < FewestValues)
    return absl::OkStatus();
  if (values < NearlyAllValues)
    return invalidArgument("it seems to hold 8-bit tokens\n  help: save them "
                           "with numpy.save, which records their width");
  // This header is too short to go by alone.
  if (counts[255] > 0 && bytes[0] == '\x78' &&
      (0x7800 + uint8_t(bytes[1])) % 31 == 0 && 8 * distance < seen)
    return invalidArgument(
        "it is compressed with zlib\n  help: unpack it first");
  return absl::OkStatus();
}

/// The largest of the words at even places, and of those at odd ones. Pairs
/// that read as one small negative number are left out.
template <class Word>
static std::array<uint64_t, 2> largestHalves(std::string_view bytes) {
  std::array<uint64_t, 2> largest = {};
  for (std::string_view window : windowsOf(bytes))
    for (std::array<Word, 2> pair; window.size() >= sizeof pair;
         window.remove_prefix(sizeof pair)) {
      window.copy(reinterpret_cast<char *>(pair.data()), sizeof pair);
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
  if (holdsWholeFloats<float>(bytes) || holdsWholeFloats<double>(bytes))
    return invalidArgument("it holds floats\n  help: save the tokens with "
                           "numpy.save, as integers");
  if (auto [low, high] = largestHalves<uint32_t>(bytes); high == 0 && low > 0)
    return 8;
  auto [low, high] = largestHalves<uint16_t>(bytes);
  if (high * FarSmaller < low)
    return 4;
  if (low * FarSmaller < high)
    return invalidArgument(
        "every second 16-bit word is small, as in floats or big-endian "
        "integers\n  help: save the tokens with numpy.save, as integers");
  WEFT_RETURN_IF_ERROR(refuseSingleBytes(bytes));
  return 2;
}

} // namespace weft::detail
