#include "sensors/host_sampler.h"

#include <ctime>
#include <unistd.h>

#include "sensors/catalogue.h"
#include "support/checks.h"
#include "support/statistics.h"

namespace fulgur::test {
namespace {

using detail::HostSampler;
using ::testing::Contains;

class HostSamplerTest : public ::testing::Test {
 protected:
  void set_ticks(const std::string& ticks) const {
    write_file(root / "proc/stat", "cpu  " + ticks + "\ncpu0 1 1 1 1 1 1 1 1 1 1\nctxt 5\n");
  }

  Scalars with_meminfo(const std::string& lines) const {
    write_file(root / "proc/meminfo", lines);
    Scalars readings = HostSampler(root.path()).sample();
    readings.erase("process_cpu_percent");
    return readings;
  }

  Scratch root;
};

TEST_F(HostSamplerTest, WaitingForDisksIsIdleAndGuestsCountOnce) {
  set_ticks("100 100 100 100 100 100 100 100 100 100");
  HostSampler sampler(root.path());
  set_ticks("110 102 103 150 130 101 101 103 108 101");
  EXPECT_EQ(sampler.sample().at("cpu_percent"), 20);
}

TEST_F(HostSamplerTest, ACounterThatGoesBackwardsCountsAsStill) {
  set_ticks("0 0 0 0 50 0 0 50 0 0");
  HostSampler sampler(root.path());
  set_ticks("1 0 0 2 40 0 0 10 0 0");
  EXPECT_EQ(sampler.sample().at("cpu_percent"), 33.3);
}

TEST_F(HostSamplerTest, CpuUseIsAbsentUntilTheKernelHasCountedTime) {
  set_ticks("5 0 0 5 0 0 0 0 0 0");
  EXPECT_THAT(HostSampler(root.path()).sample(), Not(Contains(Key("cpu_percent"))));
}

TEST_F(HostSamplerTest, CpuUseIsSinceTheLastSampleUnlessThatWasAMomentAgo) {
  set_ticks("0 0 0 0 0 0 0 0");
  HostSampler sampler(root.path());
  const double start = detail::now();
  set_ticks("49 0 0 50 0 0 0 0");
  EXPECT_EQ(sampler.sample(start + 1).at("cpu_percent"), 49.5);
  set_ticks("50 0 0 50 0 0 0 0");
  EXPECT_EQ(sampler.sample(start + 1.01).at("cpu_percent"), 50);
  set_ticks("59 0 0 140 0 0 0 0");
  EXPECT_EQ(sampler.sample(start + 2).at("cpu_percent"), 10);
}

TEST_F(HostSamplerTest, ProcessCpuUseIsCpuTimeOverElapsedTime) {
  const auto cpu_seconds = [] { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; };
  HostSampler sampler(root.path());
  const double start = detail::now() + 1;
  const double before = cpu_seconds();
  sampler.sample(start);
  for (const double end = cpu_seconds() + 0.02; cpu_seconds() < end;) {
  }
  const double percent = sampler.sample(start + 0.2).at("process_cpu_percent");
  EXPECT_GE(percent, 9.9);
  EXPECT_LE(percent, (cpu_seconds() - before) / 0.2 * 100 + 0.1);
}

TEST_F(HostSamplerTest, MemoryInUseIsWhatIsNotAvailable) {
  EXPECT_THAT(with_meminfo("MemTotal:    8000 kB\nMemFree:  100 kB\nMemAvailable:  6000 kB\nSwapCached: 7 kB\n"
                           "SwapTotal: 300 kB\nSwapFree: 100 kB\n"),
              ElementsAre(Pair("cpu_swap_percent", 66.7), Pair("cpu_vm_percent", 25)));
  EXPECT_THAT(
      with_meminfo("MemTotal: 8000 kB\nMemFree: 800 kB\nMemAvailable: 9000 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB"),
      ElementsAre(Pair("cpu_swap_percent", 0), Pair("cpu_vm_percent", 90)));
}

TEST_F(HostSamplerTest, ResidentMemoryIsInBytes) {
  write_file(root / "proc/self/statm", "900 25 10 1 0 30 0\n");
  EXPECT_THAT(with_meminfo(""), ElementsAre(Pair("process_rss_bytes", 25 * ::sysconf(_SC_PAGESIZE))));
}

TEST_F(HostSamplerTest, WhatIsMissingOrGarbledIsAbsent) {
  EXPECT_THAT(with_meminfo(""), IsEmpty());
  std::filesystem::create_directories(root / "proc/self/statm");
  for (const char* lines : {"MemTotal: 8000 kB\nSwapFree: 0 kB\n", "MemTotal: 0 kB\nMemAvailable: 0 kB\n",
                            "MemTotal:\nMemAvailable: 5 kB\nMemFree: 5 kB", "SwapTotal: 1 kB\nSwapFree: 2 kB\n",
                            "MemTotal: -1 kB\nMemAvailable: x\n"}) {
    EXPECT_THAT(with_meminfo(lines), IsEmpty()) << lines;
  }
}

TEST_F(HostSamplerTest, GarbledTicksGiveNoCpuUse) {
  set_ticks("0 0 0 0 0 0 0 0");
  HostSampler sampler(root.path());
  for (const char* ticks : {"1 2 3", "1 2 three 4 5 6 7 8 9", "1 2 3 4 5 6 7 8th"}) {
    set_ticks(ticks);
    EXPECT_THAT(sampler.sample(), Not(Contains(Key("cpu_percent")))) << ticks;
  }
}

TEST_F(HostSamplerTest, IncludesTheContainer) {
  write_file(root / "proc/self/cgroup", "0::/\n");
  write_file(root / "proc/self/mountinfo", "3 2 0:9 / /sys/fs/cgroup rw - cgroup2 cgroup rw\n");
  write_file(root / "sys/fs/cgroup/memory.max", "4096\n");
  EXPECT_THAT(with_meminfo(""), ElementsAre(Pair("container_memory_limit_bytes", 4096)));
}

TEST(HostSampler, ReadsThisMachineUnderCataloguedKeys) {
  const Scalars readings = HostSampler().sample();
  EXPECT_GT(readings.at("cpu_vm_percent"), 0);
  EXPECT_GT(readings.at("process_rss_bytes"), 1e5);
  for (const auto& [key, value] : readings) EXPECT_NE(detail::find_statistic(key), nullptr) << key;
}

}  // namespace
}  // namespace fulgur::test
