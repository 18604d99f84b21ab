// What the unit tests share.

#ifndef WEFT_TEST_TESTING_H
#define WEFT_TEST_TESTING_H

#include "absl/status/statusor.h"

#include <cstdlib>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <stdexcept>

namespace weft::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

/// Throws if there is no value, which fails the test with the error's text.
template <class T>
T must(absl::StatusOr<T> result) {
  if (!result.ok())
    throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

inline std::string errorOf(const absl::Status &status) {
  return status.ok() ? "no error" : std::string(status.message());
}

template <class T>
std::string errorOf(const absl::StatusOr<T> &result) {
  return errorOf(result.status());
}

/// How many cases a property test tries: `usual`, times WEFT_TEST_ROUNDS.
inline int cases(int usual) {
  const char *rounds = std::getenv("WEFT_TEST_ROUNDS");
  return usual * (rounds ? int(std::strtol(rounds, nullptr, 10)) : 1);
}

} // namespace weft::test

#endif // WEFT_TEST_TESTING_H
