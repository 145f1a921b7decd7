// Learning as a solver runs.

#include <cmath>
#include <set>

#include "support/checks.h"
#include "support/scripted.h"
#include "support/solver.h"

namespace fulgur::test {
namespace {

class CLearning : public Solver {
 protected:
  static double metric_of(fulgur_trainer trainer, const char* name) {
    double value = NAN;
    EXPECT_EQ(outcome_of(fulgur_metric(trainer, name, &value)), "ok");
    return value;
  }

  static double rate_of(fulgur_trainer trainer) {
    double rate = NAN;
    EXPECT_EQ(outcome_of(fulgur_learning_rate(trainer, &rate)), "ok");
    return rate;
  }

  std::string refusal_of(const std::string& trainer, const std::string& rest = "") {
    fulgur_trainer handle = 0;
    return outcome_of(fulgur_create(&handle, config(trainer, rest).c_str(), nullptr, nullptr));
  }

  static std::vector<std::string> files_in(const std::filesystem::path& folder) {
    std::vector<std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
      files.push_back(entry.path().lexically_relative(folder));
    std::ranges::sort(files);
    return files;
  }

  std::filesystem::path checkpoints() const { return root / "fulgur_logs/version_0/checkpoints"; }
};

TEST_F(CLearning, BatchesThatAreEmptyRefusedOrNotFiniteChangeNothing) {
  for (const std::string& options : {model, std::string("mlp: [8]")}) {
    model = options;
    const std::string rest =
        "seed_everything: 3\nlr_scheduler: {class_path: ExponentialLR, init_args: {gamma: 0.5, "
        "interval: step}}\ndata: {replay: {capacity: 7}}";
    const auto expected = result_after(4, create(config("", rest)));
    const fulgur_trainer trainer = create(config("", rest));
    for (std::int64_t step = 0; step < 4; ++step) {
      const torch::Tensor x = input_at(step);
      const torch::Tensor y = target_at(step);
      torch::Tensor spoilt = x.clone();
      spoilt[2][3] = NAN;
      EXPECT_EQ(call(fulgur_train, trainer, {spoilt}, {y}), "ok");
      EXPECT_EQ(call(fulgur_train, trainer, {x}, {y / 0}), "ok");
      EXPECT_EQ(call(fulgur_train, trainer, {x.slice(0, 0, 0)}, {y.slice(0, 0, 0)}), "ok");
      EXPECT_THAT(call(fulgur_train, trainer, {x}, {y.slice(0, 1)}), HasSubstr("[4, 2]"));
      ASSERT_EQ(call(fulgur_train, trainer, {x}, {y}), "ok");
      EXPECT_THAT(call(fulgur_train, trainer, {x.slice(1, 1)}, {y}), HasSubstr("5]"));
    }
    EXPECT_EQ(metric_of(trainer, "skipped_steps"), 8);
    EXPECT_EQ(step_of(trainer), 16);
    EXPECT_EQ(probe(trainer), expected);
    destroy(trainer);
  }
}

TEST_F(CLearning, AStepThatOverflowsLeavesTheBuffersAlone) {
  const fulgur_trainer trainer = create(config());
  train_until(trainer, 2);
  const auto before = probe(trainer);
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(call(fulgur_train, trainer, {input_at(0) * 3e38}, {target_at(0)}), "ok"); }),
              HasSubstr("batch 3 has NaN or infinity"));
  EXPECT_EQ(metric_of(trainer, "skipped_steps"), 1);
  EXPECT_EQ(result_after(3, trainer), before);
}

TEST_F(CLearning, AClassOutOfRangeOrALoneSampleForABatchNormIsOnlyRefused) {
  model = "loss: cross_entropy, path: " + net().string();
  const fulgur_trainer trainer = create(config());
  EXPECT_EQ(call(fulgur_train, trainer, {input_at(0)}, {torch::tensor({0, 1, 1, 0, 1})}), "ok");
  const auto before = probe(trainer);
  EXPECT_THAT(call(fulgur_train, trainer, {input_at(0)}, {torch::tensor({0, 1, 2, 0, 1})}), HasSubstr("2"));
  EXPECT_THAT(call(fulgur_train, trainer, {input_at(0).slice(0, 4)}, {torch::tensor({0})}), HasSubstr("batch norm"));
  EXPECT_THAT(call(fulgur_validate, trainer, {input_at(0)}, {torch::full({5}, -100)}),
              HasSubstr("no rank has a sample"));
  EXPECT_FALSE(is_done(trainer));
  EXPECT_EQ(result_after(1, trainer), before);
}

TEST_F(CLearning, WritesNothingUntilItTrains) {
  const auto look = [&](const std::string& ckpt_path) {
    const std::string path = config();
    const auto before = files_in(scratch.path());
    const fulgur_trainer trainer = create(path, ckpt_path);
    probe(trainer);
    EXPECT_EQ(call(fulgur_validate, trainer, {input_at(0)}, {target_at(0)}), "ok");
    EXPECT_GT(metric_of(trainer, "val_loss"), 0);
    EXPECT_EQ(outcome_of(fulgur_log(trainer, "energy", 1)), "ok");
    EXPECT_EQ(files_in(scratch.path()), before);
    destroy(trainer);
    EXPECT_EQ(files_in(scratch.path()), before);
  };
  look("");
  look("last");
  const fulgur_trainer running = create(config(), "last");
  train_until(running, 1001);
  look(checkpoints() / "epoch=0-step=1000.ckpt");
  destroy(running);
  look("last");
}

TEST_F(CLearning, RefusesToTrainIfTheRunHasGoneOnMeanwhile) {
  result_after(2, create(config(), "last"));
  const std::string own = root / "fulgur_logs/version_0";
  const fulgur_trainer late = create(own + "/config.yaml", "last");
  result_after(4, create(own + "/config.yaml", "last"));
  EXPECT_THAT(call(fulgur_train, late, {input_at(2)}, {target_at(2)}), HasSubstr("since this trainer was created"));
  destroy(late);
}

TEST_F(CLearning, GoesOnAfterASaveHasFailed) {
  const auto expected = result_after(6, create(config("enable_checkpointing: false")));
  write_file(scratch / "saved/blocked", "A file, where a save wants a folder.");
  const std::string saving =
      "callbacks: [{class_path: ModelCheckpoint, init_args: {every_n_train_steps: 2, filename: "
      "'blocked/{step}', dirpath: " +
      (scratch / "saved").string() + "}}]";
  const fulgur_trainer trainer = create(config(saving));
  train_until(trainer, 1);
  EXPECT_THAT(outcome_of(fulgur_save(trainer, (scratch / "saved/blocked/a.ckpt").c_str())), HasSubstr("blocked"));
  EXPECT_THAT(outcome_of(fulgur_save(trainer, "folder/")), HasSubstr("file name"));
  EXPECT_THAT(call(fulgur_train, trainer, {input_at(1)}, {target_at(1)}), HasSubstr("blocked"));
  std::filesystem::remove(scratch / "saved/blocked");
  EXPECT_EQ(result_after(6, trainer), expected);
  EXPECT_THAT(files_in(scratch / "saved"), ElementsAre("blocked", "blocked/step=6.ckpt"));
}

TEST_F(CLearning, RefusesWhatWouldWaitForAnEpoch) {
  const std::string scheduler = "lr_scheduler: {class_path: StepLR, init_args: {step_size: 1}}";
  EXPECT_THAT(refusal_of("", scheduler), HasSubstr("the interval of StepLR is an epoch"));
  EXPECT_THAT(refusal_of("max_epochs: 5"), HasSubstr("Use max_steps"));
  EXPECT_THAT(refusal_of("min_epochs: 2"), HasSubstr("Use min_steps"));
  EXPECT_THAT(refusal_of("callbacks: [{class_path: ModelCheckpoint, init_args: {every_n_epochs: 2}}]"),
              HasSubstr("ModelCheckpoint goes by epochs"));
  const fulgur_trainer with_epochs = create(config("limit_train_batches: 2", scheduler));
  train_until(with_epochs, 2);
  EXPECT_NEAR(rate_of(with_epochs), 1e-4, 1e-12);
  destroy(with_epochs);
}

TEST_F(CLearning, CallbacksCountEachLoggedValueOnceAndRankItsWeights) {
  const fulgur_trainer trainer =
      create(config("min_steps: 1, callbacks: [{class_path: EarlyStopping, init_args: {monitor: error, patience: 3}}, "
                    "{class_path: ModelCheckpoint, init_args: {monitor: error}}]",
                    "seed_everything: 3\nlr_scheduler: {class_path: ReduceLROnPlateau, init_args: {monitor: error, "
                    "patience: 1, interval: step}}"));
  std::vector<float> best;
  while (!is_done(trainer) && step_of(trainer) < 100) {
    train_until(trainer, step_of(trainer) + 3);
    if (step_of(trainer) == 9) best = probe(trainer);
    for (const char* name : {"energy", "error", "mass"})
      EXPECT_EQ(outcome_of(fulgur_log(trainer, name, std::abs(static_cast<double>(step_of(trainer)) - 9))), "ok");
  }
  EXPECT_EQ(step_of(trainer), 18);
  EXPECT_NEAR(rate_of(trainer), 1e-4, 1e-12);
  destroy(trainer);
  EXPECT_THAT(files_in(checkpoints()), ElementsAre("epoch=0-step=9.ckpt", "newest.ckpt"));
  fulgur_trainer loaded = 0;
  ASSERT_EQ(outcome_of(fulgur_load(&loaded, checkpoints().parent_path().c_str())), "ok");
  if (test_accelerator().name() == "cpu") EXPECT_EQ(probe(loaded), best);
  destroy(loaded);
}

TEST_F(CLearning, ValidatesWithoutChangingWhatItLearns) {
  model += ", metrics: [mae]";
  const auto expected = result_after(4, create(config()));
  const fulgur_trainer trainer = create(
      config("callbacks: [{class_path: EarlyStopping, init_args: {monitor: val_mae, min_delta: 10, patience: 3}}]"));
  while (!is_done(trainer) && step_of(trainer) < 10) {
    train_until(trainer, step_of(trainer) + 1);
    EXPECT_EQ(call(fulgur_validate, trainer, {input_at(100)}, {target_at(100)}), "ok");
    const torch::Tensor error = torch::tensor(probe(trainer)).view({5, 2}) - target_at(100);
    EXPECT_NEAR(metric_of(trainer, "val_loss"), error.square().mean().item<double>(), 1e-5);
    EXPECT_NEAR(metric_of(trainer, "val_mae"), error.abs().mean().item<double>(), 1e-5);
    EXPECT_THAT(call(fulgur_validate, trainer, {input_at(0)}, {target_at(0) / 0}), HasSubstr("NaN or infinity"));
  }
  EXPECT_EQ(result_after(4, trainer), expected);
  EXPECT_THAT(read_file(root / "fulgur_logs/version_1/metrics.csv"), HasSubstr("val_mae"));
}

TEST_F(CLearning, KeepsARateThatWasSet) {
  const fulgur_trainer trainer = create(config(), "last");
  EXPECT_EQ(rate_of(trainer), 1e-3);
  EXPECT_THAT(outcome_of(fulgur_set_learning_rate(trainer, NAN)), HasSubstr("0 or more"));
  EXPECT_EQ(outcome_of(fulgur_set_learning_rate(trainer, 0.05)), "ok");
  const auto expected = result_after(2, trainer);
  const fulgur_trainer resumed = create(config(), "last");
  EXPECT_EQ(rate_of(resumed), 0.05);
  destroy(resumed);
  const fulgur_trainer scheduled =
      create(config("",
                    "seed_everything: 3\noptimizer: {class_path: AdamW, init_args: {lr: 0.05}}\n"
                    "lr_scheduler: {class_path: StepLR, init_args: {step_size: 9, interval: step}}"));
  EXPECT_THAT(outcome_of(fulgur_set_learning_rate(scheduled, 1)), HasSubstr("lr_scheduler"));
  EXPECT_EQ(result_after(2, scheduled), expected);
}

TEST_F(CLearning, APlainNetworkWithAReplayBufferResumesExactlyFromAnyStep) {
  model = "mlp: [8, 8]";
  const std::string config_file = config("", "seed_everything: 3\ndata: {replay: {capacity: 12, samples: 4}}");
  const auto expected = result_after(8, create(config_file));
  for (const std::int64_t step : {0, 1, 5}) {
    const fulgur_trainer trainer = create(config_file);
    train_until(trainer, step);
    const std::string saved = scratch / "restart.ckpt";
    EXPECT_EQ(outcome_of(fulgur_save(trainer, saved.c_str())), "ok");
    EXPECT_EQ(result_after(8, trainer), expected);
    EXPECT_EQ(result_after(8, create(config_file, saved)), expected);
  }
}

TEST_F(CLearning, AReplayBufferKeepsWhatTheSolverHasLeftBehind) {
  model = "mlp: [16]";
  const auto error_at_start = [&](const std::string& data) {
    const fulgur_trainer trainer =
        create(config("enable_checkpointing: false",
                      "seed_everything: 1\noptimizer: {class_path: Adam, init_args: {lr: 0.01}}\n" + data));
    for (int step = 0; step < 500; ++step) {
      const torch::Tensor x = torch::linspace(0, 0.2, 8, at::kDouble).view({8, 1}) + step * 0.01;
      EXPECT_EQ(call(fulgur_train, trainer, {x + 300}, {1e-7 * x.sin()}), "ok");
    }
    const torch::Tensor x = torch::linspace(0, 2, 8, at::kDouble).view({8, 1});
    const torch::Tensor y = torch::zeros_like(x);
    EXPECT_EQ(call(fulgur_predict, trainer, {x + 300}, {y}), "ok");
    destroy(trainer);
    return (1e7 * y - x.sin()).abs().mean().item<double>();
  };
  const double with_replay = error_at_start("data: {replay: {capacity: 500}}");
  EXPECT_LT(with_replay, 0.2);
  EXPECT_GT(error_at_start(""), 2 * with_replay);
}

TEST_F(CLearning, ASpikeChangesNothingUnlessItLasts) {
  model = "mlp: [8]";
  const auto expected = result_after(30, create(config()));
  const fulgur_trainer trainer = create(config());
  train_until(trainer, 25);
  torch::Tensor wild = target_at(0);
  wild[1][1] = 1e6;
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(call(fulgur_train, trainer, {input_at(0)}, {wild}), "ok"); }),
              HasSubstr("batch 26 has a value far outside"));
  for (std::int64_t step = 25; step < 30; ++step)
    ASSERT_EQ(call(fulgur_train, trainer, {input_at(step)}, {target_at(step)}), "ok");
  for (int again = 0; again < 3; ++again) {
    EXPECT_EQ(probe(trainer), expected);
    EXPECT_EQ(call(fulgur_train, trainer, {input_at(0)}, {wild}), "ok");
  }
  EXPECT_NE(probe(trainer), expected);
  EXPECT_EQ(metric_of(trainer, "skipped_steps"), 3);
  destroy(trainer);
}

TEST_F(CLearning, ASpikeIsLeftOutFromTheSecondBatchOn) {
  model = "mlp: [8]";
  const fulgur_trainer trainer = create(config());
  const torch::Tensor x = input_at(0).repeat({20, 1});
  torch::Tensor y = target_at(0).repeat({20, 1});
  ASSERT_EQ(call(fulgur_train, trainer, {x}, {y}), "ok");
  const auto before = probe(trainer);
  y[1][1] = 1e6;
  EXPECT_EQ(call(fulgur_train, trainer, {x}, {y}), "ok");
  EXPECT_EQ(metric_of(trainer, "skipped_steps"), 1);
  EXPECT_EQ(result_after(0, trainer), before);
}

TEST_F(CLearning, FieldsAtRestArePredictedAsTheyAreAndSetNoScale) {
  model = "mlp: [16]";
  const fulgur_trainer trainer =
      create(config("", "seed_everything: 1\noptimizer: {class_path: Adam, init_args: {lr: 0.01}}"));
  const torch::Tensor x = torch::linspace(-1, 1, 16, at::kDouble).view({16, 1});
  const torch::Tensor y = torch::ones_like(x);
  ASSERT_EQ(call(fulgur_train, trainer, {0 * x}, {0 * x}), "ok");
  ASSERT_EQ(call(fulgur_predict, trainer, {0 * x}, {y}), "ok");
  EXPECT_LT(y.abs().max().item<double>(), 1e-25);
  for (int step = 0; step < 200; ++step) ASSERT_EQ(call(fulgur_train, trainer, {101325 + x}, {1e-9 * x}), "ok");
  ASSERT_EQ(call(fulgur_predict, trainer, {101325 + x}, {y}), "ok");
  EXPECT_LT((1e9 * y - x).abs().max().item<double>(), 0.1);
  destroy(trainer);
}

TEST_F(CLearning, ARefusedFirstBatchSetsNoSizes) {
  model += ", normalize: true";
  const auto expected = result_after(2, create(config()));
  const fulgur_trainer trainer = create(config());
  EXPECT_NE(call(fulgur_train, trainer, {input_at(0).slice(1, 1)}, {target_at(0)}), "ok");
  EXPECT_NE(call(fulgur_train, trainer, {input_at(0)}, {input_at(0)}), "ok");
  EXPECT_EQ(result_after(2, trainer), expected);
}

TEST_F(CLearning, ATargetIsScaledAlikeWithAndWithoutItsOneChannel) {
  torch::nn::Sequential network(torch::nn::Conv2d(1, 1, 1));
  const torch::Tensor x = input_at(0).view({1, 1, 5, 6});
  export_torchscript(*network, scratch / "conv.pt", x);
  model = "loss: mse_loss, normalize: true, path: " + (scratch / "conv.pt").string();
  const auto result_for = [&](const torch::Tensor& y) {
    const fulgur_trainer trainer = create(config());
    EXPECT_EQ(call(fulgur_train, trainer, {x}, {y}), "ok");
    const torch::Tensor taller = torch::zeros({1, 1, 10, 3});
    EXPECT_EQ(call(fulgur_predict, trainer, {x.view_as(taller)}, {taller}), "ok");
    destroy(trainer);
    return numbers_in(taller);
  };
  const torch::Tensor y = x + 10 * torch::arange(5).view({5, 1});
  EXPECT_EQ(result_for(y.squeeze(1)), result_for(y));
}

TEST_F(CLearning, APlainNetworkRefusesItsArraysInAnotherOrder) {
  model = "mlp: [8]";
  const fulgur_trainer trainer = create(config());
  const torch::Tensor field = input_at(0).view({5, 2, 3});
  const torch::Tensor y = target_at(0);
  ASSERT_EQ(call(fulgur_train, trainer, {field, y}, {y, y}), "ok");
  EXPECT_THAT(call(fulgur_train, trainer, {field.mT(), y}, {y, y}), HasSubstr("[[3, 2], [2]]"));
  EXPECT_THAT(call(fulgur_train, trainer, {field, y}, {y}), HasSubstr("trained on 2 targets"));
  destroy(trainer);
  fulgur_trainer loaded = 0;
  ASSERT_EQ(outcome_of(fulgur_load(&loaded, checkpoints().parent_path().c_str())), "ok");
  EXPECT_THAT(call(fulgur_predict, loaded, {y, field}, {y.clone()}), HasSubstr("in training had [[2, 3], [2]]"));
  EXPECT_EQ(call(fulgur_predict, loaded, {field, y}, {y.clone()}), "ok");
  destroy(loaded);
}

TEST_F(CLearning, SavesOverNothingThatItNeedsAndLeavesOneNewestFile) {
  const std::string path = config("callbacks: [{class_path: ModelCheckpoint, init_args: {monitor: val_loss}}]");
  const std::string restart = scratch / "restart.ckpt";
  for (std::int64_t job = 0; job < 3; ++job) {
    const fulgur_trainer trainer = create(path, job > 0 ? restart : "");
    train_until(trainer, 2 * job + 2);
    EXPECT_THAT(outcome_of(fulgur_save(trainer, path.c_str())), HasSubstr("which the run needs"));
    EXPECT_EQ(outcome_of(fulgur_save(trainer, restart.c_str())), "ok");
    destroy(trainer);
  }
  EXPECT_THAT(files_in(checkpoints()), ElementsAre("newest.ckpt"));
}

TEST_F(CLearning, NoiseIsNewInEachCallAndResumesExactly) {
  model =
      "loss: mse_loss, path: " +
      scripted(scratch / "noisy.pt", "def forward(self, x):\n  return x[:, :2] * self.w + torch.randn_like(x[:, :2])")
          .string();
  const std::string saved = scratch / "restart.ckpt";
  const auto go_on = [&](fulgur_trainer trainer) {
    std::vector<std::vector<float>> seen;
    for (int call = 0; call < 12; ++call) {
      if (call == 6) train_until(trainer, 3);
      seen.push_back(probe(trainer));
    }
    destroy(trainer);
    return seen;
  };
  const fulgur_trainer trainer = create(config());
  train_until(trainer, 2);
  for (int call = 0; call < 5; ++call) probe(trainer);
  EXPECT_EQ(outcome_of(fulgur_save(trainer, saved.c_str())), "ok");
  const auto seen = go_on(trainer);
  EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), seen.size());
  EXPECT_EQ(go_on(create(config(), saved)), seen);
}

TEST_F(CLearning, MessagesGoToTheHostWithTheirLevel) {
  using Heard = std::vector<std::pair<std::int32_t, std::string>>;
  Heard heard;
  const auto listen = [](std::int32_t level, const char* message, void* context) {
    static_cast<Heard*>(context)->emplace_back(level, message);
    EXPECT_THAT(outcome_of(fulgur_destroy(1)), HasSubstr("from a message handler"));
  };
  EXPECT_EQ(outcome_of(fulgur_set_message_handler(listen, &heard)), "ok");
  const std::string printed = stderr_of([&] {
    const fulgur_trainer trainer = create(config(), "last");
    EXPECT_EQ(call(fulgur_train, trainer, {input_at(0) / 0}, {target_at(0)}), "ok");
    destroy(trainer);
  });
  EXPECT_EQ(outcome_of(fulgur_set_message_handler(nullptr, nullptr)), "ok");
  EXPECT_EQ(printed, "");
  EXPECT_THAT(heard, ElementsAre(Pair(FULGUR_LEVEL_INFO, testing::StartsWith("there is no checkpoint")),
                                 Pair(FULGUR_LEVEL_WARNING, testing::StartsWith("batch 1 has NaN"))));
}

}  // namespace
}  // namespace fulgur::test
