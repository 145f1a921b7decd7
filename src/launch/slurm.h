#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// The job that this process belongs to, as `scontrol` names it: `1234`, or `1234_7` for a task of an array.
std::optional<std::string> slurm_job();

/// The first name of a host list: `gpu07` of `gpu[07-09,12],login`.
std::string first_host(std::string_view list);

/// One node's entry in a list of counts such as `4(x2),3`.
std::optional<std::int64_t> tasks_on_node(std::string_view counts, std::int64_t node);

/// Runs `scontrol requeue`, and says how that went.
void requeue(const std::string& job);

}  // namespace fulgur::detail
