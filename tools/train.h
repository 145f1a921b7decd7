#pragma once

#include <string_view>

#include <fulgur/cli/cli.h>

namespace fulgur::tool {

inline constexpr std::string_view first_example = R"(Train a network on a table, predict on another, and ship it:

  fulgur fit --model.mlp '[32, 32]' --data.train loans.csv --data.target outcome --data.id loan --data.val 0.2
  fulgur predict --ckpt_path fulgur_logs/version_0 --data.predict new.csv --output predictions.csv
  fulgur export fulgur_logs/version_0 model.pt2
)";

/// Whether `word` is fit, validate, test or predict.
bool is_training_command(std::string_view word);

/// The model and the data of those commands, without a way to invoke them; and the rest of their command line.
detail::Program training_program();
CliOptions training_options();

/// Runs those commands on a model and on data in files. Returns the exit code.
int train(int argc, const char* const* argv);

}  // namespace fulgur::tool
