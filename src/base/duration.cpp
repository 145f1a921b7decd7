#include <fulgur/base/duration.h>

#include <array>

#include "base/messages.h"

namespace fulgur {

double Duration::parse(std::string_view text) {
  constexpr std::array units{86'400.0, 3'600.0, 60.0, 1.0};
  const auto fields = detail::split(detail::trim(text), ':');
  bool valid = fields.size() == units.size();
  double seconds = 0;
  for (std::size_t i = 0; valid && i < units.size(); ++i) {
    const auto count = detail::parse_number<unsigned>(fields[i]);
    valid = count.has_value();
    seconds += count.value_or(0) * units[i];
  }
  detail::require(valid, R"({:?} is not a duration. Write DD:HH:MM:SS, as in "00:12:00:00" for twelve hours.)", text);
  return seconds;
}

}  // namespace fulgur
