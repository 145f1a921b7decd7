#pragma once

#include <string>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// A YAML document in which both YAML 1.1 (PyYAML) and 1.2 find the types of `value`.
std::string to_yaml(const Value& value);

}  // namespace fulgur::detail
