#pragma once

// What passes from one run to the next: the config that it saves, and what its checkpoints tell about it.

#include <filesystem>
#include <string>
#include <utility>

#include <fulgur/config/option.h>
#include <fulgur/core/callback.h>

#include "config/merge.h"

namespace fulgur::detail {

/// A config with the seed of a checkpoint, and those of its hyperparameters that are options of `model`.
Layer layer_of_checkpoint(const std::filesystem::path& path, const Option& model);

/// Writes the config into the run's folder, which a resumed run doesn't know before it has started. It never replaces a
/// file: if `config.yaml` has other content, the name is `config.<subcommand>_N.yaml`.
class ConfigSaver final : public Callback {
 public:
  ConfigSaver(Value config, std::string subcommand) : config_(std::move(config)), subcommand_(std::move(subcommand)) {}

  void setup(Context& context, const Event& event) override;
  void on_fit_start(Context& context, const Event&) override { save(context); }

 private:
  void save(Context& context);

  Value config_;
  std::string subcommand_;
};

}  // namespace fulgur::detail
