#pragma once

#include <string_view>

namespace fulgur::tool {

/// Whether `word` is fit, validate, test or predict.
bool is_training_command(std::string_view word);

/// Runs those commands on a model from Python and on data in files. Returns the exit code.
int train(int argc, const char* const* argv);

}  // namespace fulgur::tool
