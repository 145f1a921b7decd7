#pragma once

#include <chrono>
#include <concepts>
#include <string_view>

namespace fulgur {

/// A length of time: any `std::chrono` duration, or text in Lightning's form `"DD:HH:MM:SS"`.
class Duration {
 public:
  template <class Rep, class Period>
  constexpr Duration(std::chrono::duration<Rep, Period> duration)
      : seconds_(std::chrono::duration<double>(duration).count()) {}

  /// Throws if the text has another form.
  template <std::convertible_to<std::string_view> Text>
  Duration(const Text& text) : seconds_(parse(text)) {}

  constexpr double seconds() const { return seconds_; }

  bool operator==(const Duration&) const = default;

 private:
  static double parse(std::string_view text);

  double seconds_;
};

}  // namespace fulgur
