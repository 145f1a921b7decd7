#include "mpi/host.h"

#include <cstddef>
#include <mpi.h>

namespace fulgur::test {
namespace {

using detail::MpiLibrary;

static_assert(sizeof(MPI_Status) <= sizeof(MpiLibrary::Status) && alignof(MPI_Status) <= alignof(MpiLibrary::Status));
static_assert(sizeof(MPI_Comm) <= sizeof(MpiLibrary::Handle) && sizeof(MPI_Request) <= sizeof(MpiLibrary::Handle));
static_assert(MPI_MAX_LIBRARY_VERSION_STRING <= 8192 && MPI_MAX_ERROR_STRING <= 8192);
static_assert(MPI_SUCCESS == 0 && MPI_THREAD_FUNNELED < MPI_THREAD_SERIALIZED &&
              MPI_THREAD_SERIALIZED < MPI_THREAD_MULTIPLE);

#if defined(MPI_ABI)
constexpr auto abi = MpiLibrary::Abi::Standard;
#elif defined(OPEN_MPI)
constexpr auto abi = MpiLibrary::Abi::OpenMpi;
#else
constexpr auto abi = MpiLibrary::Abi::Mpich;
#endif

int living_duplicates = 0;

class RealHost final : public Host {
 public:
  RealHost() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    // An attribute is copied into each duplicate, and deleted with it.
    const auto copy = [](MPI_Comm, int, void*, void*, void* value, int* copied) {
      *static_cast<void**>(value) = &++living_duplicates;
      *copied = 1;
      return MPI_SUCCESS + 0;
    };
    const auto drop = [](MPI_Comm, int, void* value, void*) {
      if (value) --living_duplicates;
      return MPI_SUCCESS + 0;
    };
    int key = 0;
    MPI_Comm_create_keyval(copy, drop, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, nullptr);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  MpiCommunicator world() const override { return MPI_COMM_WORLD; }

  MpiCommunicator world_from_fortran() const override {
#ifdef MPI_ABI
    return MpiCommunicator::from_fortran(MPI_Comm_toint(MPI_COMM_WORLD));
#else
    return MpiCommunicator::from_fortran(MPI_Comm_c2f(MPI_COMM_WORLD));
#endif
  }

  MpiCommunicator split(int color, int key) override {
    free_split();
    MPI_Comm_split(MPI_COMM_WORLD, color < 0 ? MPI_UNDEFINED : color, key, &split_);
    return split_;
  }

  void free_split() override {
    if (split_ != MPI_COMM_NULL) MPI_Comm_free(&split_);
  }

  int sum(int number) const override {
    MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return number;
  }

  bool has_mail() const override {
    int has_come = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
    return has_come != 0;
  }

  int duplicates() const override { return living_duplicates; }

  void finalize() override {
    free_split();
    MPI_Finalize();
  }

  MpiLibrary::Constants constants() const override {
    return {.abi = abi,
            .any_source = MPI_ANY_SOURCE,
            .any_tag = MPI_ANY_TAG,
            .byte = MpiLibrary::Handle(MPI_BYTE),
            .comm_null = MpiLibrary::Handle(MPI_COMM_NULL),
            .comm_self = MpiLibrary::Handle(MPI_COMM_SELF),
            .comm_type_shared = MPI_COMM_TYPE_SHARED,
            .errors_return = MpiLibrary::Handle(MPI_ERRORS_RETURN),
            .info_null = MpiLibrary::Handle(MPI_INFO_NULL),
            .status_source = offsetof(MPI_Status, MPI_SOURCE) / sizeof(int),
            .status_tag = offsetof(MPI_Status, MPI_TAG) / sizeof(int),
            .thread_serialized = MPI_THREAD_SERIALIZED};
  }

 private:
  int rank_ = 0;
  int size_ = 0;
  MPI_Comm split_ = MPI_COMM_NULL;
};

}  // namespace
}  // namespace fulgur::test

fulgur::test::Host* start_host() {
  static fulgur::test::RealHost host;
  return &host;
}
