#pragma once

#include <atomic>
#include <string_view>

#include <fulgur/base/error.h>
#include <fulgur/base/messages.h>

#include "base/text.h"

namespace fulgur::detail {

/// Throws an `Error`. Say who complains, about what, and what to do instead.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(format_erased(pattern.get(), fmt::make_format_args(args...)));
}

template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> pattern, const Args&... args) {
  if (!condition) [[unlikely]] {
    fail(pattern, args...);
  }
}

/// Throws unless the option `name` of `owner` is at least `minimum`. NaN is refused too.
template <class Number>
void require_at_least(std::string_view owner, std::string_view name, Number value, int minimum) {
  require(value >= minimum, "{}: {} is {}. Set it to {} or more.", owner, name, value, minimum);
}

/// Writes a line to standard error, in place of a progress bar if one is showing.
void print_message(std::string_view prefix, std::string_view message);

/// Returns false if the program has none.
bool tell_handler(MessageLevel level, std::string_view message);
/// To the program's handler, or else to standard error.
void report(MessageLevel level, std::string_view message);

/// Whether `warn` and `inform` print. Of a job's processes, only rank 0 does.
extern std::atomic<bool> prints_messages;

template <class... Args>
void warn(fmt::format_string<const Args&...> pattern, const Args&... args) {
  if (prints_messages) report(MessageLevel::Warning, text(pattern, args...));
}

template <class... Args>
void inform(fmt::format_string<const Args&...> pattern, const Args&... args) {
  if (prints_messages) report(MessageLevel::Info, text(pattern, args...));
}

/// Runs `code` after a failure, and only warns if that fails too: it must neither hide the first failure nor keep the
/// other steps from their turn.
template <class Code>
void clean_up(std::string_view what, const Code& code) {
  try {
    code();
  } catch (const std::exception& error) {
    warn("{} failed too: {}", what, error.what());
  } catch (...) {
    warn("{} failed too.", what);
  }
}

}  // namespace fulgur::detail
