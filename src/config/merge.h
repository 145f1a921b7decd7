#pragma once

// Lays files and flags over one another, and checks each against the options.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fulgur/config/option.h>

#include "config/yaml_reader.h"

namespace fulgur::detail {

/// One file or flag.
struct Layer {
  YamlDocument document{};
  /// The file's name, or the flag with its dashes.
  std::string origin{};
  /// What it sets, such as `trainer.max_epochs`; empty for everything. A final `+` appends to a list.
  std::string route{};
  /// A flag's text, which stands in for `document`. What it means depends on the option's type.
  std::optional<std::string> typed{};

  /// For messages: `run.yaml:3: trainer.max_epochs`, or `--trainer.max_epochs`.
  std::string place_of(const std::string& path) const;
};

/// The initial value of `root` with `layers` on top. A class comes out as `class_path` and all of its `init_args`.
/// References are replaced, as `interpolated` does.
/// At the top of a file, a key that is one of `sections` holds what counts only if it is the `chosen` one.
Value resolve(const Option& root, std::span<const Layer> layers, std::span<const std::string> sections = {},
              std::string_view chosen = {});

/// The one of the `classes` that `class_path` names. Throws, naming `where`, if there is none.
const Option& find_class(const Option& classes, const std::string& class_path, const std::string& where);

/// Null if there is none. Of several with that name, it is the last.
const Option* find_part(const Option& whole, std::string_view name);
std::vector<std::string> names_of(const Option& whole);

/// The entry under `key`, which is added if need be. Anything but a dict becomes one.
Value& entry(Value& dict, std::string_view key);

}  // namespace fulgur::detail
