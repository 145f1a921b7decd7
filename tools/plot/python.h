#pragma once

#include <filesystem>

#include <fulgur/base/value.h>

namespace fulgur::tool {

/// Reads a YAML file that may have Python's objects in it, as `yaml.dump` writes them. They become plain values that
/// describe them. Nothing is imported or run.
Value read_python_yaml(const std::filesystem::path& file);

}  // namespace fulgur::tool
