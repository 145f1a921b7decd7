#include "callbacks/checkpoint_options.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/messages.h"
#include "storage/storage.h"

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

ModelCheckpointOptions resolved(ModelCheckpointOptions options) {
  constexpr std::string_view model_checkpoint = "ModelCheckpoint";
  if (!options.every_n_epochs && !options.every_n_train_steps && !options.train_time_interval)
    options.every_n_epochs = 1;
  options.every_n_epochs = options.every_n_epochs.value_or(0);
  options.every_n_train_steps = options.every_n_train_steps.value_or(0);
  if (options.filename.empty()) options.filename = ModelCheckpointOptions().filename;
  if (!options.dirpath.empty()) options.dirpath = resolve(options.dirpath / "").parent_path();

  require_at_least(model_checkpoint, "every_n_epochs", *options.every_n_epochs, 0);
  require_at_least(model_checkpoint, "every_n_train_steps", *options.every_n_train_steps, 0);
  require_at_least(model_checkpoint, "save_top_k", options.save_top_k, -1);
  const std::array triggers{options.every_n_epochs > 0, options.every_n_train_steps > 0,
                            options.train_time_interval.has_value()};
  require(std::ranges::count(triggers, true) <= 1,
          "{}: more than one of every_n_epochs, every_n_train_steps and train_time_interval is set. Add a "
          "callback for each.",
          model_checkpoint);
  require(
      options.save_top_k <= 1 || !options.monitor.empty(),
      "{}: save_top_k is {}, but there is nothing to rank by. Set monitor; \"step\" with Mode::Max keeps the newest.",
      model_checkpoint, options.save_top_k);
  constexpr std::size_t longest_name = 230;  // Of 255 bytes, the rest is for a counter and the endings.
  const std::string example =
      checkpoint_name(options.filename, options.auto_insert_metric_name, [](std::string_view) { return 0.5; });
  for (const std::string_view part : split(example, '/')) {
    require(part.size() <= longest_name, "{}: the filename comes to {} bytes, and the limit is {}. Shorten it.",
            model_checkpoint, part.size(), longest_name);
  }
  return options;
}

}  // namespace fulgur::detail
