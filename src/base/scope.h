#pragma once

#include <utility>

namespace fulgur::detail {

/// Gives a variable another value until the end of the scope.
template <class T>
class [[nodiscard]] ScopedValue {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), earlier_(std::exchange(variable, std::move(value))) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = std::move(earlier_); }

 private:
  T& variable_;
  T earlier_;
};

/// Runs `Code` at the end of the scope, however that comes.
template <class Code>
class [[nodiscard]] AtExit {
 public:
  explicit AtExit(Code code) : code_(std::move(code)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { code_(); }

 private:
  Code code_;
};

}  // namespace fulgur::detail
