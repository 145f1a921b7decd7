#pragma once

#include <utility>

namespace fulgur::detail {

/// A base for what stays where it was made: it is neither copied nor moved.
struct NonCopyable {
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
};

/// Gives a variable another value until the end of the scope.
template <class T>
class [[nodiscard]] ScopedValue : NonCopyable {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), earlier_(std::exchange(variable, std::move(value))) {}
  ~ScopedValue() { variable_ = std::move(earlier_); }

 private:
  T& variable_;
  T earlier_;
};

/// Runs `Code` at the end of the scope, however that comes.
template <class Code>
class [[nodiscard]] AtExit : NonCopyable {
 public:
  explicit AtExit(Code code) : code_(std::move(code)) {}
  ~AtExit() { code_(); }

 private:
  Code code_;
};

}  // namespace fulgur::detail
