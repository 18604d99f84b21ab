// Files for tests, and damage to them.

#ifndef WEFT_TEST_SCRATCH_H
#define WEFT_TEST_SCRATCH_H

#include "Testing.h"
#include "weft/Support/File.h"

#include <filesystem>
#include <fstream>
#include <random>

namespace weft::test {

/// A new folder, which is removed with this.
struct Scratch {
  Scratch() { EXPECT_TRUE(mkdtemp(path.data())); }
  Scratch(const Scratch &) = delete;
  Scratch &operator=(const Scratch &) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string operator/(const std::string &name) const {
    return path + "/" + name;
  }

  std::string path = ::testing::TempDir() + "weft-XXXXXX";
};

/// Without waiting for the disk, as writeFile does.
inline void put(const std::string &path, const std::string &bytes) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

/// `bytes` cut short, lengthened or changed, mostly within the first `focus`.
inline std::string mutate(const std::string &bytes, std::mt19937 &random,
                          size_t focus = SIZE_MAX) {
  std::string changed = bytes;
  while (changed == bytes) {
    size_t at = random() %
                (std::min(bytes.size(), random() % 8 ? focus : SIZE_MAX) + 1);
    switch (random() % 8) {
    case 0:
      changed.resize(at);
      break;
    case 1:
      changed.insert(at, 1 + random() % 20,
                     random() % 2 ? '9' : char(random()));
      break;
    case 2:
      changed.erase(at, 1 + random() % 4);
      break;
    case 3:
      changed.replace(at, 8, std::string(7, '\xff') + char(random()));
      break;
    case 4:
      changed.replace(at, 1, 1, char('0' + random() % 10));
      break;
    default:
      changed.replace(at, 1, 1, char(changed[at] ^ 1 << random() % 8));
    }
  }
  return changed;
}

} // namespace weft::test

#endif // WEFT_TEST_SCRATCH_H
