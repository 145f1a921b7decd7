#include "support/own_callbacks.h"

#include "support/models.h"

namespace fulgur::test {
namespace {

std::set<std::string> names_in(const Scratch& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) names.insert(entry.path().filename());
  return names;
}

TEST(OwnCallbacks, KeepTheTopKAndHearOfEachWrittenFile) {
  for (const bool in_background : {false, true}) {
    const Scratch folder;
    write_file(folder / "epoch3.ckpt", "another run's");
    Scored model({4, 2, 5, 1, 3});
    Trainer trainer(quiet({.max_epochs = 5, .save_in_background = in_background}));
    const auto top = trainer.add<TopK>(folder.path(), 2);
    trainer.fit(model, numbers_loader(2));
    EXPECT_THAT(top->written, ElementsAre("epoch0.ckpt", "epoch1.ckpt", "epoch3.new.ckpt"));
    EXPECT_THAT(names_in(folder), ElementsAre("epoch1.ckpt", "epoch3.ckpt", "epoch3.new.ckpt"));
    EXPECT_EQ(load_file(folder / "epoch3.new.ckpt").at("global_step").as<int>(), 8);
  }
}

TEST(OwnCallbacks, GoOnRankingAfterAResumeButNeverDeleteItsFile) {
  const Scratch folder;
  const auto fit = [&](std::int64_t epochs, const FitOptions& options) {
    Scored model({4, 3, 2, 1});
    Trainer trainer(quiet({.max_epochs = epochs}));
    trainer.add<TopK>(folder.path(), 1);
    trainer.fit(model, numbers_loader(2), options);
  };
  fit(2, {});
  fit(4, {.ckpt_path = folder / "epoch1.ckpt"});
  EXPECT_THAT(names_in(folder), ElementsAre("epoch1.ckpt", "epoch3.ckpt"));
}

TEST(OwnCallbacks, DeleteNothingAndHearNothingIfTheSaveFails) {
  const Scratch folder;
  write_file(folder / "old.ckpt", "");
  Probe model;
  Trainer trainer(quiet({.max_epochs = 1}));
  bool heard = false;
  trainer.add<LambdaCallback>({.on_train_epoch_end = [&](Context& context, const Event&) {
    context.request_collective_checkpoint(
        {.on_saved = [&] { heard = true; }, .path = folder / "old.ckpt/new.ckpt", .replaces = {folder / "old.ckpt"}});
  }});
  EXPECT_ERROR("Can't save", trainer.fit(model, numbers_loader(1)));
  EXPECT_FALSE(heard);
  EXPECT_THAT(names_in(folder), ElementsAre("old.ckpt"));
  // What was to be saved can still go elsewhere, with all that an exact resume needs.
  trainer.save_checkpoint(model, folder / "rescued.ckpt");
  EXPECT_NE(load_file(folder / "rescued.ckpt").at("fulgur").find("training"), nullptr);
}

TEST(OwnCallbacks, ShowProgress) {
  Probe model;
  model.in_training = [&](const torch::Tensor& batch, const Step&) { model.log("x", batch.sum(), {.prog_bar = true}); };
  Trainer trainer(quiet({.max_epochs = 1}));
  const auto bar = trainer.add<OwnProgressBar>();
  trainer.fit(model, numbers_loader(3));
  // On a GPU, the first lines may lag.
  using ::testing::AnyOf;
  EXPECT_THAT(bar->lines, ElementsAre(AnyOf("1/3 x=0", "1/3"), AnyOf("2/3 x=1", "2/3 x=0", "2/3"), "3/3 x=2"));
  EXPECT_GT(bar->seconds, 0);
}

TEST(OwnCallbacks, GetASnapshotThatTrainingLeavesAlone) {
  Probe model;
  const std::vector<double> first = values(model.layer->bias);
  State copy;
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.add<LambdaCallback>({.on_train_epoch_start = [&](Context& context, const Event&) {
    context.request_snapshot([&](State state) { copy = std::move(state); });
  }});
  trainer.fit(model, numbers_loader(3));
  EXPECT_EQ(values(copy.at("state_dict").at("layer.bias").as<torch::Tensor>()), first);
  EXPECT_NE(values(model.layer->bias), first);
}

TEST(OwnCallbacks, ReplayTheTrainingDataOnlyBetweenBatches) {
  Probe model;
  int steps = 0;
  model.in_training = [&](const torch::Tensor&, const Step&) { ++steps; };
  const auto replay = [](Context& context, const Event&) { context.replay_training_data(); };
  Trainer between(quiet({.max_epochs = 1}));
  between.add<LambdaCallback>({.on_train_epoch_end = replay});
  between.fit(model, numbers_loader(3));
  EXPECT_EQ(steps, 6);
  EXPECT_EQ(between.global_step(), 3);

  const std::vector<LambdaCallbackOptions> wrong{
      {.on_fit_start = replay}, {.on_train_batch_end = replay}, {.on_validation_end = replay}};
  for (const LambdaCallbackOptions& hooks : wrong) {
    Trainer trainer(quiet({.max_epochs = 1, .num_sanity_val_steps = 0}));
    trainer.add<LambdaCallback>(hooks);
    EXPECT_ERROR("Call it in a hook such as", trainer.fit(model, numbers_loader(3), numbers_loader(1)));
  }
}

TEST(OwnCallbacks, CountTheVirtualRanksThatRun) {
  Probe model;
  std::vector<std::int64_t> sizes;
  Trainer trainer(quiet({.max_epochs = 1, .virtual_ranks = 2}));
  trainer.add<LambdaCallback>(
      {.setup = [&](Context& context, const Event&) { sizes.push_back(context.virtual_world_size()); }});
  trainer.fit(model, numbers_loader(2));
  trainer.predict(model, numbers_loader(2));
  EXPECT_THAT(sizes, ElementsAre(2, 1));
}

}  // namespace
}  // namespace fulgur::test
