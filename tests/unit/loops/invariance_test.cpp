// Training's bits depend on the seed and the training options alone.

#include <rapidcheck.h>

#include "distributed/ordered_sum.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

namespace nn = torch::nn;
using torch::Tensor;

struct Noisy : Probe {
  Tensor loss_of(const Tensor& batch) {
    return (out(torch::dropout(norm(in(batch)), 0.3, true)) - layer(batch)).square().mean();
  }

  Loss training_step(const Tensor& batch, const Step&) override {
    const Tensor loss = loss_of(batch);
    log("loss", loss, {.on_epoch = true, .sync_dist = true});
    return loss;
  }

  void validation_step(const Tensor& batch, const Step&) override { log("val_loss", loss_of(batch)); }
  Optimization configure_optimizers() override { return {optim::AdamW(parameters()), optim::StepLR({.step_size = 1})}; }

  nn::Linear in = register_module("in", nn::Linear(1, 4));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(4));
  nn::Linear out = register_module("out", nn::Linear(4, 1));
};

std::vector<double> trained(TrainerOptions options, std::int64_t workers, const std::function<void(Trainer&)>& equip) {
  const Scratch scratch;
  seed_everything(3);
  options.default_root_dir = scratch.path();
  options.max_epochs = 2;
  const Generated<> samples(30, [](const Draw& draw) { return torch::rand({1}, draw.generator()); });
  Noisy model;
  Trainer trainer(options);
  equip(trainer);
  stdout_of([&] {
    trainer.fit(model, DataLoader(samples, {.batch_size = 2, .num_workers = workers, .shuffle = true}),
                DataLoader(samples, {.batch_size = 15, .num_workers = workers}));
  });
  std::vector<double> bits = values(torch::rand({1}));
  const State weights = state_dict(model);
  for (const auto& [name, tensor] : weights.entries())
    std::ranges::copy(values(tensor.as<Tensor>()), std::back_inserter(bits));
  return bits;
}

TEST(Training, IsUnchangedByWhatOnlyWatchesIt) {
  const auto property = [] {
    const auto pick = [](int from, int to) { return *rc::gen::resize(100, rc::gen::inRange(from, to + 1)); };
    const TrainerOptions training{
        .accumulate_grad_batches = pick(1, 3),
        .gradient_clip_val = pick(0, 1) * 0.1,
        .virtual_ranks = *rc::gen::element(std::optional<std::int64_t>(), std::optional<std::int64_t>(3))};
    TrainerOptions watched = on_test_device(training);
    watched.audit = pick(0, 1) == 1;
    watched.check_val_every_n_epoch = pick(1, 2);
    watched.log_every_n_steps = pick(0, 4);
    watched.num_sanity_val_steps = pick(0, 2);
    if (pick(0, 1) == 1) watched.profiler = Profiling::Simple;
    watched.save_in_background = pick(0, 1) == 1;
    watched.val_check_interval = pick(1, 5);
    const auto equip = [&](Trainer& trainer) {
      if (pick(0, 1) == 1) trainer.add<ModelCheckpoint>({.every_n_train_steps = pick(2, 5)});
      if (pick(0, 1) == 1) trainer.add<TensorBoardLogger>({.save_dir = trainer.options().default_root_dir});
      if (pick(0, 1) == 1) trainer.add<DeviceStatsMonitor>();
      if (pick(0, 1) == 1) trainer.add<LearningRateMonitor>();
      if (pick(0, 1) == 1) trainer.add<ThroughputMonitor>();
    };
    TrainerOptions bare = quiet(training);
    bare.limit_val_batches = 0;
    RC_ASSERT(trained(watched, pick(0, 3), equip) == trained(bare, 0, [](Trainer&) {}));
  };
  EXPECT_TRUE(rc::check(property));
}

TEST(VirtualRanks, AverageLikeOneLargerBatch) {
  const auto train = [](std::optional<std::int64_t> ranks) {
    seed_everything(0);
    Probe model;
    Trainer(quiet({.max_epochs = 2, .virtual_ranks = ranks}))
        .fit(model, DataLoader(numbers(12).sin(), {.batch_size = 6 / ranks.value_or(1), .shuffle = true}));
    return values(nn::utils::parameters_to_vector(model.parameters()));
  };
  EXPECT_THAT(train(3), ::testing::Pointwise(DoubleNear(1e-7), train(std::nullopt)));
}

TEST(VirtualRanks, HaveTheirOwnShardsStreamsAndBuffers) {
  Probe model;
  const Tensor total = model.register_buffer("total", torch::zeros({}));
  std::vector<double> totals;
  std::set<double> draws;
  model.in_training = [&](const Tensor& batch, const Step&) {
    EXPECT_EQ(batch.item<int>() % 2, model.context().virtual_rank());
    totals.push_back(total.add_(batch.sum()).item<double>());
    draws.insert(torch::rand({}).item<double>());
  };
  Trainer trainer(quiet({.max_epochs = 1, .virtual_ranks = 2}));
  trainer.add<LambdaCallback>({.on_train_batch_end = [&](const Context& context, const Event&) {
    if (context.global_step() == 2) total.fill_(100);
  }});
  trainer.fit(model, numbers_loader(6));
  EXPECT_THAT(totals, ElementsAre(0, 1, 2, 4, 104, 105));
  EXPECT_EQ(draws.size(), 6);
}

TEST(VirtualRanks, RefuseWhatTheyCannotCarry) {
  Probe model;
  EXPECT_ERROR("divisor", Trainer(quiet({.devices = 3, .virtual_ranks = 4})));
  EXPECT_ERROR("sync_batchnorm", Trainer({.sync_batchnorm = true, .virtual_ranks = 4}));
  Trainer trainer(quiet({.max_epochs = 1, .virtual_ranks = 2}));
  EXPECT_ERROR("can't share a stream", trainer.fit(model, DataLoader(Counter(4), {})));
  model.manual = true;
  EXPECT_ERROR("optimize automatically", trainer.fit(model, numbers_loader(4)));
}

TEST(OrderedSum, HoldsAsManyTermsAsTheirCountHasBits) {
  detail::OrderedSum sum({}, 100);
  std::vector<c10::weak_intrusive_ptr<at::TensorImpl, at::UndefinedTensorImpl>> given;
  for (unsigned count = 1; count <= 100; ++count) {
    std::vector term{torch::ones({1})};
    given.emplace_back(term[0].getIntrusivePtr());
    sum.add(std::move(term));
    EXPECT_EQ(std::ranges::count_if(given, [](const auto& one) { return !one.expired(); }), std::popcount(count));
  }
  EXPECT_EQ(sum.finish().at(0).item<int>(), 100);
}

TEST(Conditions, AreRecordedAndComparedOnResuming) {
  const Scratch scratch;
  Probe model;
  const auto fit = [&](std::int64_t epochs, std::int64_t threads) {
    Trainer trainer(on_test_device({.default_root_dir = scratch.path(), .max_epochs = epochs, .num_threads = threads}));
    return stderr_of([&] { trainer.fit(model, numbers_loader(2), {.ckpt_path = "last"}); });
  };
  fit(1, 1);
  EXPECT_THAT(read_file(scratch / "fulgur_logs/version_0/environment.yaml"),
              AllOf(HasSubstr("threads: 1"), HasSubstr("cpu_capability")));
  EXPECT_THAT(fit(2, 1), Not(HasSubstr("conditions")));
  EXPECT_THAT(fit(3, 2), HasSubstr("threads was 1 and is 2"));
}

}  // namespace
}  // namespace fulgur::test
