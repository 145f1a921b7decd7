#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

template <class Options>
void expect_alphabetical() {
  std::vector<std::string> names;
  for (const std::string_view name : boost::pfr::names_as_array<Options>()) {
    std::ranges::transform(name, std::back_inserter(names.emplace_back()), [](char c) { return std::tolower(c); });
  }
  EXPECT_TRUE(std::ranges::is_sorted(names)) << c10::demangle_type<Options>();
}

template <class... Options>
void expect_all_alphabetical() {
  (expect_alphabetical<Options>(), ...);
}

TEST(Options, AreInAlphabeticalOrder) {
  using namespace optim;
  expect_all_alphabetical<AdagradOptions, AdamOptions, AdamWOptions, BackwardOptions, CosineAnnealingLROptions,
                          CosineAnnealingWarmRestartsOptions, CSVLoggerOptions, DataLoaderOptions, EarlyStoppingOptions,
                          EvaluateOptions, ModelCheckpointOptions, LambdaCallbackOptions, LearningRateMonitorOptions,
                          LinearLROptions, LogOptions, MultiStepLROptions, OneCycleLROptions, PredictOptions,
                          ReduceLROnPlateauOptions, RMSpropOptions, ScheduleOptions, SequentialLROptions, SGDOptions,
                          StepLROptions, TimerOptions, TokenBudgetSamplerOptions, TrainerOptions,
                          WeightedRandomSamplerOptions>();
}

TEST(Options, ImpossibleOnesAreRefusedByTheConstructor) {
  EXPECT_ERROR("accumulate_grad_batches is 0. Set it to 1 or more", Trainer({.accumulate_grad_batches = 0}));
  EXPECT_ERROR("gradient_clip_val is nan", Trainer({.gradient_clip_val = NAN}));
  EXPECT_ERROR("limit_train_batches is 1.5", Trainer({.limit_train_batches = 1.5}));
  EXPECT_ERROR("limit_val_batches is -1", Trainer({.limit_val_batches = -1}));
  EXPECT_ERROR("max_epochs is -2", Trainer({.max_epochs = -2}));
  EXPECT_ERROR("val_check_interval is 0", Trainer({.val_check_interval = 0}));
  EXPECT_ERROR("Give a count", Trainer({.check_val_every_n_epoch = std::nullopt, .val_check_interval = 0.5}));
}

/// The error of a fit that must fail before any step has run.
std::string early_error(TrainerOptions options, const DataLoader<Tensor>& train, const DataLoaders<Tensor>& val,
                        const std::function<void(Probe&)>& prepare = {}) {
  Probe model;
  model.in_training = model.in_evaluation = [](auto&&...) { ADD_FAILURE() << "a step ran"; };
  if (prepare) prepare(model);
  options.max_epochs = 1;
  return error_of([&] { Trainer(quiet(options)).fit(model, train, val); });
}

TEST(Trainer, DataThatDoesNotFitTheOptionsIsRefusedBeforeAnyStep) {
  const auto four = numbers_loader(4);
  EXPECT_THAT(early_error({}, numbers_loader(0), four), HasSubstr("the training loader has no batches"));
  EXPECT_THAT(early_error({}, {numbers(3), {.batch_size = 4, .drop_last = true}}, four), HasSubstr("drop_last"));
  EXPECT_THAT(early_error({}, four, {four, numbers_loader(0)}), HasSubstr("validation loader 1 has no batches"));
  EXPECT_THAT(early_error({.limit_val_batches = 0.1}, four, four), HasSubstr("less than one of the 4 batches"));
  EXPECT_THAT(early_error({.val_check_interval = 5}, four, four), HasSubstr("an epoch has only 4 batches"));
}

TEST(Trainer, OptimizersThatDoNotFitTheOptionsAreRefusedBeforeAnyStep) {
  const auto four = numbers_loader(4);
  const auto manual = [](Probe& model) { model.manual = true; };
  const auto two = [](Probe& model) {
    model.optimization = [&] {
      return Optimization(optim::SGD(model.parameters())).add_optimizer(optim::SGD(model.parameters()));
    };
  };
  const auto blind = [](Probe& model) {
    model.optimization = [&] { return Optimization(optim::SGD(model.parameters()), optim::ReduceLROnPlateau()); };
  };
  EXPECT_THAT(early_error({.accumulate_grad_batches = 2}, four, four, manual), HasSubstr("optimizes manually"));
  EXPECT_THAT(early_error({.gradient_clip_val = 1}, four, four, manual), HasSubstr("clip_grad_norm"));
  EXPECT_THAT(early_error({}, four, four, two), HasSubstr("Override automatic_optimization()"));
  EXPECT_THAT(early_error({}, four, four, blind), HasSubstr("needs a value to watch"));
}

class TrainsOnly : public Module<Tensor> {
 public:
  int steps = 0;

 private:
  Loss training_step(const Tensor&, const Step&) override {
    ++steps;
    return weight_.sum();
  }
  Optimization configure_optimizers() override { return optim::SGD(parameters()); }

  Tensor weight_ = register_parameter("weight", torch::ones({1}));
};

TEST(Trainer, AMissingStepIsFoundBeforeTraining) {
  TrainsOnly model;
  Trainer trainer(quiet({.max_epochs = 1, .num_sanity_val_steps = 0}));
  EXPECT_ERROR("has no validation_step", trainer.fit(model, numbers_loader(1), numbers_loader(1)));
  EXPECT_ERROR("has no test_step", trainer.test(model, numbers_loader(1)));
  EXPECT_ERROR("has no predict_step", trainer.predict(model, numbers_loader(1)));
  EXPECT_EQ(model.steps, 0);

  Module<Tensor>& base = model;
  trainer.fit(base, numbers_loader(1));
  EXPECT_EQ(model.steps, 1);
  EXPECT_ERROR("has no test_step", trainer.test(base, numbers_loader(1)));
}

TEST(Trainer, ABadLossIsExplained) {
  struct Returns : Probe {
    Loss training_step(const Tensor&, const Step&) override { return loss; }
    Tensor loss;
  } model;
  Trainer trainer(quiet({.max_epochs = 1}));
  model.loss = model.layer(numbers(3));
  EXPECT_ERROR("the loss has the shape [3, 1]", trainer.fit(model, numbers_loader(1)));
  model.loss = torch::ones({});
  EXPECT_ERROR("Check for detach()", trainer.fit(model, numbers_loader(1)));
}

TEST(Trainer, AfterAnExceptionHooksRunLogsAreWrittenAndItCanGoOn) {
  const Scratch root;
  Probe model;
  bool broken = true;
  model.in_training = [&](const Tensor&, const Step& step) {
    if (broken && step.batch_idx == 2) throw std::logic_error("mine");
    model.log("x", step.batch_idx);
  };
  Trainer trainer(quiet({.log_every_n_steps = 1, .max_epochs = 1}));
  trainer.add<CSVLogger>({.save_dir = root.path()});
  const auto logger = trainer.add<MemoryLogger>();
  std::exception_ptr reported;
  trainer.add<LambdaCallback>({.on_exception = [](Context&, const Event&) { throw std::runtime_error("second"); }});
  trainer.add<LambdaCallback>({.on_exception = [&](Context&, const Event& event) { reported = event.exception; }});

  const std::string warning = stderr_of([&] { EXPECT_THROW(trainer.fit(model, numbers_loader(3)), std::logic_error); });
  EXPECT_THAT(warning, HasSubstr("on_exception failed too: second"));
  ASSERT_TRUE(reported);
  EXPECT_THROW(std::rethrow_exception(reported), std::logic_error);
  EXPECT_EQ(read_file(trainer.log_dir() / "metrics.csv"), "epoch,step,x\n0,0,0\n0,1,1\n");

  broken = false;
  trainer.fit(model, numbers_loader(3));
  EXPECT_EQ(trainer.global_step(), 5);
  EXPECT_THAT(logger->endings, ElementsAre(Status::Failed, Status::Success));
  EXPECT_ERROR("there is no run", model.context());
}

TEST(Trainer, CantBeCalledFromItsOwnHooks) {
  Probe model;
  Trainer trainer(quiet({.max_epochs = 1}));
  model.in_training = [&](auto&&...) { trainer.test(model, numbers_loader(1)); };
  EXPECT_ERROR("from a hook or step of the same Trainer", trainer.fit(model, numbers_loader(1)));
}

struct ModelSettings {
  int batch_size = 8;
  double lr = 0.5;
};

struct DataSettings {
  int batch_size;
  std::string name = "digits";
};

struct DescribedData : DataModule<Tensor> {
  explicit DescribedData(int batch_size) { save_hyperparameters(DataSettings{.batch_size = batch_size}); }
  DataLoader<Tensor> train_dataloader() override { return numbers_loader(2); }
};

TEST(Trainer, LogsToCSVByDefaultWithTheHyperparametersOfModelAndData) {
  const Scratch root;
  Probe model;
  model.save_hyperparameters(ModelSettings());
  model.in_training = [&](auto&&...) { model.log("x", 1, {.on_epoch = true}); };
  DescribedData data(8);
  Trainer trainer(on_test_device({.default_root_dir = root.path(), .max_epochs = 1}));
  EXPECT_THAT(stdout_of([&] { trainer.fit(model, data); }),
              AllOf(HasSubstr("2 parameters"), HasSubstr("Epoch 0: 2/2")));
  EXPECT_EQ(read_file(root / "fulgur_logs/version_0/metrics.csv"), "epoch,step,x_epoch\n0,1,1\n");
  EXPECT_EQ(read_file(root / "fulgur_logs/version_0/hparams.yaml"), "batch_size: 8\nlr: 0.5\nname: digits\n");

  DescribedData other(16);
  EXPECT_ERROR(R"("batch_size" is 8 in the module and 16 in the data module)",
               Trainer(quiet({.max_epochs = 1})).fit(model, other));
}

TEST(Trainer, FastDevRunRunsALittleOfEverythingAndStoresNothing) {
  const Scratch root;
  Probe model;
  int evaluated = 0;
  model.in_evaluation = [&](auto&&...) { ++evaluated; };
  Trainer trainer(on_test_device({.default_root_dir = root.path(), .fast_dev_run = 2}));
  trainer.add<LearningRateMonitor>();
  stdout_of([&] { trainer.fit(model, numbers_loader(9), numbers_loader(9)); });
  EXPECT_EQ(trainer.global_step(), 2);
  EXPECT_EQ(evaluated, 2);
  EXPECT_TRUE(std::filesystem::is_empty(root.path()));
}

TEST(Trainer, PrintsResultsWithAColumnForEachLoader) {
  Probe model;
  model.in_evaluation = [&](const Tensor& batch, const Step& step) {
    model.log("mean", batch.mean());
    if (step.dataloader_idx == 1) model.log("second", 7);
  };
  EXPECT_EQ(stdout_of([&] { Trainer(quiet()).test(model, {numbers_loader(2), numbers_loader(3)}); }),
            "Test metric  Loader 0  Loader 1\n"
            "-----------  --------  --------\n"
            "mean              0.5         1\n"
            "second                        7\n");
}

}  // namespace
}  // namespace fulgur::test
