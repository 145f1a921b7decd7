#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fulgur::tool {

/// The fingerprints in a run's `audit/`, of all its processes. What a resumed run did again replaces the first attempt.
struct AuditLog {
  /// In the order in which they happen.
  enum class What { Data, Random, Loss, Gradients, Weights };

  struct Place {
    std::int64_t batch;
    What what;
    std::int64_t rank;

    auto operator<=>(const Place&) const = default;
  };

  struct Record {
    std::int64_t step = 0;
    std::vector<std::string> prints;
  };

  struct Op {
    std::string name;
    std::string print;

    bool operator==(const Op&) const = default;
  };

  std::vector<std::string> parameters;
  std::map<Place, Record> records;
  /// By batch and rank.
  std::map<std::pair<std::int64_t, std::int64_t>, std::vector<Op>> ops;

  /// Nothing if the run has no audit.
  static std::optional<AuditLog> read(const std::filesystem::path& run);
};

}  // namespace fulgur::tool
