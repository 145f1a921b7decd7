#include "distributed/access.h"
#include "distributed/channel.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

namespace nn = torch::nn;
using torch::Tensor;

/// Large enough for several buckets.
struct Deep : Probe {
  Tensor forward(const Tensor& batch) { return last(norm(wide(first(batch).tanh())).tanh()); }
  Loss training_step(const Tensor& batch, const Step&) override {
    return (forward(batch) - layer(batch)).square().mean();
  }

  nn::Linear first = register_module("first", nn::Linear(1, 600));
  nn::Linear wide = register_module("wide", nn::Linear(600, 600));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(600));
  nn::Linear last = register_module("last", nn::Linear(600, 1));
};

/// Trains a `Model` on two ranks, and another in one process with batches of twice the size.
template <class Model>
void expect_like_one_process(const TrainerOptions& options, const std::function<void(Model&)>& set_up = {}) {
  const auto train = [&](int ranks, Model& model) {
    if (set_up) set_up(model);
    Trainer(on_ranks(ranks, options))
        .fit(model, DataLoader(numbers(24).sin(), {.batch_size = 8 / ranks, .shuffle = true}));
  };
  seed_everything(1);
  Model shared;
  const std::vector<double> before = weights_of(shared);
  train(2, shared);
  seed_everything(1);
  Model alone;
  train(1, alone);
  EXPECT_NE(weights_of(shared), before);
  const State actual = state_dict(shared);
  const State expected = state_dict(alone);
  for (const State::Dict::value_type& entry : actual.entries()) {
    const auto name = entry.first.as<std::string>();
    EXPECT_TRUE(expected.at(name).as<Tensor>().allclose(entry.second.as<Tensor>(), 1e-4, 1e-5)) << name;
  }
  expect_same_on_all(Trainer(on_ranks(2)).group(), weights_of(shared));
}

TEST(Ranks, WithSyncedBatchNormTrainLikeOneProcess) {
  expect_like_one_process<Deep>({.accumulate_grad_batches = 2, .max_epochs = 2, .sync_batchnorm = true});
}

TEST(Ranks, AgreeOnWhatLbfgsDoes) {
  expect_like_one_process<Probe>({.max_epochs = 1}, [](Probe& model) {
    model.optimization = [&] { return optim::Adapter(std::make_shared<torch::optim::LBFGS>(model.parameters())); };
  });
}

struct SearchesManually : Probe {
  bool automatic_optimization() const override { return false; }
  Optimization configure_optimizers() override {
    const auto options = torch::optim::LBFGSOptions().line_search_fn("strong_wolfe");
    return optim::Adapter(std::make_shared<torch::optim::LBFGS>(parameters(), options));
  }

  Loss training_step(const Tensor& batch, const Step&) override {
    optim::Optimizer& optimizer = context().optimizer(0);
    optimizer.step([&] {
      optimizer.zero_grad();
      Tensor loss = (layer(batch) - (3 * batch).sin()).square().mean();
      manual_backward(loss);
      return loss;
    });
    return {};
  }
};

TEST(Ranks, AgreeOnAManualLineSearch) {
  expect_like_one_process<SearchesManually>({.max_epochs = 1, .precision = Precision::True64});
}

struct Duel : Probe {
  bool automatic_optimization() const override { return false; }
  Optimization configure_optimizers() override {
    return Optimization(optim::Adam(layer->parameters())).add_optimizer(optim::SGD(critic->parameters(), {.lr = 0.1}));
  }

  Loss training_step(const Tensor& batch, const Step& step) override {
    for (const std::size_t turn : {0, 1}) {
      optim::Optimizer& optimizer = context().optimizer(turn);
      const auto toggled = toggle_optimizer(optimizer);
      optimizer.zero_grad();
      const Tensor loss = (critic(layer(batch)) - static_cast<double>(turn)).square().mean();
      if (step.batch_idx == 2) {
        loss.backward();
      } else {
        manual_backward(loss, {.sync_gradients = step.batch_idx == 0});
      }
      optimizer.step();
    }
    return {};
  }

  nn::Linear critic = register_module("critic", nn::Linear(1, 1));
};

TEST(Ranks, OptimizeManuallyLikeOneProcess) { expect_like_one_process<Duel>({.max_epochs = 2}); }

struct Branching : Probe {
  Loss training_step(const Tensor& batch, const Step& step) override {
    if (step.batch_idx == 1 && context().is_global_zero()) return {};
    return context().is_global_zero() ? loss_on(batch) : other(batch).sum();
  }
  Optimization configure_optimizers() override { return optim::AdamW(parameters()); }

  nn::Linear other = register_module("other", nn::Linear(1, 1));
  nn::Linear never = register_module("never", nn::Linear(1, 1));
};

TEST(Ranks, MayUseDifferentParametersAndSkipBatches) {
  Trainer trainer(on_ranks(2, {.find_unused_parameters = true, .max_epochs = 2}));
  torch::manual_seed(trainer.global_rank());
  Branching model;
  const std::vector<double> never = trainer.group().broadcast(weights_of(*model.never));
  const std::vector<double> other = trainer.group().broadcast(weights_of(*model.other));
  const std::string said = stderr_of([&] { trainer.fit(model, numbers_loader(8)); });
  EXPECT_EQ(said.find("different seeds") != std::string::npos, trainer.is_global_zero());
  expect_same_on_all(trainer.group(), weights_of(model));
  EXPECT_EQ(weights_of(*model.never), never);
  EXPECT_NE(weights_of(*model.other), other);
}

TEST(Ranks, TakeOneCollectiveAStepAndNoneWhileAccumulating) {
  Trainer trainer(on_ranks(2, {.accumulate_grad_batches = 2, .log_every_n_steps = 1, .max_epochs = 1}));
  trainer.add<MemoryLogger>();
  Probe model;
  std::vector<std::int64_t> counts;
  model.in_training = [&](const Tensor&, const Step&) {
    model.log("plain", 1);
    model.log("synced", 1, {.on_epoch = true, .on_step = false, .sync_dist = true});
    counts.push_back(detail::GroupAccess::channel(model.context().group()).context().collectives);
  };
  trainer.fit(model, numbers_loader(16));
  std::adjacent_difference(counts.begin(), counts.end(), counts.begin());
  // Beside gradients on a device, the ranks' requests travel between their hosts.
  const int per_step = test_accelerator().name() == "cpu" ? 1 : 2;
  EXPECT_THAT(std::span(counts).subspan(3), ElementsAre(0, per_step, 0, per_step, 0));
}

TEST(Ranks, ShareOutEachEpochAndHaveRandomStreamsOfTheirOwn) {
  Trainer trainer(on_ranks(3, {.max_epochs = 1}));
  Probe model;
  std::vector<double> seen;
  double drawn = 0;
  model.in_training = [&](const Tensor& batch, const Step&) {
    std::ranges::copy(values(batch), std::back_inserter(seen));
    drawn = torch::rand({}).item<double>();
  };
  trainer.fit(model, DataLoader(numbers(10), {.batch_size = 3, .shuffle = true}));
  EXPECT_EQ(seen.size(), 4);
  std::set<double> all;
  for (const auto& part : trainer.group().all_gather(seen)) all.insert(part.begin(), part.end());
  EXPECT_EQ(all.size(), 10);
  const std::vector<double> draws = trainer.group().all_gather(drawn);
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 3);
  EXPECT_EQ(global_seed(), 1);
}

struct OwnPart : Counter {
  using Counter::Counter;
  bool shards_itself() const override { return true; }
};

TEST(Ranks, StayInStepWhenTheirDataEndsUnevenly) {
  Trainer streams(on_ranks(2, {.accumulate_grad_batches = 2, .max_epochs = 2}));
  Probe model;
  streams.fit(model, DataLoader(OwnPart(3 + 4 * streams.global_rank()), {}));
  EXPECT_EQ(streams.global_step(), 4);
  Trainer rows(on_ranks(2, {.max_epochs = 1, .use_distributed_sampler = false}));
  rows.fit(model, numbers_loader(5 - 2 * rows.global_rank()));
  EXPECT_EQ(rows.global_step(), 3);
  expect_same_on_all(rows.group(), weights_of(model));
}

TEST(Ranks, PredictEverySampleOnceAndInOrder) {
  Trainer trainer(on_ranks(3));
  Probe model;
  for (const std::int64_t size : {1, 11}) {
    EXPECT_EQ(values(torch::cat(trainer.predict(model, numbers_loader(size, 2)))), values(numbers(size) * 2));
    EXPECT_EQ(values(torch::cat(trainer.predict(model, DataLoader(Counter(size), {.batch_size = 2})))),
              values(numbers(size) * 2));
  }
  EXPECT_EQ(trainer.predict(model, numbers_loader(2), {.gather = false}).size(), trainer.global_rank() < 2 ? 1 : 0);
}

TEST(Ranks, ValidateAndEndWithTheBuffersOfRankZero) {
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  Deep model;
  model.in_evaluation = [&](const Tensor&, const Step&) {
    expect_same_on_all(trainer.group(), values(model.norm->running_mean));
  };
  trainer.fit(model, numbers_loader(8, 2), numbers_loader(2));
  expect_same_on_all(trainer.group(), values(model.norm->running_mean));
}

TEST(Ranks, KeepWhatValidationWritesIntoABuffer) {
  for (const std::optional<std::int64_t> virtual_ranks :
       {std::optional<std::int64_t>(), std::optional<std::int64_t>(4)}) {
    Trainer trainer(on_ranks(2, {.max_epochs = 3, .virtual_ranks = virtual_ranks}));
    Probe model;
    const Tensor level = model.register_buffer("level", torch::zeros({}));
    model.in_training = [&](const Tensor&, const Step&) { EXPECT_EQ(level.item<int>(), trainer.current_epoch()); };
    trainer.add<LambdaCallback>({.on_validation_epoch_end = [&](Context&, const Event&) { level.add_(1); }});
    trainer.fit(model, numbers_loader(4), numbers_loader(1));
    EXPECT_EQ(level.item<int>(), 3);
  }
}

TEST(Ranks, SyncBatchNormOnlyInTrainingAndApartFromGradients) {
  struct Forked : Deep {
    Loss training_step(const Tensor& batch, const Step& step) override {
      const Tensor loss = Deep::training_step(plain(batch), step).tensor();
      return context().is_global_zero() ? loss + head(loss.expand({600})).mean() : loss;
    }
    nn::BatchNorm1d plain =
        register_module("plain", nn::BatchNorm1d(nn::BatchNormOptions(1).track_running_stats(false)));
    nn::Linear head = register_module("head", nn::Linear(600, 600));
  } model;
  model.in_evaluation = [&](const Tensor& batch, const Step&) { model.plain(batch); };
  Trainer trainer(on_ranks(2, {.find_unused_parameters = true, .max_epochs = 1, .sync_batchnorm = true}));
  trainer.fit(model, numbers_loader(8, 2), DataLoader(numbers(7), {.batch_size = 2, .drop_last = true}));
  expect_same_on_all(trainer.group(), weights_of(model));
}

TEST(Ranks, ReadOneStreamAlikeAfterItEndedUnevenly) {
  struct Ongoing : Counter {
    using Counter::Counter;
    std::optional<Tensor> next() override {
      return Counter::next() ? std::optional(torch::full({1}, total++, torch::kFloat)) : std::nullopt;
    }
    State state_dict() const override { return total; }
    void load_state_dict(const State& state) override { total = state.as<int>(); }
    int total = 0;
  };
  Trainer trainer(on_ranks(2, {.max_epochs = 2}));
  Probe model;
  std::vector<std::int64_t> seen;
  model.in_training = [&](const Tensor& batch, const Step&) {
    seen.push_back(batch.item<int>() - trainer.global_rank());
  };
  trainer.fit(model, DataLoader(Ongoing(5), {}));
  EXPECT_THAT(seen, ElementsAre(0, 2, 4, 6));
}

TEST(Ranks, AllActOnWhatOneAsksFor) {
  const Scratch scratch;
  Trainer trainer(on_ranks(2, {.max_epochs = 9}));
  const auto folder = trainer.group().broadcast(scratch.path());
  const auto logger = trainer.add<MemoryLogger>();
  trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context& context, const Event&) {
    if (!context.is_global_zero()) {
      if (context.global_step() == 2) context.request_checkpoint(folder / "asked.ckpt");
      return;
    }
    EXPECT_EQ(context.estimated_stepping_batches(), 180);
    context.log("only_here", 4, {.on_epoch = true, .on_step = false, .sync_dist = true});
    if (context.global_step() == 5) context.request_stop();
  }});
  Probe model;
  trainer.fit(model, numbers_loader(40));
  EXPECT_EQ(trainer.global_step(), 6);
  EXPECT_EQ(load_file(folder / "asked.ckpt").at("global_step").as<int>(), 3);
  EXPECT_EQ(trainer.callback_metrics().at("only_here"), 4);
  EXPECT_EQ(logger->series.empty(), !trainer.is_global_zero());
  trainer.group().barrier();
}

TEST(Ranks, DecideAlikeByAnUnsyncedKeyAndByTheClock) {
  const Scratch scratch;
  Trainer trainer(on_ranks(2, {.max_epochs = 4, .val_check_interval = std::chrono::microseconds(700)}));
  const auto folder = trainer.group().broadcast(scratch.path());
  trainer.add<EarlyStopping>({.check_on_train_epoch_end = true, .monitor = "score", .patience = 2});
  const auto best = trainer.add<ModelCheckpoint>(
      {.dirpath = folder, .filename = "{score}", .monitor = "score", .save_on_train_epoch_end = true});
  trainer.add<ModelCheckpoint>({.dirpath = folder / "timed", .train_time_interval = std::chrono::milliseconds(2)});
  struct Disagreeing : Probe {
    void on_train_epoch_end(Context& context, const Event&) override {
      const std::int64_t epoch = context.current_epoch();
      log("score", context.is_global_zero() ? 1 + epoch : 4 - epoch, {.sync_dist = false});
    }
  } model;
  trainer.fit(model, numbers_loader(20), numbers_loader(2));
  EXPECT_EQ(trainer.current_epoch(), 3);
  EXPECT_EQ(best->best_model_score(), 1);
  EXPECT_TRUE(std::filesystem::exists(best->best_model_path()));
  trainer.test(model, numbers_loader(2), {.ckpt_path = "best", .verbose = false});
}

TEST(Ranks, ShareTheCoresAndPrepareDataOnce) {
  struct Prepared : Probe {
    void prepare_data() override { ++prepared; }
    int prepared = 0;
  } model;
  const int before = at::get_num_threads();
  int during = 0;
  model.in_training = [&](const Tensor&, const Step&) { during = at::get_num_threads(); };
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  trainer.fit(model, numbers_loader(2));
  if (!std::getenv("OMP_NUM_THREADS")) EXPECT_LE(during, std::max(before / 2, 1));
  EXPECT_EQ(at::get_num_threads(), before);
  EXPECT_EQ(model.prepared, trainer.is_global_zero() ? 1 : 0);
}

}  // namespace
}  // namespace fulgur::test
