#pragma once

#include <fulgur/launch/mpi_communicator.h>

#include "launch/mpi_library.h"

namespace fulgur::test {

/// What a solver does with MPI itself. host.cpp is compiled against each MPI's real header, and the subject loads it.
class Host {
 public:
  virtual ~Host() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual MpiCommunicator world() const = 0;
  virtual MpiCommunicator world_from_fortran() const = 0;
  /// A negative color gives `MPI_COMM_NULL`. The next call, or `free_split`, frees the result.
  virtual MpiCommunicator split(int color, int key) = 0;
  virtual void free_split() = 0;
  virtual int sum(int number) const = 0;
  /// Whether any message waits on the world's communicator.
  virtual bool has_mail() const = 0;
  /// Duplicates of the world's communicator that have not been freed.
  virtual int duplicates() const = 0;
  virtual void finalize() = 0;

  virtual detail::MpiLibrary::Constants constants() const = 0;
};

}  // namespace fulgur::test

/// Initializes MPI with `MPI_THREAD_FUNNELED`.
extern "C" fulgur::test::Host* start_host();
