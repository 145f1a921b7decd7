#pragma once

// What all processes under one `on_simulated_gpu` share, in memory that each of them maps.

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

namespace fulgur::simulator {

/// The GPUs that CUDA_VISIBLE_DEVICES can choose from: the sound ones of the test driver.
inline constexpr int most_gpus = 3;
inline constexpr std::int64_t mib = 1 << 20;

/// Holds the path of the shared memory.
inline constexpr const char* machine_variable = "FULGUR_SIMULATED_MACHINE";

/// Ends the process in a way that no `catch` can hide.
[[noreturn]] inline void fault(const std::string& what) {
  std::fprintf(stderr, "simulated GPU: %s\n", what.c_str());
  std::_Exit(86);
}

struct Process {
  bool is_alive() const { return id != 0 && ::access(("/proc/" + std::to_string(id)).c_str(), F_OK) == 0; }

  std::atomic<int> id;
  /// The memory that it holds, by GPU.
  std::array<std::atomic<std::int64_t>, most_gpus> bytes;
  /// The NCCL call in which it waits for other ranks, or 0.
  std::atomic<std::uint64_t> blocked_in;
};

struct Machine {
  enum class Kind { Cuda, Mps, Tpu };

  std::int64_t bytes_in_use(int gpu) const {
    std::int64_t sum = 0;
    for (const Process& process : processes) sum += process.is_alive() ? process.bytes.at(gpu).load() : 0;
    return sum;
  }

  Kind kind = Kind::Cuda;
  std::int64_t bytes_per_gpu = 16384 * mib;
  bool prints_waits = false;
  std::array<Process, 64> processes{};
};

inline Machine& machine() {
  static auto* const shared = [] {
    const char* path = std::getenv(machine_variable);
    const int file = path ? ::open(path, O_RDWR | O_CLOEXEC) : -1;
    void* memory = ::mmap(nullptr, sizeof(Machine), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) fault("its machine is gone. Start the program with on_simulated_gpu.");
    ::close(file);
    return static_cast<Machine*>(memory);
  }();
  return *shared;
}

/// This process's entry, which it takes on first use.
inline Process& this_process() {
  static Process& own = []() -> Process& {
    for (Process& process : machine().processes) {
      int earlier = process.id;
      if (process.is_alive() || !process.id.compare_exchange_strong(earlier, ::getpid())) continue;
      for (auto& bytes : process.bytes) bytes = 0;
      process.blocked_in = 0;
      return process;
    }
    fault("too many processes use it at once.");
  }();
  return own;
}

}  // namespace fulgur::simulator
