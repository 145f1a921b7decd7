#pragma once

// The job that this process is a rank of. There is one at most, and it lasts until the process ends.

#include <chrono>
#include <exception>
#include <string>

#include <fulgur/base/duration.h>
#include <fulgur/distributed/group.h>

#include "launch/placement.h"

namespace fulgur::detail {

/// The group of all ranks. The first call with more than one starts or joins them.
Group join_world(const Placement& placement, Duration timeout, Duration node_timeout, at::Device device);

/// Whether this process has started or joined other ranks.
bool has_joined_world();

/// Ends the job, because this rank can't go on. The program gets a few seconds to unwind.
void abandon_world(const std::exception_ptr& cause);

/// The ranks have stopped together, and it is no failure if they exit with this status.
void expect_exit_status(int status);

/// What follows "rank 3 " in a verdict.
std::string how_it_failed(const std::exception_ptr& cause);

/// `timeout`, or the longest that can be waited for.
std::chrono::milliseconds as_timeout(Duration timeout);

}  // namespace fulgur::detail
