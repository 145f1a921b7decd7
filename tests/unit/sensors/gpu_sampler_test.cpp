#include "sensors/gpu_sampler.h"

#include "sensors/catalogue.h"
#include "support/checks.h"
#include "support/gpus.h"

namespace fulgur::test {
namespace {

using detail::GpuSampler;
using ::testing::Contains;

Scalars sample_of(const char* gpu, const std::string& age = "current") {
  const auto visible = visible_gpus(gpu);
  return GpuSampler(test_driver(age)).sample(0);
}

std::vector<double> memory_used(const char* gpus, const std::string& age = "current") {
  const auto visible = visible_gpus(gpus);
  GpuSampler sampler(test_driver(age));
  std::vector<double> used(sampler.device_count());
  for (std::size_t i = 0; i < used.size(); ++i) {
    used[i] = sampler.sample(static_cast<std::int64_t>(i)).at("memory.used (MB)");
  }
  return used;
}

/// What sampling twice prints. Neither sample may have a reading.
std::string complaint(const detail::GpuLibraries& libraries, const char* gpus, std::int64_t index = 0) {
  const auto visible = visible_gpus(gpus);
  const std::string printed = stderr_of([&] {
    GpuSampler sampler(libraries);
    for (int i = 0; i < 2; ++i) EXPECT_THAT(sampler.sample(index), IsEmpty());
  });
  EXPECT_EQ(std::ranges::count(printed, '\n'), 1) << printed;
  return printed;
}

TEST(GpuSampler, ReadsEverySensorInItsUnit) {
  EXPECT_EQ(sample_of("0"), (Scalars{{"fan.speed (%)", 0},
                                     {"memory.free (MB)", 15000},
                                     {"memory.used (MB)", 1000},
                                     {"power.draw (W)", 250.5},
                                     {"power.limit (W)", 300},
                                     {"temperature.gpu (°C)", 60},
                                     {"temperature.memory (°C)", 70},
                                     {"utilization.gpu (%)", 90},
                                     {"utilization.memory (%)", 30}}));
}

TEST(GpuSampler, ItsKeysAreTheCataloguesForNvml) {
  Scalars readings = sample_of("0");
  for (const detail::Statistic& entry : detail::catalogue()) {
    if (entry.source == "NVML") {
      EXPECT_EQ(readings.erase(std::string(entry.name)), 1U) << entry.name;
    }
  }
  EXPECT_THAT(readings, IsEmpty());
}

TEST(GpuSampler, AnIndexMeansTheGpuThatCudaMeans) {
  EXPECT_THAT(memory_used("0,1,2"), ElementsAre(1000, 2000, 3000));
  EXPECT_THAT(memory_used("2,0"), ElementsAre(3000, 1000));
  EXPECT_THAT(memory_used("GPU-b1000000-0000-4000-8000-000000000001,GPU-a0f1"), ElementsAre(2000, 1000));
  EXPECT_THAT(memory_used(""), IsEmpty());
}

TEST(GpuSampler, AMissingSensorIsAbsent) {
  const Scalars readings = sample_of("1");
  EXPECT_THAT(readings, Not(Contains(Key("fan.speed (%)"))));
  EXPECT_THAT(readings, Not(Contains(Key("temperature.memory (°C)"))));
  EXPECT_EQ(readings.size(), 7U);
  EXPECT_THAT(sample_of("2"),
              AllOf(Not(Contains(Key("temperature.memory (°C)"))), Contains(Pair("fan.speed (%)", 20))));
}

TEST(GpuSampler, ALostGpuHasNoReadings) {
  // A GPU that isn't found has none either, but is warned of.
  EXPECT_EQ(stderr_of([] { EXPECT_THAT(sample_of("3"), IsEmpty()); }), "");
}

TEST(GpuSampler, AMigInstanceHasItsOwnMemoryAndItsBoardsTemperature) {
  EXPECT_THAT(sample_of("MIG-e4"),
              AllOf(Contains(Pair("memory.used (MB)", 5000)), Contains(Pair("temperature.gpu (°C)", 69)),
                    Not(Contains(Key("utilization.gpu (%)")))));
}

TEST(GpuSampler, AnOldDriverIsMatchedByPciIdAndReadThroughOlderFunctions) {
  EXPECT_THAT(memory_used("2,0", "old"), ElementsAre(3384, 1384));
  EXPECT_THAT(sample_of("0", "old"),
              AllOf(Contains(Pair("temperature.gpu (°C)", 60)), Contains(Pair("memory.free (MB)", 15000)),
                    Not(Contains(Key("temperature.memory (°C)")))));
}

TEST(GpuSampler, WarnsOnceWithTheCauseIfAGpuCannotBeRead) {
  const Scratch folder;
  const auto [cuda, nvml] = test_driver();
  EXPECT_THAT(complaint({folder / "no-cuda.so", nvml}, "0"), HasSubstr("no-cuda.so"));
  EXPECT_THAT(complaint({cuda, folder / "no-nvml.so"}, "0"), HasSubstr("no-nvml.so"));
  EXPECT_THAT(complaint({cuda, nvml}, ""), HasSubstr("cuInit returned 100"));
  EXPECT_THAT(complaint({cuda, nvml}, "2,0", 2), AllOf(HasSubstr("GPU 2"), HasSubstr("CUDA counts 2")));
  EXPECT_THAT(complaint({cuda, nvml}, "2,0", -1), HasSubstr("GPU -1"));
  EXPECT_THAT(complaint({cuda, nvml}, "5"), HasSubstr("f5000000-0000-4000-8000-000000000005"));
  const ScopedVariable mismatch("FULGUR_TEST_NVML_MISMATCH", "1");
  EXPECT_THAT(complaint({cuda, nvml}, "0"), HasSubstr("nvmlInit_v2 returned 18"));
}

TEST(GpuSampler, ShutsNvmlDownAsOftenAsItStartedIt) {
  const auto visible = visible_gpus("0");
  {
    GpuSampler lasting(test_driver());
    EXPECT_THAT(sample_of("0"), Not(IsEmpty()));
    const ScopedVariable mismatch("FULGUR_TEST_NVML_MISMATCH", "1");
    EXPECT_THAT(complaint(test_driver(), "0"), HasSubstr("nvmlInit_v2"));
    EXPECT_THAT(lasting.sample(0), Not(IsEmpty()));
  }
  constexpr int uninitialized = 1;
  EXPECT_EQ(detail::DriverLibrary(test_driver().nvml).call("nvmlShutdown"), uninitialized);
}

}  // namespace
}  // namespace fulgur::test
