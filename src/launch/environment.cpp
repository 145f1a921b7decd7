#include "launch/environment.h"

#include <cstdlib>

#include "base/messages.h"

namespace fulgur::detail {

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::int64_t> number_variable(const char* name) {
  const std::optional<std::string> value = variable(name);
  if (!value) return std::nullopt;
  const auto number = parse_number<std::int64_t>(trim(*value));
  require(number >= 0, "The environment variable {} is {:?}. Set it to a whole number, or unset it.", name, *value);
  return number;
}

}  // namespace fulgur::detail
