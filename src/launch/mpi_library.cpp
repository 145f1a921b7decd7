#include "launch/mpi_library.h"

#include <algorithm>
#include <bit>

#include "base/messages.h"
#include "port/shared_library.h"

namespace fulgur::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

using MpiAbi = MpiLibrary::Abi;

/// The largest `MPI_MAX_LIBRARY_VERSION_STRING`, which is also more than any `MPI_MAX_ERROR_STRING`.
using MpiText = std::array<char, 8192>;

template <class Type>
Type* mpi_symbol(const char* name) {
  void* found = port::loaded_symbol(name);
  require(found != nullptr,
          "Trainer: a communicator was given, but this process has no {}. Link the program with the shared library of "
          "MPI 3 or later.",
          name);
  return reinterpret_cast<Type*>(found);
}

int ask_mpi(const char* question) {
  int answer = 0;
  mpi_symbol<int(int*)>(question)(&answer);
  return answer;
}

bool mpi_is_running() { return ask_mpi("MPI_Initialized") != 0 && ask_mpi("MPI_Finalized") == 0; }

MpiAbi loaded_abi() {
  MpiText version{};
  int length = 0;
  mpi_symbol<int(char*, int*)>("MPI_Get_library_version")(version.data(), &length);

  // A library that has an ABI of its own answers -1.
  int major = -1;
  int minor = -1;
  if (port::loaded_symbol("MPI_Abi_get_version")) mpi_symbol<int(int*, int*)>("MPI_Abi_get_version")(&major, &minor);
  if (major == 1) return MpiAbi::Standard;
  if (major < 1 && port::loaded_symbol("ompi_mpi_comm_self")) return MpiAbi::OpenMpi;

  const std::string_view name = version.data();
  const auto is_named = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  require(
      major < 1 && std::ranges::any_of(std::array{"MPICH", "MVAPICH", "Intel(R) MPI"}, is_named),
      "Trainer: the program's MPI is {:?}, which Fulgur can't call. Use Open MPI, MPICH or one of its relatives, or "
      "version 1 of the standard ABI.",
      name.substr(0, name.find('\n')));
  return MpiAbi::Mpich;
}

MpiLibrary::Constants constants_of(MpiAbi abi) {
  if (abi == MpiAbi::OpenMpi) {
    const auto address_of = [](const char* name) { return reinterpret_cast<std::intptr_t>(mpi_symbol<void>(name)); };
    return {.abi = abi,
            .any_source = -1,
            .any_tag = -1,
            .byte = address_of("ompi_mpi_byte"),
            .comm_null = address_of("ompi_mpi_comm_null"),
            .comm_self = address_of("ompi_mpi_comm_self"),
            .comm_type_shared = 0,
            .errors_return = address_of("ompi_mpi_errors_return"),
            .info_null = address_of("ompi_mpi_info_null"),
            .status_source = 0,
            .status_tag = 1,
            .thread_serialized = 2};
  }
  if (abi == MpiAbi::Mpich) {
    return {.abi = abi,
            .any_source = -2,
            .any_tag = -1,
            .byte = 0x4c00010d,
            .comm_null = 0x04000000,
            .comm_self = 0x44000001,
            .comm_type_shared = 1,
            .errors_return = 0x54000001,
            .info_null = 0x1c000000,
            .status_source = 2,
            .status_tag = 3,
            .thread_serialized = 2};
  }
  return {.abi = abi,
          .any_source = -1,
          .any_tag = -2,
          .byte = 0x247,
          .comm_null = 0x100,
          .comm_self = 0x102,
          .comm_type_shared = 221,
          .errors_return = 0x143,
          .info_null = 0x130,
          .status_source = 0,
          .status_tag = 1,
          .thread_serialized = 2048};
}

/// Bits 26 to 29 of MPICH's handles say what they stand for. It would end the job at a wrong one.
bool is_mpich_communicator(std::intptr_t handle) { return (handle & 0x3c000000) == 0x04000000; }

}  // namespace

MpiLibrary::MpiLibrary() : constants(constants_of(loaded_abi())) {
  const auto bind = []<class Function>(Function*& function, const char* name) {
    function = mpi_symbol<Function>(name);
  };
  bind(comm_create_keyval, "MPI_Comm_create_keyval");
  bind(comm_free, "MPI_Comm_free");
  bind(comm_idup, "MPI_Comm_idup");
  bind(comm_rank, "MPI_Comm_rank");
  bind(comm_set_attr, "MPI_Comm_set_attr");
  bind(comm_set_errhandler, "MPI_Comm_set_errhandler");
  bind(comm_size, "MPI_Comm_size");
  bind(comm_split_type, "MPI_Comm_split_type");
  bind(get_count, "MPI_Get_count");
  bind(iprobe, "MPI_Iprobe");
  bind(irecv, "MPI_Irecv");
  bind(isend, "MPI_Isend");
  bind(test, "MPI_Test");
}

const MpiLibrary& MpiLibrary::loaded() {
  static const MpiLibrary library;
  return library;
}

MpiLibrary::Handle MpiLibrary::from_fortran(int handle) const {
  if (constants.abi == Abi::Mpich) return handle;
  return mpi_symbol<Handle(int)>(constants.abi == Abi::Standard ? "MPI_Comm_fromint" : "MPI_Comm_f2c")(handle);
}

MpiLibrary::Handle MpiLibrary::handle_of(const MpiCommunicator& communicator) const {
  using Kind = MpiCommunicator::Kind;
  check_callable();
  const bool is_fortran = communicator.kind_ == Kind::Fortran;
  const bool has_integers = constants.abi == Abi::Mpich;
  const Handle handle = is_fortran ? from_fortran(static_cast<int>(communicator.handle_)) : communicator.handle_;
  require((is_fortran || (communicator.kind_ == Kind::Integer) == has_integers) &&
              (has_integers ? is_mpich_communicator(handle) : handle != 0),
          "Trainer: the communicator is not one of the MPI that this process has loaded. Compile and run with the same "
          "MPI, and pass a Fortran handle through MpiCommunicator::from_fortran.");
  require(handle != constants.comm_null,
          "Trainer: the communicator is MPI_COMM_NULL. Make a Trainer only on the ranks that belong to it.");
  int has_two_groups = 0;
  check_mpi(mpi_symbol<int(Handle, int*)>("MPI_Comm_test_inter")(handle, &has_two_groups), "MPI_Comm_test_inter");
  require(has_two_groups == 0,
          "Trainer: the communicator is an intercommunicator. Join its groups with MPI_Intercomm_merge.");
  return handle;
}

MpiCommunicator MpiLibrary::communicator_of(Handle handle) const {
  return {constants.abi == Abi::Mpich ? MpiCommunicator::Kind::Integer : MpiCommunicator::Kind::Pointer, handle};
}

bool MpiLibrary::may_be_called() const {
  return mpi_is_running() &&
         (ask_mpi("MPI_Is_thread_main") != 0 || ask_mpi("MPI_Query_thread") >= constants.thread_serialized);
}

void MpiLibrary::check_callable() const {
  require(mpi_is_running(), "Trainer: MPI isn't running. Use a communicator between MPI_Init and MPI_Finalize.");
  require(may_be_called(),
          "Trainer: this thread may not call MPI. Train on the one that has initialized it, or ask MPI_Init_thread for "
          "MPI_THREAD_SERIALIZED.");
}

void check_mpi(int code, std::string_view function) {
  if (code == 0) return;
  MpiText message{};
  int length = 0;
  mpi_symbol<int(int, char*, int*)>("MPI_Error_string")(code, message.data(), &length);
  fail("Trainer: {} failed: {}", function, message.data());
}

}  // namespace fulgur::detail
