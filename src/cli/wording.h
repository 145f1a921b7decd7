// The library words its messages for C++: "Trainer: max_epochs is -2". A command line says "--trainer.max_epochs is
// -2".
#pragma once

#include <string>

#include <fulgur/config/option.h>

namespace fulgur::detail {

/// `message` with a flag for each option of `root` that it names, and without the name of a class that the user has
/// not chosen. What stands in quotes or brackets is the user's and stays, as do the keys in a message about a line of a
/// file. See `Program::is_ready_made`: there, remedies that take C++ give way to those that don't.
std::string for_command_line(std::string message, const Option& root, bool is_ready_made);

}  // namespace fulgur::detail
