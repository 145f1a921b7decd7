#include "support/ranks.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

/// What `validate` returns when each step calls `step`.
Scalars validated(int ranks, const DataLoader<Tensor>& loader,
                  const std::function<void(Probe&, const Tensor&, std::int64_t)>& step) {
  Trainer trainer(on_ranks(ranks));
  Probe model;
  model.in_evaluation = [&](const Tensor& batch, const Step&) { step(model, batch, trainer.global_rank()); };
  return trainer.validate(model, loader, {.verbose = false}).at(0);
}

TEST(SyncDist, CountsEachSampleOnce) {
  const auto mean = [](Probe& model, const Tensor& batch, std::int64_t) {
    model.log("mean", batch.mean(), {.sync_dist = true});
    model.log("one", 1.0, {.sync_dist = true});
  };
  EXPECT_THAT(validated(2, numbers_loader(5, 2), mean), ElementsAre(Pair("mean", 2), Pair("one", 1)));
  EXPECT_THAT(validated(2, numbers_loader(7, 4), mean), ElementsAre(Pair("mean", 3), Pair("one", 1)));
  EXPECT_THAT(validated(2, DataLoader(Counter(5), {.batch_size = 2}), mean),
              ElementsAre(Pair("mean", 2), Pair("one", 1)));
  EXPECT_THAT(validated(2, DataLoader(Counter(1), {}), mean), ElementsAre(Pair("mean", 0), Pair("one", 1)));
}

TEST(SyncDist, MatchesValuesByKey) {
  const Scalars result = validated(2, numbers_loader(4), [](Probe& model, const Tensor&, std::int64_t rank) {
    for (const bool first : {rank == 0, rank != 0}) model.log(first ? "a" : "b", first ? 1 : 100, {.sync_dist = true});
    model.log(rank == 0 ? "zero" : "one", rank + 5, {.sync_dist = true});
  });
  EXPECT_THAT(result, ElementsAre(Pair("a", 1), Pair("b", 100), Pair("one", 6), Pair("zero", 5)));
}

TEST(SyncDist, KeepsToItsGroupOrToRankZero) {
  const Group world = Trainer(on_ranks(3)).group();
  const Group part = world.split(world.rank() % 2);
  Scalars result = validated(3, numbers_loader(3), [&](Probe& model, const Tensor&, std::int64_t rank) {
    model.log("part", rank + 10, {.reduce_fx = Reduce::Sum, .sync_dist = true, .sync_dist_group = part});
    model.log("first", rank + 10, {.rank_zero_only = true, .sync_dist = true});
  });
  EXPECT_EQ(result["part"], world.rank() == 1 ? 11 : 22);
  EXPECT_EQ(result["first"], world.rank() == 0 ? 10 : 0);
}

TEST(SyncDist, ReducesAMetricOnceAlsoForAnIdleRank) {
  metrics::Sum sum;
  metrics::AUROC area({.task = metrics::Task::Binary});
  const auto step = [&](Probe& model, const Tensor& batch, std::int64_t) {
    sum.update(batch);
    area.update(batch / 10, (batch > 1).logical_and(batch < 4));
    model.log("sum", sum, {.reduce_fx = Reduce::Sum, .sync_dist = true});
    model.log("area", area);
  };
  EXPECT_THAT(validated(3, numbers_loader(5), step),
              ElementsAre(Pair("area", DoubleNear(2. / 3, 1e-12)), Pair("sum", 10)));
  EXPECT_THAT(validated(3, numbers_loader(2), step), ElementsAre(Pair("area", 0), Pair("sum", 1)));
  const Group group = Trainer(on_ranks(3)).group();
  sum.update(torch::ones({group.rank()}));
  EXPECT_EQ(sum.compute(group).item<double>(), 3);
}

TEST(SyncDist, ReducesStepValuesOverTheRanksThatLoggedThem) {
  Trainer trainer(on_ranks(2, {.log_every_n_steps = 1, .max_epochs = 1}));
  const auto logger = trainer.add<MemoryLogger>();
  Probe model;
  model.in_training = [&](const Tensor& batch, const Step& step) {
    if (trainer.is_global_zero() || step.batch_idx == 1) model.log("train", batch, {.sync_dist = true});
  };
  model.in_evaluation = [&](const Tensor& batch, const Step&) {
    model.log("val", batch, {.on_epoch = false, .on_step = true, .sync_dist = true});
  };
  trainer.fit(model, numbers_loader(6), numbers_loader(5));
  if (!trainer.is_global_zero()) return;
  EXPECT_THAT(logger->series["train"], ElementsAre(Pair(0, 0), Pair(1, 2.5), Pair(2, 4)));
  EXPECT_THAT(logger->series["val"], ElementsAre(Pair(0, 0.5), Pair(1, 2.5), Pair(2, 4)));
}

TEST(SyncDist, AStepKeyMayComeLateAndIsReducedForMonitorsWithoutARow) {
  Trainer trainer(on_ranks(2, {.log_every_n_steps = 2, .max_epochs = 1, .val_check_interval = 5}));
  const auto logger = trainer.add<MemoryLogger>();
  const auto stopper = trainer.add<EarlyStopping>({.monitor = "late"});
  Probe model;
  model.in_training = [&](const Tensor& batch, const Step& step) {
    if (step.batch_idx >= 3) model.log("late", batch, {.sync_dist = true});
  };
  trainer.fit(model, numbers_loader(10), numbers_loader(2));
  EXPECT_EQ(stopper->best_score(), 8.5);
  if (trainer.is_global_zero()) EXPECT_THAT(logger->series["late"], ElementsAre(Pair(3, 6.5)));
}

TEST(SyncDist, ReducesWhatEpochHooksLogBeforeMonitorsLook) {
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  const auto log_rank = [](const char* key) {
    return [key](Context& context, const Event&) { context.log(key, context.global_rank(), {.sync_dist = true}); };
  };
  trainer.add<LambdaCallback>(
      {.on_train_epoch_end = log_rank("train"),
       .on_validation_end = [](Context& context, const Event&) { EXPECT_EQ(context.metric("val"), 0.5); },
       .on_validation_epoch_end = log_rank("val")});
  const auto stopper = trainer.add<EarlyStopping>({.monitor = "train"});
  Probe model;
  trainer.fit(model, numbers_loader(2), numbers_loader(2));
  EXPECT_EQ(stopper->best_score(), 0.5);
}

}  // namespace
}  // namespace fulgur::test
