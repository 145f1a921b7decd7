#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fulgur/state/state.h>

#include "models/pt2_schema.h"

namespace fulgur::detail {

/// How a program's inputs or outputs are nested in Python's tuples, dicts and classes. PyTorch calls it a pytree.
struct Pt2Tree {
  static constexpr const char* tuple = "builtins.tuple";
  static constexpr const char* dict = "builtins.dict";

  /// `spec` is "in_spec" or "out_spec".
  static Pt2Tree of_program(const Pt2Json& graph_module, std::string_view spec);
  std::string spec() const;

  /// As in "logits", "0" and "states.1".
  std::vector<std::string> leaf_names() const;
  /// Removes a leaf by its place among all, and whatever has nothing else in it. Returns Python's subscripts for it as
  /// far as they are keys, such as `['batch']['labels']`.
  std::string erase(std::size_t leaf);
  /// Puts a dict or a tuple in the place of each class, which Python could read only with the class's package.
  void make_plain();
  /// The tree with these leaves, unless it has a class.
  std::optional<State> filled_with(std::span<const State> leaves) const;

  /// Python's. A leaf has none.
  std::string type{};
  /// What Python needs to make one of that type.
  std::string context = "null";
  /// The keys of a dict or the fields of a class. Either there is one for each child, or none.
  std::vector<std::string> keys{};
  std::vector<Pt2Tree> children{};
};

}  // namespace fulgur::detail
