#pragma once

#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fulgur/base/error.h>

#include "support/scratch.h"

namespace fulgur::test {

using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Not;
using ::testing::Pair;

/// The message of the `Error` that `code` throws.
template <class Code>
std::string error_of(const Code& code) {
  try {
    code();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

/// Expects that the statement throws an `Error` whose message has `text`.
#define EXPECT_ERROR(text, ...) EXPECT_THAT(::fulgur::test::error_of([&] { __VA_ARGS__; }), ::testing::HasSubstr(text))

template <class Code>
std::string stderr_of(const Code& code) {
  ::testing::internal::CaptureStderr();
  code();
  return ::testing::internal::GetCapturedStderr();
}

template <class Code>
std::string stdout_of(const Code& code) {
  ::testing::internal::CaptureStdout();
  code();
  return ::testing::internal::GetCapturedStdout();
}

}  // namespace fulgur::test
