#include "base/messages.h"

#include <iostream>
#include <mutex>
#include <unistd.h>

#include "base/terminal.h"

namespace fulgur {
namespace {

struct Listener {
  std::recursive_mutex mutex;
  MessageHandler handler;
};

/// Never destroyed, since there may be messages until the process's very end.
Listener& listener() {
  static auto* const only = new Listener;
  return *only;
}

}  // namespace

void set_message_handler(MessageHandler handler) {
  const std::scoped_lock lock(listener().mutex);
  listener().handler = std::move(handler);
}

namespace detail {

std::atomic<bool> prints_messages = true;

void print_message(std::string_view prefix, std::string_view message) {
  std::cerr << text("{}{}{}\n", terminal_width(STDERR_FILENO) ? clear_line : "", prefix, message);
}

bool tell_handler(MessageLevel level, std::string_view message) try {
  const std::scoped_lock lock(listener().mutex);
  const MessageHandler handler = listener().handler;
  if (handler) handler(level, message);
  return handler != nullptr;
} catch (...) {
  return true;
}

void report(MessageLevel level, std::string_view message) {
  if (!tell_handler(level, message))
    print_message(level == MessageLevel::Warning ? "fulgur: warning: " : "fulgur: ", message);
}

}  // namespace detail
}  // namespace fulgur
