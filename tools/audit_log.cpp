#include "audit_log.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "base/messages.h"

namespace fulgur::tool {
namespace {

namespace fs = std::filesystem;
using detail::parse_number;

constexpr std::array<std::string_view, 5> record_names{"data", "random", "loss", "gradients", "weights"};

/// Returns whether the line has the form of one.
bool take_line(AuditLog& log, std::string_view line) {
  const std::vector<std::string_view> fields = detail::split(line, '\t');
  if (fields.size() < 5) return false;
  const auto batch = parse_number<std::int64_t>(fields[0]);
  const auto step = parse_number<std::int64_t>(fields[1]);
  const auto rank = parse_number<std::int64_t>(fields[2]);
  if (!batch || !step || !rank) return false;
  const std::vector<std::string> rest(fields.begin() + 4, fields.end());

  if (fields[3] == "start") {
    const std::int64_t kept = *batch == 0 ? -1 : *batch;
    std::erase_if(log.records, [&](const auto& entry) { return entry.first.batch > kept; });
    std::erase_if(log.ops, [&](const auto& entry) { return entry.first.first > kept; });
    log.parameters = rest;
  } else if (fields[3] == "ops") {
    for (std::size_t i = 0; i + 1 < rest.size(); i += 2) log.ops[{*batch, *rank}].push_back({rest[i], rest[i + 1]});
  } else if (const auto* name = std::ranges::find(record_names, fields[3]); name != record_names.end()) {
    AuditLog::Record& record = log.records[{*batch, static_cast<AuditLog::What>(name - record_names.begin()), *rank}];
    record.step = *step;
    record.prints.insert(record.prints.end(), rest.begin(), rest.end());
  }
  return true;
}

}  // namespace

std::optional<AuditLog> AuditLog::read(const fs::path& run) {
  const auto file_of = [&](int start, int process) {
    return run / "audit" / detail::text("{}.{}.tsv", start, process);
  };
  if (!fs::exists(file_of(0, 0))) return std::nullopt;
  AuditLog log;
  for (int start = 0; fs::exists(file_of(start, 0)); ++start) {
    for (int process = 0; fs::exists(file_of(start, process)); ++process) {
      std::ifstream file(file_of(start, process));
      int number = 1;
      // A last line without its end is where the process was killed.
      for (std::string line; std::getline(file, line) && !file.eof(); ++number) {
        if (line.ends_with('\r')) line.pop_back();
        detail::require(take_line(log, line), "{}:{}: this is no line of an audit. Fetch the file again.",
                        file_of(start, process).string(), number);
      }
    }
  }
  return log;
}

}  // namespace fulgur::tool
