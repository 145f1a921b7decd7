#pragma once

#include <exception>
#include <memory>

#include <fulgur/base/duration.h>
#include <fulgur/distributed/group.h>
#include <fulgur/launch/mpi_communicator.h>

#include "launch/placement.h"

namespace fulgur::detail {

/// The ranks of one Trainer that is a guest in an MPI program. Unlike the job of `world.h`, a process may have any
/// number of these, and a failure ends nothing but this one. Its groups keep working after it is gone.
class MpiWorld {
 public:
  /// Collective over `communicator`.
  MpiWorld(const MpiCommunicator& communicator, Duration timeout);

  Placement placement() const;
  /// The duplicate, which unlike the program's own communicator can't have been freed.
  MpiCommunicator communicator() const;
  void use(at::Device device);

  /// All ranks. Throws if they have failed, or if this thread may not call MPI.
  Group group() const;

  /// Collective. Returns once no rank can fail in the Trainer's present call any more.
  void end_call() const;

  /// Makes the other ranks throw.
  void report_failure(const std::exception_ptr& cause) const;

 private:
  struct Parts;

  std::shared_ptr<Parts> parts_;
  Group group_;
};

}  // namespace fulgur::detail
