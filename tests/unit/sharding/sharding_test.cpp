// Sharded ranks train as replicated ones do.
#include "state/deferred.h"
#include "support/blocks.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

using torch::Tensor;
using Prepare = std::function<void(Blocks&, Trainer&)>;

TrainerOptions sharded(int ranks, TrainerOptions options = {}) {
  options.strategy = Strategy::Fsdp;
  options.max_epochs = options.max_epochs.value_or(1);
  return on_ranks(ranks, options);
}

/// The weights and the logged values. Validation is uneven, and on three ranks one has none.
std::vector<double> outcome(int ranks, TrainerOptions options, const Prepare& prepare) {
  options.deterministic = Deterministic::Warn;
  options.max_epochs = 2;
  Trainer trainer(on_ranks(ranks, options));
  Blocks model;
  // Adam would blow up the rounding in a gradient that is zero, as that of a bias before a batch norm. That of doubles
  // is below its epsilon.
  if (options.precision != Precision::True64)
    model.optimization = [&] { return optim::SGD(model.parameters(), {.lr = 0.02, .momentum = 0.5}); };
  if (prepare) prepare(model, trainer);
  trainer.fit(model, Blocks::loader(std::int64_t{15} * ranks), Blocks::loader(ranks == 2 ? 3 : 2, 1));
  std::vector<double> all = all_values(state_dict(model));
  all.push_back(trainer.callback_metrics().at("loss_epoch"));
  all.push_back(trainer.validate(model, Blocks::loader(5, 2), {.verbose = false})[0].at("val"));
  for (const Tensor& loss : trainer.predict(model, Blocks::loader(3, 1))) all.push_back(loss.item<double>());
  return all;
}

void expect_like_ddp(TrainerOptions options, const Prepare& prepare = {}) {
  const std::vector<double> replicated = outcome(2, options, prepare);
  options.strategy = Strategy::Fsdp;
  EXPECT_THAT(outcome(2, options, prepare), near(replicated));
}

TEST(Sharding, TrainsAsDdpWithEachOption) {
  expect_like_ddp({});
  expect_like_ddp({.accumulate_grad_batches = 2, .gradient_clip_val = 0.1});
  expect_like_ddp({.gradient_clip_algorithm = ClipAlgorithm::Value, .gradient_clip_val = 0.01});
  expect_like_ddp({.precision = Precision::MixedBf16, .sharding_strategy = ShardingStrategy::ShardGradOp});
  expect_like_ddp({.precision = Precision::Mixed16, .sharding_units = {"blocks.*.up", "embedding"}});
  expect_like_ddp({.precision = Precision::True64, .sync_batchnorm = true});
}

TEST(Sharding, TrainsAsDdpWithEachKindOfModel) {
  expect_like_ddp({.precision = Precision::MixedBf16}, [](Blocks& model, Trainer&) { model.recomputes = true; });
  expect_like_ddp({.accumulate_grad_batches = 2}, [](Blocks& model, Trainer&) { model.weighs = true; });
  expect_like_ddp({}, [](Blocks&, Trainer& trainer) { trainer.add<WeightAveraging>({.decay = 0.9}); });
  expect_like_ddp({.find_unused_parameters = true}, [](Blocks& model, Trainer&) { model.order = {2, 0}; });
}

TEST(Sharding, HooksReadAndChangeWholeWeightsAndGradients) {
  std::vector<std::vector<double>> seen;
  expect_like_ddp({}, [&](Blocks& model, Trainer& trainer) {
    std::vector<double>& own = seen.emplace_back();
    const Tensor weight = model.embedding->weight;
    trainer.add<LambdaCallback>({
        .on_before_optimizer_step =
            [&own, weight](Context&, const Event&) { own.push_back(weight.grad().abs().sum().item<double>()); },
        .on_train_batch_end = [weight](Context&,
                                       const Event&) { weight.data()[3].mul_(0.5), weight.data().clamp_(-1, 1); },
    });
  });
  EXPECT_THAT(seen[0], ::testing::Pointwise(DoubleNear(1e-3), seen[1]));
}

TEST(Sharding, HooksCopyAndLogWholeWeights) {
  std::vector<Tensor> copies;
  expect_like_ddp({}, [&](Blocks& model, Trainer& trainer) {
    trainer.add<LambdaCallback>({.on_train_end = [&](Context& context, const Event&) {
      copies.push_back(full_tensor(model.embedding->weight));
      context.log_histogram("weights", model.embedding->weight);
      context.log_image("weights", model.embedding->weight);
    }});
  });
  EXPECT_THAT(values(copies.at(0)), near(values(copies.at(1))));
}

TEST(Sharding, LeavesARanksOwnTensorsAloneAfterTheFirstCall) {
  Trainer trainer(sharded(2));
  const ShardingScope scope = trainer.init_module();
  torch::nn::Embedding limited(torch::nn::EmbeddingOptions(300, 300).max_norm(1));
  Blocks model;
  trainer.validate(model, Blocks::loader(2), {.verbose = false});
  const Tensor own = torch::full({300, 300}, trainer.global_rank(), torch::kFloat).requires_grad_();
  EXPECT_EQ((own * 2).mean().item<double>(), 2 * trainer.global_rank());
  EXPECT_EQ(own.mean().item<double>(), trainer.global_rank());
  EXPECT_ERROR("max_norm", limited(torch::tensor({1})));
}

TEST(Sharding, OnThreeRanksIsCloseToDdp) {
  const Prepare plainly = [](Blocks& model, Trainer&) {
    model.weighs = true;
    model.optimization = [&] { return optim::SGD(model.parameters(), {.lr = 0.05, .momentum = 0.5}); };
  };
  TrainerOptions options{.accumulate_grad_batches = 2, .gradient_clip_val = 0.5};
  const std::vector<double> replicated = outcome(3, options, plainly);
  options.strategy = Strategy::Fsdp;
  EXPECT_THAT(outcome(3, options, plainly), near(replicated));
}

TEST(Sharding, KeepsOnlyARanksRowsAndBuildsAModelPieceByPiece) {
  struct Wide : Probe {
    torch::nn::Sequential layers =
        register_module("layers", torch::nn::Sequential(torch::nn::Linear(300, 301), torch::nn::Linear(301, 300)));
    Loss training_step(const Tensor& batch, const Step&) override {
      return layers->forward(batch.expand({-1, 300})).square().mean();
    }
    Optimization configure_optimizers() override { return optim::Adam(layers->parameters()); }
  };
  Trainer trainer(sharded(2));
  const Scratch own;
  const auto file = trainer.group().broadcast(own / "weights.safetensors");
  Wide whole;
  if (trainer.is_global_zero()) save_file(state_dict(whole), file);
  trainer.group().barrier();

  std::optional<Wide> model;
  {
    const ShardingScope scope = trainer.init_module();
    model.emplace();
  }
  const auto rows_of = [](const Tensor& tensor) {
    return detail::Deferred::of<detail::ShardedStorage>(tensor)->rows.size(0);
  };
  const Tensor weight = model->layers->parameters().front();
  EXPECT_EQ(rows_of(weight), trainer.is_global_zero() ? 151 : 150);
  EXPECT_THAT([&] { weight.sum(); }, ::testing::ThrowsMessage<c10::Error>(HasSubstr("This tensor is sharded")));
  trainer.add<LambdaCallback>({.on_train_end = [&](Context& context, const Event&) {
    EXPECT_EQ(rows_of(weight.grad()), rows_of(weight));
    EXPECT_EQ(rows_of(context.optimizer().state_dict().at("state").entries()[0].second.at("exp_avg").as<Tensor>()),
              rows_of(weight));
  }});
  trainer.fit(*model, numbers_loader(4), {.weights_path = file});

  Trainer(on_ranks(2, {.find_unused_parameters = true, .max_epochs = 1})).fit(whole, numbers_loader(4));
  const ShardingScope scope = trainer.init_module();
  EXPECT_TRUE(weight.equal(whole.layers->parameters().front()));
}

TEST(Sharding, RefusesWhatItCannotDo) {
  EXPECT_ERROR("virtual_ranks", Trainer(sharded(1, {.virtual_ranks = 2})));
  Probe model;
  Trainer trainer(sharded(1));
  EXPECT_ERROR("sharded model", Tuner(trainer).lr_find(model, numbers_loader(2)));
}

TEST(GatheredGradients, AreThoseOfOneProcessWithAllSamples) {
  const Group group = Trainer(on_ranks(2)).group();
  const auto part_of = [](std::int64_t rank) { return (numbers(2 + rank) + rank).requires_grad_(); };
  const auto loss_of = [](const std::vector<Tensor>& parts, std::int64_t rank) {
    return (torch::cat(parts).sin().sum() * parts[rank]).sum();
  };
  const std::vector<Tensor> all{part_of(0), part_of(1)};
  (loss_of(all, 0) + loss_of(all, 1)).backward();
  const Tensor own = part_of(group.rank());
  loss_of(group.all_gather(own, {.sync_grads = true}), group.rank()).backward();
  EXPECT_THAT(values(own.grad()), near(values(all[group.rank()].grad())));
}

}  // namespace
}  // namespace fulgur::test
