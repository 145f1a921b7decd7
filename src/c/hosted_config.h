#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/schema.h"
#include "config/interpolation.h"

namespace fulgur::detail {

/// That of `fulgur fit`, without its data.
const Schema& hosted_schema();

struct HostedConfig {
  std::filesystem::path file;
  Value values;
  VariableUses variables;
};

/// The file over a guest's defaults, which handle no signals and draw nothing. A `ckpt_path` replaces the file's.
HostedConfig read_hosted_config(const std::filesystem::path& path, const std::string& ckpt_path);

/// Without a communicator, these are for a single process whatever has launched it. Throws if the config wants more.
TrainerOptions hosted_trainer_options(const Value& config, std::optional<MpiCommunicator> communicator);

StartOptions start_options(const Value& config);

}  // namespace fulgur::detail
