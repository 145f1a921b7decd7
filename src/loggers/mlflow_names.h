#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// `content` as UTF-8 of at most `limit` characters, which is how MLflow counts.
std::string cut_to_characters(std::string_view content, std::size_t limit);

/// `key` as MLflow allows it for a metric, a param or a tag. docs/reference/loggers.md has the rules.
std::string legal_mlflow_name(std::string_view key);

/// Gives different keys different legal names.
class MLFlowNames {
 public:
  using Given = std::map<std::string, std::string>;

  /// Keeps the names that were given before a checkpoint.
  explicit MLFlowNames(Given given = {});

  const std::string& name_for(const std::string& key);
  const Given& given() const { return given_; }

 private:
  Given given_;
  std::set<std::string> taken_;
};

}  // namespace fulgur::detail
