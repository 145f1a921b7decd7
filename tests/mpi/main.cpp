// The solver of the tests in this folder. FULGUR_TEST_HOST names the build of host.cpp that it loads.

#include <dlfcn.h>

#include "mpi/guest.h"

fulgur::test::Host& fulgur::test::host() {
  static Host* const loaded = [] {
    const char* path = std::getenv("FULGUR_TEST_HOST");
    void* library = path ? ::dlopen(path, RTLD_NOW | RTLD_GLOBAL) : nullptr;
    if (!library) throw std::runtime_error(path ? ::dlerror() : "Run this through `make test-mpi`.");
    return reinterpret_cast<decltype(&start_host)>(::dlsym(library, "start_host"))();
  }();
  return *loaded;
}

int main(int argc, char** argv) try {
  using namespace fulgur::test;
  ::testing::InitGoogleTest(&argc, argv);
  host();
  const int status = RUN_ALL_TESTS();
  if (!fulgur::detail::MpiLibrary::loaded().may_be_called()) return status;  // A test has finalized MPI.

  // A Trainer in main's scope outlives MPI.
  fulgur::Trainer trainer(as_guest());
  Probe model;
  host().finalize();
  EXPECT_EQ(host().duplicates(), 0);
  EXPECT_ERROR("MPI isn't running", trainer.fit(model, numbers_loader(4)));
  EXPECT_ERROR("MPI isn't running", std::ignore = fulgur::Trainer(as_guest()));
  return ::testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 1 : status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
