#include <malloc.h>

#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

Scalars validate(Probe& model, const DataLoaders<Tensor>& loaders) {
  return Trainer(quiet()).validate(model, loaders, {.verbose = false}).at(0);
}

TEST(Logging, TheEpochMeanIsWeightedByBatchSize) {
  Probe model;
  model.in_evaluation = [&](const Tensor&, const Step& step) {
    model.log("acc", std::array{0.7, 0.8, 0.9}.at(step.batch_idx));
  };
  EXPECT_NEAR(validate(model, numbers_loader(522, 256)).at("acc"), 0.752874, 1e-6);
}

TEST(Logging, SumsAreKeptInDouble) {
  Probe model;
  model.in_evaluation = [&](const Tensor&, const Step& step) {
    model.log("sum", torch::tensor(step.batch_idx == 0 ? 1e8F : 1.0F), {.reduce_fx = Reduce::Sum});
  };
  EXPECT_EQ(validate(model, numbers_loader(4)).at("sum"), 100'000'003);
}

TEST(Logging, NaNSurvivesEveryReductionButHasNoWeightInAnEmptyBatch) {
  Probe model;
  model.in_evaluation = [&](const Tensor&, const Step& step) {
    const bool middle = step.batch_idx == 1;
    model.log("min", middle ? NAN : 1, {.reduce_fx = Reduce::Min});
    model.log("max", middle ? NAN : 1, {.reduce_fx = Reduce::Max});
    model.log("masked", middle ? NAN : 1, {.batch_size = middle ? 0 : 1});
  };
  EXPECT_THAT(validate(model, numbers_loader(3)),
              ElementsAre(Pair("masked", 1), Pair("max", ::testing::IsNan()), Pair("min", ::testing::IsNan())));
}

TEST(Logging, AHundredThousandStepsKeepMemoryFlatAndNoGraphAlive) {
  Probe model;
  model.manual = true;
  std::size_t early = 0;
  std::size_t late = 0;
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> input(Tensor().getIntrusivePtr());
  model.in_training = [&](const Tensor&, const Step& step) {
    ASSERT_TRUE(input.expired());
    const Tensor leaf = torch::ones({1}).requires_grad_();
    input = decltype(input)(leaf.getIntrusivePtr());
    model.log("loss", leaf * 2, {.on_epoch = true, .on_step = false});
    if (step.batch_idx == 1000) early = mallinfo2().uordblks;
    if (step.batch_idx == 99'998) late = mallinfo2().uordblks;
  };
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.fit(model, numbers_loader(100'000));
  EXPECT_EQ(trainer.callback_metrics().at("loss"), 2);
  EXPECT_LT(late, early + 50'000) << "that is more than half a byte a step";
}

// A tensor on the meta device has no data, so reading it back throws.
TEST(Logging, ADeviceTensorIsReadOnlyWhenSomethingShowsOrStoresIt) {
  const auto fit = [](LogOptions options, std::int64_t log_every_n_steps) {
    Probe model;
    model.in_training = [&](auto&&...) {
      model.log("far", torch::ones({}, torch::kMeta), options);
      model.log("near", 1.0);
    };
    Trainer trainer(quiet({.log_every_n_steps = log_every_n_steps, .max_epochs = 2}));
    trainer.add<MemoryLogger>();
    trainer.add<EarlyStopping>({.monitor = "near"});
    trainer.fit(model, numbers_loader(3));
  };
  EXPECT_NO_THROW(fit({.logger = false, .on_epoch = true}, 1));
  EXPECT_NO_THROW(fit({.logger = false, .on_epoch = true, .reduce_fx = Reduce::Max}, 1));
  EXPECT_NO_THROW(fit({}, 50));
  EXPECT_THROW(fit({}, 1), c10::Error);
}

TEST(Logging, AValueIsTakenAsItWasWhenLogged) {
  Probe model;
  model.in_training = [&](auto&&...) {
    const Tensor reused = torch::ones({1, 1}, torch::kLong);
    model.log("count", reused);
    reused.zero_();
  };
  Trainer trainer(quiet({.max_steps = 1}));
  trainer.fit(model, numbers_loader(1));
  EXPECT_EQ(trainer.callback_metrics().at("count"), 1);
}

TEST(Logging, CallbacksLogWithEachHooksDefaults) {
  Probe model;
  Trainer trainer(quiet({.log_every_n_steps = 1, .max_epochs = 1}));
  const auto logger = trainer.add<MemoryLogger>();
  const auto log_as = [](const char* key) {
    return [key](Context& context, const Event& event) { context.log_dict({{key, event.step.batch_idx}}); };
  };
  trainer.add<LambdaCallback>({.on_after_backward = log_as("backward"),
                               .on_train_start = log_as("start"),
                               .on_validation_batch_end = log_as("val")});
  trainer.fit(model, numbers_loader(2), numbers_loader(3));
  EXPECT_THAT(logger->series["backward"], ElementsAre(Pair(0, 0), Pair(1, 1)));
  EXPECT_THAT(logger->series["start"], ElementsAre(Pair(1, 0)));
  EXPECT_THAT(logger->series["val"], ElementsAre(Pair(1, 1)));
  EXPECT_THAT(trainer.logged_metrics(), ElementsAre(Key("backward"), Key("start"), Key("val")));
}

TEST(Logging, LoadersShareAKeyWithoutTheSuffix) {
  Probe model;
  model.in_evaluation = [&](const Tensor&, const Step& step) {
    model.log_dict(std::map<std::string, std::int64_t>{{"own", step.dataloader_idx}});
    model.log("shared", step.dataloader_idx, {.add_dataloader_idx = false});
  };
  EXPECT_THAT(Trainer(quiet()).test(model, {numbers_loader(1), numbers_loader(3)}, {.verbose = false}),
              ElementsAre(ElementsAre(Pair("own/dataloader_idx_0", 0), Pair("shared", 0.75)),
                          ElementsAre(Pair("own/dataloader_idx_1", 1), Pair("shared", 0.75))));
}

TEST(Logging, BadUseIsExplained) {
  const auto error_in_step = [](const std::function<void(Probe&)>& code) {
    Probe model;
    model.in_evaluation = [&](auto&&...) { code(model); };
    return error_of([&] { validate(model, numbers_loader(1)); });
  };
  EXPECT_THAT(error_in_step([](Probe& m) { m.log("x", torch::ones({2, 3})); }),
              HasSubstr(R"("x" has the shape [2, 3])"));
  EXPECT_THAT(error_in_step([](Probe& m) { m.log("x", Tensor()); }), HasSubstr("undefined"));
  EXPECT_THAT(error_in_step([](Probe& m) { m.log("x", 1, {.on_epoch = false}); }), HasSubstr("would go nowhere"));
  EXPECT_THAT(error_in_step([](Probe& m) { m.log("x/dataloader_idx_0", 1); }), HasSubstr("names a loader"));
  EXPECT_THAT(error_in_step([](Probe& m) {
                m.log("x", 1);
                m.log("x", 1, {.reduce_fx = Reduce::Sum});
              }),
              HasSubstr("twice in validation_step with different options"));
}

TEST(Logging, TheWrongHookIsNamed) {
  const auto fit_with = [](LambdaCallbackOptions hooks) {
    Probe model;
    Trainer trainer(quiet({.max_epochs = 1}));
    trainer.add<LambdaCallback>(std::move(hooks));
    trainer.fit(model, numbers_loader(1));
  };
  const auto log_step = [](Context& context, const Event&) { context.log("x", 1, {.on_step = true}); };
  EXPECT_ERROR("can't be logged in on_train_end", fit_with({.on_train_end = log_step}));
  EXPECT_ERROR("on_step set in on_train_epoch_end", fit_with({.on_train_epoch_end = log_step}));
}

TEST(Logging, ABatchWithoutTensorsNeedsABatchSize) {
  struct Reader : Module<std::string> {
    void test_step(const std::string&, const Step&) override { log("x", 1); }
  } model;
  const DataLoader words(Generated<std::string>(1, [](const Draw&) { return "word"; }), {.batch_size = std::nullopt});
  EXPECT_ERROR("Set batch_size in the log options", Trainer(quiet()).test(model, words));
}

}  // namespace
}  // namespace fulgur::test
