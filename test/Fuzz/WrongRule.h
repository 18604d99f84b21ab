// A fault that tests can plant in the partitioner.

#ifndef WEFT_TEST_FUZZ_WRONGRULE_H
#define WEFT_TEST_FUZZ_WRONGRULE_H

namespace weft::test {

/// While one lives, the rule of weft.reduce says that the devices' parts are
/// summed, even for a maximum.
struct WrongRule {
  WrongRule() { isPlanted = true; }
  ~WrongRule() { isPlanted = false; }

  static inline bool isPlanted = false;
};

} // namespace weft::test

#endif // WEFT_TEST_FUZZ_WRONGRULE_H
