#pragma once

#include <cstdint>

namespace fulgur {

namespace detail {
class MpiLibrary;
}  // namespace detail

/// Names a communicator of the MPI library that your program uses, without Fulgur's having been built with it:
///
///     fulgur::Trainer trainer({.communicator = MPI_COMM_WORLD});
///
/// It is only a name. The Trainer's constructor duplicates the communicator, and you may then free yours.
class MpiCommunicator {
 public:
  /// An `MPI_Comm`, which is an `int` in MPICH, and a pointer in Open MPI and in the standard ABI.
  MpiCommunicator(int communicator) : MpiCommunicator(Kind::Integer, communicator) {}
  MpiCommunicator(const void* communicator)
      : MpiCommunicator(Kind::Pointer, reinterpret_cast<std::intptr_t>(communicator)) {}

  /// The `integer` of Fortran's `use mpi`, or the `MPI_VAL` of a `type(MPI_Comm)`.
  static MpiCommunicator from_fortran(int handle) { return {Kind::Fortran, handle}; }

 private:
  friend detail::MpiLibrary;
  enum class Kind { Integer, Pointer, Fortran };

  MpiCommunicator(Kind kind, std::intptr_t handle) : kind_(kind), handle_(handle) {}

  Kind kind_;
  std::intptr_t handle_;
};

}  // namespace fulgur
