#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/merge.h"

namespace fulgur::detail {

/// What a program's arguments ask for.
struct CommandLine {
  enum class Action { Run, PrintConfig, Help };

  Action action = Action::Run;
  /// The help for the class that a flag such as `--optimizer.help Adam` asks about.
  std::optional<std::string> class_help{};
  /// Files and flags, in their order.
  std::vector<Layer> layers{};
  /// A config that another process couldn't read again, such as a pipe.
  std::optional<std::string> read_once{};
  /// In the order in which to run them. Empty only if the action isn't to run.
  std::vector<std::string> subcommands{};
};

/// Takes a flag that is no option out of `arguments`, and returns its last value. That is empty if it has none.
std::optional<std::string> take_flag(std::vector<std::string>& arguments, const std::string& flag);

/// Reads the files that `arguments` name, but leaves their keys and values to `resolve`.
CommandLine parse_command_line(const Option& root, std::span<const std::string> subcommands,
                               std::span<const std::string> arguments);

}  // namespace fulgur::detail
