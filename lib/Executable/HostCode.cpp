#include "weft/Executable/HostCode.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#if defined(__x86_64__)
// The compiler's runtime converts f16 for CPUs that cannot.
void extendHalf() asm("__extendhfsf2");
void truncateToHalf() asm("__truncsfhf2");
#endif

namespace weft {

#if defined(__x86_64__)

static constexpr std::array Levels = {"x86-64", "x86-64-v2", "x86-64-v3",
                                      "x86-64-v4"};

/// The position in Levels of the best that the CPU and the system support.
static int detectLevel() {
  struct Leaf {
    unsigned a = 0, b = 0, c = 0, d = 0;
    explicit Leaf(unsigned number) {
      __get_cpuid_count(number, 0, &a, &b, &c, &d);
    }
  };
  auto has = [](unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
  };
  Leaf basic(1), structured(7), extended(0x80000001);

  if (!has(basic.c, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 |
                        bit_POPCNT | bit_CMPXCHG16B) ||
      !has(extended.c, bit_LAHF_LM))
    return 0;
  if (!has(basic.c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) ||
      !has(structured.b, bit_AVX2 | bit_BMI | bit_BMI2) ||
      !has(extended.c, bit_ABM))
    return 1;

  // Registers that the system does not save cannot be used.
  constexpr unsigned YmmState = 0x06, ZmmState = 0xe6;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if (!has(saved, YmmState))
    return 1;
  if (!has(saved, ZmmState) ||
      !has(structured.b, bit_AVX512F | bit_AVX512BW | bit_AVX512CD |
                             bit_AVX512DQ | bit_AVX512VL))
    return 2;
  return 3;
}

#elif defined(__aarch64__)

static constexpr std::array Levels = {"aarch64"};
static int detectLevel() { return 0; }

#else
#error "Weft runs on x86-64 and AArch64"
#endif

static absl::Span<const char *const> supportedLevels() {
  static const int Level = detectLevel();
  return absl::MakeConstSpan(Levels).first(Level + 1);
}

std::string hostInstructionSet() { return supportedLevels().back(); }

bool hostSupports(const std::string &instructionSet) {
  return std::ranges::count(supportedLevels(), instructionSet) != 0;
}

/// Naming `Signature` picks one of the overloads that <cmath> adds.
template <class Signature>
static HostImport imported(const char *name, Signature *function) {
  return {name, reinterpret_cast<void *>(function)};
}

#define WEFT_IMPORT_UNARY(name)                                                \
  imported<double(double)>(#name, ::name), imported(#name "f", ::name##f)
#define WEFT_IMPORT_BINARY(name)                                               \
  imported<double(double, double)>(#name, ::name),                             \
      imported(#name "f", ::name##f)

absl::Span<const HostImport> hostImports() {
  static const std::array Imports = {
      imported("memcpy", ::memcpy),
      imported("memmove", ::memmove),
      imported("memset", ::memset),
      WEFT_IMPORT_UNARY(ceil),
      WEFT_IMPORT_UNARY(cos),
      WEFT_IMPORT_UNARY(erf),
      WEFT_IMPORT_UNARY(exp),
      WEFT_IMPORT_UNARY(exp2),
      WEFT_IMPORT_UNARY(expm1),
      WEFT_IMPORT_UNARY(floor),
      WEFT_IMPORT_UNARY(log),
      WEFT_IMPORT_UNARY(log1p),
      WEFT_IMPORT_UNARY(nearbyint),
      WEFT_IMPORT_UNARY(rint),
      WEFT_IMPORT_UNARY(round),
      WEFT_IMPORT_UNARY(roundeven),
      WEFT_IMPORT_UNARY(sin),
      WEFT_IMPORT_UNARY(sqrt),
      WEFT_IMPORT_UNARY(tanh),
      WEFT_IMPORT_UNARY(trunc),
      WEFT_IMPORT_BINARY(fmax),
      WEFT_IMPORT_BINARY(fmin),
      WEFT_IMPORT_BINARY(fmod),
      WEFT_IMPORT_BINARY(pow),
      imported<double(double, double, double)>("fma", ::fma),
      imported("fmaf", ::fmaf),
      imported<double(double, int)>("ldexp", ::ldexp),
      imported("ldexpf", ::ldexpf),
#if defined(__x86_64__)
      imported("__extendhfsf2", extendHalf),
      imported("__truncsfhf2", truncateToHalf),
#endif
      imported("sincos", ::sincos),
      imported("sincosf", ::sincosf)};
  return Imports;
}

} // namespace weft
