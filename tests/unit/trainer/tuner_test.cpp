#include "support/backbone.h"
#include "support/counting.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

DataLoader<Tensor> thousand(std::int64_t batch_size) { return {numbers(1000).sin(), {.batch_size = batch_size}}; }

/// The size that is found if `run_out` is called for each batch above `limit`.
std::int64_t size_within(
    std::int64_t limit, const ScaleBatchSizeOptions& options,
    const std::function<void()>& run_out = [] { throw std::bad_alloc(); }) {
  Probe model;
  model.in_training = model.in_evaluation = [&](const Tensor& batch, const Step&) {
    if (batch.size(0) > limit) run_out();
  };
  Trainer trainer(on_test_device());
  return Tuner(trainer).scale_batch_size(model, thousand, options);
}

TEST(Tuner, LeavesEverythingAsItWasHoweverItEnds) {
  const Scratch root;
  seed_everything(1);
  Backboned model;
  const auto optimizer = std::make_shared<optim::Adam>(model.parameters());
  model.optimization = [&] { return Optimization(optimizer, optim::ReduceLROnPlateau(), {.monitor = "output"}); };
  model.forward(numbers(4)).sum().backward();
  optimizer->step();
  model.backbone[3]->eval();
  const auto everything = [&] {
    const State state = optimizer->state_dict();
    return std::tuple(contents(model), model.head->weight.const_data_ptr(), values(model.head->weight.grad()),
                      model.is_training(), model.backbone[3]->is_training(), optimizer->lr(0),
                      contents(state.at("state").entries().at(0).second),
                      values(at::detail::getDefaultCPUGenerator().get_state().narrow(0, 24, 4992)));
  };
  const auto before = everything();

  Trainer trainer(on_test_device(
      {.audit = true, .default_root_dir = root.path(), .max_epochs = 1, .precision = Precision::True64}));
  const Tuner tuner(trainer);
  EXPECT_EQ(tuner.lr_find(model, waves(), {.early_stop_threshold = std::nullopt, .num_training = 20}).lr.size(), 20);
  EXPECT_EQ(everything(), before);
  EXPECT_EQ(tuner.scale_batch_size(model, thousand, {.max_val = 12}), 12);
  EXPECT_EQ(everything(), before);

  model.in_training = [&](const Tensor&, const Step& step) {
    model.eval();
    if (step.batch_idx == 2) throw Error("broken");
  };
  EXPECT_ERROR("broken", tuner.lr_find(model, waves()));
  EXPECT_EQ(everything(), before);
  EXPECT_ERROR("broken", tuner.scale_batch_size(model, thousand));
  EXPECT_EQ(everything(), before);
  EXPECT_EQ(trainer.global_step(), 0);
  EXPECT_TRUE(std::filesystem::is_empty(root.path()));
}

TEST(Tuner, LeavesALayerThatSetupMadeLikeTheOthers) {
  struct Growing : Probe {
    void setup(Context&, const Event&) override { late = register_module("late", torch::nn::Linear(1, 1)); }
    torch::nn::Linear late = nullptr;
  };
  for (const Stage method : {Stage::Fit, Stage::Test}) {
    Growing model;
    Trainer trainer(on_test_device({.precision = Precision::True64}));
    Tuner(trainer).scale_batch_size(model, thousand, {.max_trials = 1, .method = method});
    EXPECT_TRUE(model.late->weight.options().type_equal(model.layer->weight.options())) << model.late->weight;
    EXPECT_EQ(model.late(model.layer(numbers(1))).scalar_type(), torch::kFloat);
  }
}

TEST(Tuner, SweepsTheLearningRateUntilTheLossDiverges) {
  seed_everything(1);
  Probe model;
  std::vector<double> used;
  model.in_training = [&](auto&&...) { used.push_back(model.context().optimizer().lr(0)); };
  Trainer trainer(on_test_device());
  const LrCurve curve = Tuner(trainer).lr_find(model, thousand(100), {.max_lr = 1e3, .min_lr = 1e-4});
  EXPECT_EQ(curve.lr, used);
  EXPECT_EQ(curve.lr.front(), 1e-4);
  EXPECT_LT(curve.lr.size(), 100);
  EXPECT_GT(curve.loss.back(), 4 * std::ranges::min(curve.loss));
  EXPECT_LT(curve.suggestion().value(), 1);
  EXPECT_ERROR("min_lr is 2", Tuner(trainer).lr_find(model, thousand(100), {.min_lr = 2}));
}

// This regression's loss doesn't move at rates below 1e-3, and with batches of 4 it diverges above 0.3.
TEST(Tuner, SuggestsARateAtWhichTheLossFallsAlsoOnNoisyBatches) {
  for (int seed = 0; seed < 8; ++seed) {
    seed_everything(seed);
    Counting model;
    model.w.set_data(torch::randn({8}));
    model.loss = [&](const torch::Tensor& batch, const Step&) { return batch.mv(model.w).square().mean(); };
    Trainer trainer(on_test_device());
    const LrCurve curve = Tuner(trainer).lr_find(model, DataLoader(torch::randn({400, 8}), {.batch_size = 4}));
    EXPECT_THAT(curve.suggestion(), ::testing::Optional(AllOf(::testing::Gt(1e-3), ::testing::Lt(0.3)))) << seed;
  }
  EXPECT_EQ((LrCurve{.batch_loss = std::vector(50, 0.1), .lr = std::vector(50, 1.0)}).suggestion(), std::nullopt);
}

TEST(Tuner, FindsTheLargestBatchThatFits) {
  EXPECT_EQ(size_within(100, {}), 64);
  EXPECT_EQ(size_within(100, {.init_val = 600}), 75);
  EXPECT_EQ(size_within(100, {.max_trials = 3}), 8);
  EXPECT_EQ(size_within(100, {.method = Stage::Validate}), 64);
  EXPECT_EQ(size_within(100, {.method = Stage::Test}), 64);
  EXPECT_EQ(size_within(100, {.margin = 0, .mode = ScaleMode::Binsearch}), 100);
  EXPECT_EQ(size_within(100, {.mode = ScaleMode::Binsearch}), 95);
  EXPECT_EQ(size_within(5000, {}), 1024);
  EXPECT_ERROR("memory ran out at every size", size_within(0, {}));
}

TEST(Tuner, TellsLackOfMemoryFromOtherErrors) {
  EXPECT_EQ(size_within(9, {}, [] { C10_THROW_ERROR(OutOfMemoryError, "full"); }), 8);
  EXPECT_EQ(size_within(9, {}, [] { torch::empty({std::int64_t{1} << 58U}); }), 8);
  EXPECT_THROW(size_within(9, {}, [] { torch::ones({2}).view({3}); }), c10::Error);
}

}  // namespace
}  // namespace fulgur::test
