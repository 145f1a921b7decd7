#pragma once

// How the ranks of a job find each other.

#include <chrono>
#include <string>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "launch/placement.h"
#include "launch/watchdog.h"

namespace fulgur::detail {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

/// Starts the job's store, if that is this rank's task, and sets `placement.port` to where it listens.
StorePtr host_store(Placement& placement, std::chrono::milliseconds timeout);

struct Meeting {
  /// A part of the store that no earlier start of the job has used.
  StorePtr store;
  /// The address of this machine at which all other ranks can reach it.
  std::string address;
};

/// Waits for all ranks, says for whom if that takes long, and connects `watchdog`.
Meeting rendezvous(const Placement& placement, std::chrono::milliseconds timeout, Watchdog& watchdog);

}  // namespace fulgur::detail
