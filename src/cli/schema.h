#pragma once

#include <vector>

#include <fulgur/cli/cli.h>

namespace fulgur::detail {

/// The classes that every program's configs can name. Their options are explained in notes.cpp.
std::vector<CliClass> built_in_classes();

/// All that a program's configs can say, and how to make the Trainer's side of it. The methods take a resolved config.
class Schema {
 public:
  Schema(const Program& program, const std::vector<CliClass>& own_classes);

  const Option& root() const { return root_; }

  static TrainerOptions trainer_options(const Value& config);
  void add_callbacks_and_loggers(const Value& config, Trainer& trainer) const;

  /// Empty if the config names no optimizer.
  Optimize optimize(const Value& config) const;

 private:
  /// Each with its described options.
  std::vector<std::pair<CliClass, Option>> classes_;
  Option root_ = struct_option();
};

}  // namespace fulgur::detail
