#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include <fulgur/launch/mpi_communicator.h>

namespace fulgur::detail {

/// The MPI that the program has loaded, found at run time.
///
/// Libraries differ in their constants, and in whether a handle is an `int` or a pointer. A `Handle` holds either: on a
/// little-endian machine, a function that takes or writes an `int` uses its lower half.
class MpiLibrary {
 public:
  using Handle = std::intptr_t;
  /// Has room for any library's `MPI_Status`.
  struct alignas(8) Status : std::array<int, 16> {};
  enum class Abi { Mpich, OpenMpi, Standard };

  /// Named as in mpi.h, with which tests/mpi compares them.
  struct Constants {
    Abi abi;
    int any_source;
    int any_tag;
    Handle byte;
    Handle comm_null;
    Handle comm_self;
    int comm_type_shared;
    Handle errors_return;
    Handle info_null;
    /// The places of `MPI_SOURCE` and `MPI_TAG` in a `Status`.
    int status_source;
    int status_tag;
    int thread_serialized;
  };

  using CopyAttribute = int(Handle, int, void*, void*, void*, int*);
  using DeleteAttribute = int(Handle, int, void*, void*);

  /// Throws if the program has none, or one of an unknown kind.
  static const MpiLibrary& loaded();

  /// Throws unless `communicator` is of this library, and Fulgur can train on it.
  Handle handle_of(const MpiCommunicator& communicator) const;
  MpiCommunicator communicator_of(Handle handle) const;

  /// Whether MPI is initialized, and the thread support that the program has asked for covers this thread.
  bool may_be_called() const;
  /// Throws with the cause if not.
  void check_callable() const;

  Constants constants;

  int (*comm_create_keyval)(CopyAttribute*, DeleteAttribute*, int*, void*);
  int (*comm_free)(Handle*);
  int (*comm_idup)(Handle, Handle*, Handle*);
  int (*comm_rank)(Handle, int*);
  int (*comm_set_attr)(Handle, int, void*);
  int (*comm_set_errhandler)(Handle, Handle);
  int (*comm_size)(Handle, int*);
  int (*comm_split_type)(Handle, int, int, Handle, Handle*);
  int (*get_count)(const Status*, Handle, int*);
  int (*iprobe)(int, int, Handle, int*, Status*);
  int (*irecv)(void*, int, Handle, int, int, Handle, Handle*);
  int (*isend)(const void*, int, Handle, int, int, Handle, Handle*);
  int (*test)(Handle*, int*, Status*);

 private:
  MpiLibrary();
  Handle from_fortran(int handle) const;
};

/// Throws unless `code`, which `function` has returned, is `MPI_SUCCESS`.
void check_mpi(int code, std::string_view function);

}  // namespace fulgur::detail
