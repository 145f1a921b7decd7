#include "callbacks/checkpoint_name.h"

#include <cmath>
#include <limits>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

std::string formatted(double value, bool is_count, std::string_view format) {
  if (std::isnan(value)) return "nan";
  const bool as_integer =
      format.ends_with('d') || (is_count && format.find_first_of(".eEfFgG") == std::string_view::npos);
  if (as_integer && std::abs(value) < 0x1p63)
    return text(fmt::runtime(text("{{:{}}}", format)), static_cast<std::int64_t>(value));
  return format.empty() || as_integer ? decimal(value) : text(fmt::runtime(text("{{:{}}}", format)), value);
}

}  // namespace

std::string checkpoint_name(std::string_view pattern, bool insert_names,
                            const std::function<std::optional<double>(std::string_view)>& value_of) {
  constexpr std::string_view advice = R"(Write it like "{epoch:02d}-{val_loss:.2f}".)";
  std::string name;
  std::string_view rest = pattern;
  for (std::size_t open = 0; (open = rest.find_first_of("{}")) != std::string_view::npos;) {
    const std::size_t close = rest.find_first_of("{}", open + 1);
    require(rest[open] == '{' && close != std::string_view::npos && rest[close] == '}',
            "ModelCheckpoint: the braces of the filename {:?} don't pair up. {}", pattern, advice);
    const std::string_view field = rest.substr(open + 1, close - open - 1);
    const std::string_view key = field.substr(0, field.find(':'));
    const std::string_view format = field.substr(std::min(key.size() + 1, field.size()));
    const std::optional<double> value = value_of(key);
    name += text("{}{}", rest.substr(0, open), insert_names ? text("{}=", key) : "");
    try {
      name +=
          formatted(value.value_or(std::numeric_limits<double>::quiet_NaN()), key == "epoch" || key == "step", format);
    } catch (const fmt::format_error&) {
      fail("ModelCheckpoint: {:?} in the filename {:?} is no format for a number. {}", format, pattern, advice);
    }
    rest.remove_prefix(close + 1);
  }
  return name.append(rest);
}

}  // namespace fulgur::detail
