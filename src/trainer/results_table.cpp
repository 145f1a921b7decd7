#include "trainer/results_table.h"

#include <map>

#include "base/terminal.h"
#include "base/text.h"

namespace fulgur::detail {

std::string results_table(std::string_view title, const std::vector<Scalars>& results) {
  std::vector<std::string> header{std::string(title)};
  std::map<std::string, std::vector<std::string>> by_name;
  for (std::size_t loader = 0; loader < results.size(); ++loader) {
    header.push_back(results.size() == 1 ? "Value" : text("Loader {}", loader));
    for (const auto& [key, value] : results[loader]) {
      const std::string name = key.substr(0, key.find("/dataloader_idx_"));
      std::vector<std::string>& row = by_name.try_emplace(name, results.size() + 1).first->second;
      row[0] = name;
      row[loader + 1] = text("{:.6g}", value);
    }
  }
  if (by_name.empty()) return {};
  std::vector<std::vector<std::string>> rows{header};
  for (auto& [name, row] : by_name) rows.push_back(std::move(row));
  return table(rows, '<' + std::string(results.size(), '>'));
}

}  // namespace fulgur::detail
