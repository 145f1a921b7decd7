#include "base/messages.h"

#include <iostream>
#include <unistd.h>

#include "base/terminal.h"

namespace fulgur::detail {

std::atomic<bool> prints_messages = true;

void print_message(std::string_view prefix, std::string_view message) {
  std::cerr << text("{}{}{}\n", terminal_width(STDERR_FILENO) ? clear_line : "", prefix, message);
}

}  // namespace fulgur::detail
