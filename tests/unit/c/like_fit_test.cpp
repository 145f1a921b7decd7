// What a solver has in common with `fulgur fit`.

#include <numbers>

#include "support/checks.h"
#include "support/scripted.h"
#include "support/solver.h"

namespace fulgur::test {
namespace {

using CLikeFit = Solver;

constexpr const char* sgd_with_schedule =
    "seed_everything: 3\noptimizer: {class_path: SGD, init_args: {lr: 0.1, momentum: 0.9}}\n"
    "lr_scheduler: {class_path: StepLR, init_args: {step_size: 2, interval: step}}";

TEST_F(CLikeFit, ChecksEachTargetAndPassesOverTheModelsLoss) {
  const auto path = scripted(scratch / "heads.pt",
                             "def forward(self, x):\n  return {'loss': x.sum(), 'logits': x * self.w, 'more': x}");
  model = "loss: bce_with_logits, path: " + path.string();
  const torch::Tensor x = torch::zeros({5, 2});
  const fulgur_trainer trainer = create(config());
  EXPECT_EQ(call(fulgur_train, trainer, {x}, {x, x + 1}), "ok");
  double loss = 0;
  EXPECT_EQ(outcome_of(fulgur_metric(trainer, "train_loss", &loss)), "ok");
  EXPECT_NEAR(loss, 2 * std::numbers::ln2, 1e-6);
  EXPECT_THAT(call(fulgur_train, trainer, {x}, {x, x + 2}), HasSubstr("needs them from 0 to 1"));
  destroy(trainer);
}

TEST_F(CLikeFit, TakesModelOptimizerAndSchedulerFromTheCheckpoint) {
  // Only a config's own text has references.
  const std::string saved = scratch / "${restart}.ckpt";
  const fulgur_trainer first = create(config("", sgd_with_schedule));
  train_until(first, 3);
  EXPECT_EQ(outcome_of(fulgur_save(first, saved.c_str())), "ok");
  const auto at_five = result_after(5, first);
  model.clear();
  const auto from_last = result_after(7, create(config("", ""), "last"));
  root = scratch / "other";
  const fulgur_trainer resumed = create(config("", ""), saved);
  train_until(resumed, 5);
  EXPECT_EQ(probe(resumed), at_five);
  EXPECT_EQ(result_after(7, resumed), from_last);
}

TEST_F(CLikeFit, TakesNothingFromARunOnFilesInTheSameFolder) {
  save_file(State::Dict{{"x", input_at(0)}, {"y", target_at(0)}}, scratch / "data.safetensors");
  const std::string of_fit = config("max_epochs: 1, devices: 1", sgd_with_schedule);
  const std::string data = "--data.train=" + (scratch / "data.safetensors").string();
  const std::array words{"fulgur", "fit", "-c", of_fit.c_str(), data.c_str(), "--data.target=y"};
  ASSERT_EQ((cli<SupervisedModule, FileDataModule>(words.size(), words.data())), 0);
  const auto result = result_after(3, create(config(), "last"));
  root = scratch / "other";
  EXPECT_EQ(result, result_after(3, create(config())));
}

TEST_F(CLikeFit, GivesNothingToARunOnFilesInTheSameFolder) {
  result_after(2, create(config("", sgd_with_schedule)));
  const std::string folder = "--trainer.default_root_dir=" + std::filesystem::path(root).string();
  const std::array words{"fulgur", "fit", "--print_config", "--ckpt_path=last", "--data.train=t.csv", folder.c_str()};
  const detail::Program of_fulgur{.data = detail::describe_options_of<FileDataModule>,
                                  .is_ready_made = true,
                                  .model = detail::describe_options_of<SupervisedModule>};
  EXPECT_THAT(stdout_of([&] { detail::run_cli(words.size(), words.data(), of_fulgur, {}); }),
              AllOf(HasSubstr("optimizer: null"), HasSubstr("seed_everything: true")));
}

TEST_F(CLikeFit, SaysThatTheCheckpointOfASavedConfigIsGone) {
  result_after(2, create(config()));
  result_after(4, create(config(), "last"));
  fulgur_trainer trainer = 0;
  const std::string resumed = root / "fulgur_logs/version_0/config.fit_1.yaml";
  EXPECT_THAT(outcome_of(fulgur_create(&trainer, resumed.c_str(), nullptr, nullptr)), HasSubstr("that file is gone"));
}

}  // namespace
}  // namespace fulgur::test
