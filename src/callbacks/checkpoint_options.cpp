#include "callbacks/checkpoint_options.h"

#include <algorithm>
#include <array>

#include "base/messages.h"
#include "callbacks/checkpoint_name.h"
#include "storage/storage.h"

namespace fulgur::detail {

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
