// on_simulated_gpu: sets up a machine, and runs a command with the simulator preloaded.

#include <cerrno>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "simulator/machine.h"

namespace {

using fulgur::simulator::Machine;

constexpr const char* usage = R"(Usage: on_simulated_gpu [OPTION...] COMMAND...
Runs a program that uses a LibTorch for the CPU as if it had two CUDA devices. CUDA_VISIBLE_DEVICES=0,1,2 gives it three.

  --as mps|tpu    Pose as Apple's GPU, or as two third-party devices of the type "tpu"
  --memory MIB    The memory of each device (16384)
  --count-waits   At the end, print how often the host waited for a device, and why
)";

[[noreturn]] void refuse(std::string_view cause) {
  std::fprintf(stderr, "on_simulated_gpu: %s\n\n%s", std::string(cause).c_str(), usage);
  std::exit(2);
}

Machine::Kind kind_named(std::string_view name) {
  using enum Machine::Kind;
  const std::map<std::string_view, Machine::Kind> kinds{{"cuda", Cuda}, {"mps", Mps}, {"tpu", Tpu}};
  if (!kinds.contains(name)) refuse("--as takes cuda, mps or tpu.");
  return kinds.at(name);
}

std::int64_t bytes_in(std::string_view mebibytes) {
  int count = 0;
  if (std::from_chars(mebibytes.begin(), mebibytes.end(), count).ptr != mebibytes.end() || count <= 0)
    refuse("--memory takes a whole number of MiB.");
  return count * fulgur::simulator::mib;
}

void prepend(const char* variable, const std::string& entry) {
  const char* earlier = std::getenv(variable);
  ::setenv(variable, (earlier ? entry + ':' + earlier : entry).c_str(), 1);
}

/// The command keeps this process's id and its open file, so its children find the memory under the same path.
Machine& create_machine() {
  const int file = ::memfd_create("simulated GPUs", 0);
  if (::ftruncate(file, sizeof(Machine)) != 0) refuse(std::strerror(errno));
  const std::string path = "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file);
  ::setenv(fulgur::simulator::machine_variable, path.c_str(), 1);
  return *new (&fulgur::simulator::machine()) Machine;
}

}  // namespace

int main(int argc, char** argv) {
  Machine& machine = create_machine();
  std::span words(argv + 1, argc - 1);
  const auto take = [&]() -> std::string_view {
    if (words.empty()) refuse("an option lacks its value.");
    return std::exchange(words, words.subspan(1)).front();
  };
  while (!words.empty() && *words.front() == '-') {
    const std::string_view option = take();
    if (option == "--as") {
      machine.kind = kind_named(take());
    } else if (option == "--memory") {
      machine.bytes_per_gpu = bytes_in(take());
    } else if (option == "--count-waits") {
      machine.prints_waits = true;
    } else if (option == "--help") {
      return std::fputs(usage, stdout), 0;
    } else {
      refuse("there is no option " + std::string(option) + '.');
    }
  }
  if (words.empty()) refuse("name a command to run.");

  // By name rather than by path, since LD_PRELOAD can't hold a path with a space.
  prepend("LD_LIBRARY_PATH", std::filesystem::read_symlink("/proc/self/exe").parent_path() / "drivers/simulated");
  prepend("LD_PRELOAD", "libsimulator.so");
  ::setenv("CUDA_VISIBLE_DEVICES", "0,1", /*replace=*/0);
  ::execvp(words.front(), words.data());
  std::fprintf(stderr, "on_simulated_gpu: can't run %s: %s.\n", words.front(), std::strerror(errno));
  return 127;
}
