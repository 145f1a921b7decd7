#include "sensors/catalogue.h"
#include "support/models.h"
#include "support/pretend.h"
#include "support/statistics.h"

namespace fulgur::test {
namespace {

using ::testing::Contains;
using ::testing::Gt;
using ::testing::IsSupersetOf;

std::set<std::string> keys_of(const MemoryLogger& logger) {
  const auto keys = std::views::keys(logger.series);
  return {keys.begin(), keys.end()};
}

TEST(Devices, ThatAreNotThereListThoseThatAre) {
  EXPECT_ERROR("no pretend device 2. This machine and this LibTorch have: cpu, ",
               Trainer({.accelerator = std::make_shared<Pretend>(), .devices = 3}));
  EXPECT_ERROR("pretend 0, pretend 1", Trainer({.accelerator = std::make_shared<Pretend>(), .devices = {5}}));
  EXPECT_ERROR("no cuda device 99", Trainer({.accelerator = "cuda", .devices = {99}}));
  EXPECT_ERROR("Did you mean \"cuda\"", Trainer({.accelerator = "cudda"}));
  EXPECT_ERROR("twice", Trainer({.devices = {0, 0}}));
  EXPECT_EQ(Trainer({.accelerator = std::make_shared<Pretend>()}).world_size(), 2);
}

TEST(DeviceStatsMonitor, LogsOnlyKeysOfTheCatalogueAndOnlyOnLoggingSteps) {
  const auto visible = visible_gpus("2,0");
  const auto accelerator = std::make_shared<Pretend>();
  Trainer trainer(quiet({.accelerator = accelerator, .devices = {1}, .log_every_n_steps = 3, .max_epochs = 1}));
  const auto logger = trainer.add<MemoryLogger>();
  trainer.add<DeviceStatsMonitor>({.cpu_stats = true});
  trainer.add<ThroughputMonitor>();
  Probe model;
  trainer.fit(model, numbers_loader(7), numbers_loader(3));
  trainer.test(model, numbers_loader(4), {.verbose = false});

  EXPECT_EQ(accelerator->samples, 2 * (2 + 1 + 1));
  EXPECT_THAT(logger->series["DeviceStatsMonitor.on_train_batch_end/memory.used (MB)"],
              ElementsAre(Pair(2, 1000), Pair(5, 1000)));
  EXPECT_THAT(logger->series["train/samples_per_sec"], ElementsAre(Pair(2, Gt(0)), Pair(5, Gt(0)), Pair(7, Gt(0))));
  EXPECT_THAT(keys_of(*logger), IsSupersetOf({"DeviceStatsMonitor.on_train_batch_start/data_wait_time",
                                              "DeviceStatsMonitor.on_train_batch_start/between_steps_time",
                                              "DeviceStatsMonitor.on_validation_batch_end/step_time",
                                              "DeviceStatsMonitor.on_test_batch_start/cpu_vm_percent",
                                              "validate/batches_per_sec", "test/samples_per_sec"}));
  for (const std::string& key : keys_of(*logger))
    EXPECT_NE(detail::find_statistic(key.substr(key.find('/') + 1)), nullptr) << key;
}

TEST(DeviceStatsMonitor, NeedsALoggerButNoWorkingSensor) {
  const auto accelerator = std::make_shared<Pretend>();
  accelerator->broken = true;
  Trainer trainer(quiet({.accelerator = accelerator, .devices = 1, .log_every_n_steps = 1, .max_epochs = 1}));
  trainer.add<DeviceStatsMonitor>();
  Probe model;
  EXPECT_ERROR("no logger", trainer.fit(model, numbers_loader(1)));
  const auto logger = trainer.add<MemoryLogger>();
  trainer.fit(model, numbers_loader(1));
  EXPECT_THAT(keys_of(*logger), ElementsAre(HasSubstr("step_time"), HasSubstr("data_wait_time")));
}

TEST(LogGpuMemory, NamesTheDeviceInUseThoughTheModuleLogsNothing) {
  const auto visible = visible_gpus("0,2");
  Trainer trainer(quiet(
      {.accelerator = std::make_shared<Pretend>(), .devices = {1}, .log_gpu_memory = GpuMemory::All, .max_epochs = 1}));
  Probe model;
  trainer.fit(model, numbers_loader(2));
  EXPECT_THAT(trainer.logged_metrics(), ElementsAre(Pair("gpu_id: 1/memory.used (MB)", 3000)));
  EXPECT_NE(detail::find_statistic(trainer.logged_metrics().begin()->first), nullptr);
}

TEST(LogGpuMemory, WarnsOnceWithoutAGpu) {
  Trainer trainer(
      quiet({.accelerator = "cpu", .log_every_n_steps = 1, .log_gpu_memory = GpuMemory::MinMax, .max_epochs = 2}));
  Probe model;
  EXPECT_EQ(stderr_of([&] { trainer.fit(model, numbers_loader(3)); }),
            "fulgur: warning: log_gpu_memory is set, but this run has no GPU whose memory can be read.\n");
  EXPECT_THAT(trainer.logged_metrics(), IsEmpty());
}

TEST(Profiler, SimpleCountsEachPartOfAStep) {
  Probe model;
  const std::string table = stdout_of(
      [&] { Trainer(quiet({.max_epochs = 1, .profiler = Profiling::Simple})).fit(model, numbers_loader(7)); });
  for (const std::string part : {"training_step", "backward", "the optimizer's step", "on_train_batch_end"}) {
    EXPECT_THAT(table, ::testing::ContainsRegex("\n" + part + " +7 "));
  }
  EXPECT_THAT(table, HasSubstr("a data loader"));
}

TEST(Profiler, TraceHasTheChosenBatches) {
  const Scratch scratch;
  Probe model;
  Trainer(quiet({.default_root_dir = scratch.path(), .max_epochs = 2, .profiler = Profiling::Trace}))
      .fit(model, numbers_loader(4));
  const std::string trace = read_file(scratch / "fit-rank0.trace.json");
  int steps = 0;
  for (std::size_t at = 0; (at = trace.find("\"training_step\"", at + 1)) != std::string::npos;) ++steps;
  EXPECT_EQ(steps, 3);
  EXPECT_THAT(trace, HasSubstr("aten::addmm"));
}

TEST(Context, SendsImagesAndHistogramsToTheLoggers) {
  struct Gallery : MemoryLogger {
    void log_image(std::string_view, const Image& given, std::int64_t) override { image = given; }
    void log_histogram(std::string_view, std::span<const double> given, std::int64_t) override {
      numbers.assign(given.begin(), given.end());
    }
    Image image;
    std::vector<double> numbers;
  };
  Trainer trainer(quiet({.max_epochs = 1}));
  const auto gallery = trainer.add<Gallery>();
  Probe model;
  model.in_training = [&](const torch::Tensor&, const Step&) {
    model.context().log_image("image", torch::tensor({0., 1., 0.5, 7., -1., 0.2}).view({3, 1, 2}));
    model.context().log_histogram("histogram", numbers(2));
    EXPECT_ERROR("up to 4 channels", model.context().log_image("image", torch::zeros({8, 8, 3})));
  };
  trainer.fit(model, numbers_loader(1));
  EXPECT_THAT(gallery->image, ::testing::FieldsAre(ElementsAre(0, 128, 0, 255, 255, 51), 3, 1, 2));
  EXPECT_THAT(gallery->numbers, Contains(1));
}

}  // namespace
}  // namespace fulgur::test
