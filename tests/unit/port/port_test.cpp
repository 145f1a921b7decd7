// The contracts of port.h. Lifelines and statistics are tested with their users, in launch/ and sensors/.

#include "port/port.h"

#include <csignal>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <thread>

#include "port/shared_library.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;
namespace port = detail::port;
using namespace std::chrono_literals;
using ::testing::Contains;

/// Runs `code` in a new process, which exits with what that returns.
int in_child(const std::function<int()>& code) {
  const int child = ::fork();
  if (child == 0) std::_Exit(code());
  return child;
}

int exit_status_of(int child) {
  int status = 0;
  return ::waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/// The start of a shared file, which stays mapped.
std::atomic<std::uint32_t>& first_word_of(const port::SharedFile& file) {
  void* start = ::mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor.get(), 0);
  if (start == MAP_FAILED) throw Error("no shared memory, because " + file.problem);
  return *static_cast<std::atomic<std::uint32_t>*>(start);
}

bool is_inherited(const port::Descriptor& descriptor) { return ::fcntl(descriptor.get(), F_GETFD) != FD_CLOEXEC; }

TEST(Port, KnowsHowTheProgramWasStarted) {
  const std::vector<std::string> arguments = ::testing::internal::GetArgvs();
  EXPECT_EQ(port::program_arguments(), arguments);
  EXPECT_EQ(port::program_name(), "plain_tests");
  EXPECT_EQ(port::program_file().filename(), "plain_tests");
  EXPECT_TRUE(port::program_file().is_absolute() && fs::is_regular_file(port::program_file()));
}

TEST(Port, TheEnvironmentIsCopiedAsItIsNow) {
  ::setenv("FULGUR_TEST_PORT", "a=b", 1);
  const std::vector<std::string> earlier = port::environment();
  ::unsetenv("FULGUR_TEST_PORT");
  EXPECT_THAT(earlier, Contains("FULGUR_TEST_PORT=a=b"));
  EXPECT_EQ(port::environment().size(), earlier.size() - 1);
}

TEST(Port, TheExitHandlerGetsTheStatus) {
  const auto exit_with_3 = [] {
    port::at_exit([](int status) { std::_Exit(10 + status); });
    std::exit(3);
  };
  EXPECT_EXIT(exit_with_3(), ::testing::ExitedWithCode(13), "");
}

TEST(Port, AnOrphanGetsItsSignal) {
  auto [reader, writer] = port::open_socket_pair();
  const int parent = in_child([&writer = writer] {
    auto [ready, told] = port::open_socket_pair();
    in_child([&, &told = told] {
      sigset_t awaited;
      sigemptyset(&awaited);
      sigaddset(&awaited, SIGUSR2);
      ::sigprocmask(SIG_BLOCK, &awaited, nullptr);
      ::alarm(30);
      int signal = 0;
      if (::write(told.get(), port::signal_when_orphaned(SIGUSR2) ? "y" : "n", 1) == 1) ::sigwait(&awaited, &signal);
      return static_cast<int>(::write(writer.get(), &signal, sizeof signal));
    });
    char answer = 0;
    return ::read(ready.get(), &answer, 1) == 1 ? answer : 0;
  });
  writer = port::Descriptor();
  EXPECT_EQ(exit_status_of(parent), 'y');
  int signal = 0;
  EXPECT_EQ(::read(reader.get(), &signal, sizeof signal), sizeof signal);
  EXPECT_EQ(signal, SIGUSR2);
}

#ifdef __linux__
TEST(Port, AllowedCoresFollowTheThreadsAffinity) {
  std::thread([] {
    const int core = ::sched_getcpu();
    EXPECT_TRUE(port::allowed_cores().test(core));
    cpu_set_t only{};
    CPU_SET(core, &only);
    ASSERT_EQ(::sched_setaffinity(0, sizeof only, &only), 0);
    EXPECT_EQ(port::allowed_cores(), port::Cores().set(core));
  }).join();
}
#endif

TEST(Port, AFilesStatusHasItsTimesInNanoseconds) {
  const Scratch folder;
  write_file(folder / "file", "12345");
  fs::create_symlink("file", folder / "link");
  const port::Descriptor file(::open((folder / "file").c_str(), O_RDWR));
  const std::array<timespec, 2> times{{{.tv_sec = 1, .tv_nsec = 0}, {.tv_sec = 7, .tv_nsec = 123'456'000}}};
  ASSERT_EQ(::futimens(file.get(), times.data()), 0);
  const port::FileStatus status = port::status_of(folder / "link").value();
  EXPECT_EQ(status.size, 5);
  EXPECT_EQ(status.modified_at, 7'123'456'000);
  EXPECT_GT(status.changed_at, 1'000'000'000'000'000'000);
  EXPECT_EQ(status.inode, port::status_of(file.get()).value().inode);
  EXPECT_NE(status.inode, port::status_of(folder.path()).value().inode);
  EXPECT_FALSE(port::status_of(folder / "missing"));
  EXPECT_FALSE(port::status_of(-1));
  EXPECT_TRUE(port::sync(file.get()));
  EXPECT_FALSE(port::sync(-1));
}

TEST(Port, NamesAreSwappedOrLeftAlone) {
  const Scratch root;
  write_file(root / "one", "a file");
  write_file(root / "other/part", "in a folder");
  EXPECT_FALSE(port::swap_names(root / "one", root / "missing"));
  const bool is_swapped = port::swap_names(root / "one", root / "other");
  EXPECT_EQ(read_file(root / (is_swapped ? "other" : "one")), "a file");
  EXPECT_EQ(read_file(root / (is_swapped ? "one/part" : "other/part")), "in a folder");
}

TEST(Port, KnowsThePathsOfItsOwnDescriptors) {
  for (const char* path : {"/dev/stdin", "/dev/fd/63"}) EXPECT_TRUE(port::is_own_descriptor(path)) << path;
  for (const char* path : {"dev/fd/63", "/dev/shm/run.yaml"}) EXPECT_FALSE(port::is_own_descriptor(path)) << path;
}

TEST(Port, AnotherProcessJoinsASharedFileAndWakesASleeper) {
  const port::SharedFile file = port::create_shared_file(4096);
  std::atomic<std::uint32_t>& word = first_word_of(file);
  EXPECT_EQ(word, 0);
  EXPECT_FALSE(is_inherited(file.descriptor));
  const int child = in_child([&] {
    ::alarm(30);
    ::close(file.descriptor.get());
    std::atomic<std::uint32_t>& same = first_word_of(port::open_shared_file(file.address));
    same = 1;
    while (same == 1) port::sleep_while(same, 1, 1h);
    return static_cast<int>(same);
  });
  for (int i = 0; i < 3000 && word == 0; ++i) port::sleep_while(word, 0, 10ms);
  std::this_thread::sleep_for(50ms);  // So that the child is most likely asleep.
  port::sleep_while(word, 0, 1h);     // Returns at once, since the word has another value.
  word = 42;
  port::wake_all(word);
  EXPECT_EQ(exit_status_of(child), 42);
}

TEST(Port, ASharedFileThatCannotBeHadSaysWhy) {
  const std::string address = port::create_shared_file(4096).address;
  ASSERT_THAT(address, Not(IsEmpty()));
  for (const std::string& wrong : {address, std::string("elsewhere")}) {
    const port::SharedFile file = port::open_shared_file(wrong);
    EXPECT_FALSE(file.descriptor) << wrong;
    EXPECT_THAT(file.problem, HasSubstr("rank 0")) << wrong;
  }
}

TEST(Port, SocketsAreNotInherited) {
  EXPECT_FALSE(is_inherited(port::open_socket(AF_INET)));
  for (const port::Descriptor& end : port::open_socket_pair()) EXPECT_FALSE(is_inherited(end));
  EXPECT_FALSE(port::open_socket(-1));
}

TEST(Port, BytesToReadAreNoHangUp) {
  auto [own, other] = port::open_socket_pair();
  ASSERT_EQ(::write(other.get(), "x", 1), 1);
  EXPECT_FALSE(port::has_hung_up(own.get()));
  other = port::Descriptor();
  EXPECT_TRUE(port::has_hung_up(own.get()));
}

TEST(SharedLibrary, FindsItsSymbolsAndKeepsThemToItself) {
  const fs::path file = FULGUR_TEST_DRIVERS "/current/libcuda.so.1";
  const port::SharedLibrary library(file);
  EXPECT_EQ(library.error(), "");
  EXPECT_TRUE(fs::equivalent(port::library_with(library.symbol("cuInit")), file));
  EXPECT_EQ(library.symbol("no_such_function"), nullptr);
  EXPECT_EQ(port::loaded_symbol("cuInit"), nullptr);
  EXPECT_NE(port::loaded_symbol("getpid"), nullptr);
}

TEST(SharedLibrary, OneThatIsMissingSaysSoAndHasNoSymbols) {
  const port::SharedLibrary library("no-such-library");
  EXPECT_THAT(library.error(), HasSubstr("no-such-library"));
  EXPECT_EQ(library.symbol("getpid"), nullptr);
}

}  // namespace
}  // namespace fulgur::test
