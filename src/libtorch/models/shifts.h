// A language model predicts each label from those before it, and so cuts the first one of each row off.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace fulgur::detail {

/// Follows the tensors of a graph, by their names, through its ops.
class Shifts {
 public:
  struct Use {
    /// Without a namespace or an overload.
    std::string op;
    std::string result;
    /// Of a slice.
    std::optional<std::int64_t> dim{};
    std::optional<std::int64_t> start{};
  };

  void add(const std::string& tensor, Use use) { uses_.emplace(tensor, std::move(use)); }

  /// Whether the graph reads `tensor` only from its second column on.
  bool is_shifted(const std::string& tensor) const;

 private:
  std::multimap<std::string, Use> uses_;
};

}  // namespace fulgur::detail
