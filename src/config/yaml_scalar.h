#pragma once

#include <string>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// What `word` means in YAML when it has no quotes: null, a bool, a number, or else itself.
Value plain_yaml_scalar(const std::string& word);

}  // namespace fulgur::detail
