#include <thread>

#include "support/solver.h"

namespace fulgur::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using CCalls = Solver;

TEST_F(CCalls, GiveTheBitsOfCpp) {
  seed_everything(3);
  SupervisedModule module({.loss = "mse_loss", .path = net()});
  Trainer trainer({.accelerator = test_accelerator(), .default_root_dir = root, .devices = 1});
  auto training = trainer.start(module);
  for (int step = 0; step < 6; ++step) training.step({.inputs = {input_at(step)}, .target = target_at(step)});
  const auto expected = numbers_in(training.predict<SupervisedPrediction>({.inputs = {input_at(100)}}).outputs[0]);
  const double expected_loss = trainer.callback_metrics().at("train_loss");
  training.finish();

  const fulgur_trainer handle = create(config());
  train_until(handle, 6);
  double loss = 0;
  EXPECT_EQ(outcome_of(fulgur_metric(handle, "train_loss", &loss)), "ok");
  EXPECT_EQ(loss, expected_loss);
  EXPECT_EQ(result_after(6, handle), expected);
}

TEST_F(CCalls, ResumeExactlyWithTheirLogAndTellTheStep) {
  // The seed is the checkpoint's, and the save falls within a group of accumulated batches.
  const std::string options = "accumulate_grad_batches: 2, log_every_n_steps: 1";
  const std::string optimizer =
      "optimizer: {class_path: SGD, init_args: {lr: 0.1, momentum: 0.9}}\n"
      "lr_scheduler: {class_path: StepLR, init_args: {step_size: 2, interval: step}}";
  const std::string saved = scratch / "restart.ckpt";
  const auto go_on = [&](fulgur_trainer trainer) {
    for (std::int64_t step = step_of(trainer) + 1; step <= 9; ++step) {
      train_until(trainer, step);
      EXPECT_EQ(outcome_of(fulgur_log(trainer, "energy", static_cast<double>(step) + 0.5)), "ok");
      if (step == 5) EXPECT_EQ(outcome_of(fulgur_save(trainer, saved.c_str())), "ok");
    }
    return result_after(9, trainer);
  };
  const std::string settings = config(options + ", enable_checkpointing: false", optimizer);
  const auto whole = go_on(create(settings));
  const std::string log = read_file(root / "fulgur_logs/version_0/metrics.csv");
  EXPECT_THAT(log, AllOf(HasSubstr("energy"), HasSubstr("5.5"), HasSubstr("9.5")));

  testing::internal::CaptureStderr();
  const fulgur_trainer resumed = create(settings, saved);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::Not(HasSubstr("warning")));
  EXPECT_EQ(step_of(resumed), 5);
  EXPECT_EQ(go_on(resumed), whole);
  EXPECT_EQ(read_file(root / "fulgur_logs/version_0/metrics.csv"), log);
}

TEST_F(CCalls, GoOnFromTheLastCheckpointOfTheConfig) {
  const auto whole = result_after(7, create(config()));
  root = scratch / "other";
  const std::string path = config("", "seed_everything: 3\nckpt_path: last");
  result_after(4, create(path));
  const fulgur_trainer resumed = create(path);
  EXPECT_EQ(step_of(resumed), 4);
  EXPECT_EQ(result_after(7, resumed), whole);
}

TEST_F(CCalls, RepeatARunFromItsSavedConfig) {
  const auto first = result_after(3, create(config("", "")));
  EXPECT_EQ(result_after(3, create(root / "fulgur_logs/version_0/config.yaml")), first);
}

TEST_F(CCalls, PredictAfterTheConfigsLimit) {
  const fulgur_trainer trainer = create(config("max_steps: 2"));
  EXPECT_FALSE(is_done(trainer));
  train_until(trainer, 2);
  EXPECT_TRUE(is_done(trainer));
  EXPECT_THAT(call(fulgur_train, trainer, {input_at(0)}, {target_at(0)}), HasSubstr("has ended at step 2"));
  EXPECT_EQ(result_after(2, trainer), result_after(2, create(config())));
}

TEST_F(CCalls, TakeSeveralInputsAndSumTheLossesOfSeveralOutputs) {
  torch::nn::Linear layer(6, 2);
  const auto forward = [&](const torch::Tensor& x, const torch::Tensor& scale) {
    return std::tuple(layer(x), (layer(x) * scale).sum(1));
  };
  const torch::Tensor x = input_at(0);
  const torch::Tensor scale = target_at(1);
  export_torchscript(*layer, scratch / "two.pt", forward, x, scale);
  const auto [first, second] = forward(x, scale);
  model = "loss: mse_loss, path: " + (scratch / "two.pt").string();
  const fulgur_trainer trainer = create(config());

  const Tensors outputs{torch::zeros({5, 2}), torch::zeros({5}, at::kDouble)};
  EXPECT_EQ(call(fulgur_predict, trainer, {x, scale}, outputs), "ok");
  EXPECT_TRUE(outputs[0].allclose(first) && outputs[1].to(at::kFloat).allclose(second));

  EXPECT_EQ(call(fulgur_train, trainer, {x, scale}, {outputs[0] + 1, outputs[1] + 2}), "ok");
  double loss = 0;
  EXPECT_EQ(outcome_of(fulgur_metric(trainer, "train_loss", &loss)), "ok");
  EXPECT_NEAR(loss, 1 + 4, 1e-5);
  EXPECT_THAT(call(fulgur_train, trainer, {x}, {scale, outputs[0]}), HasSubstr("1 inputs, and the model takes 2"));
  destroy(trainer);
}

TEST_F(CCalls, PassTheTargetsToAModelWithItsOwnLoss) {
  torch::nn::Linear layer(6, 2);
  const auto forward = [&](const torch::Tensor& x, const torch::Tensor& y, const torch::Tensor& weight) {
    return ((layer(x) - y).square() * weight).mean();
  };
  const Tensors batch{input_at(0), target_at(0), target_at(1)};
  export_torchscript(*layer, scratch / "own.pt", forward, batch[0], batch[1], batch[2]);
  model = "path: " + (scratch / "own.pt").string();
  for (const int inputs : {1, 2, 3}) {
    const fulgur_trainer trainer = create(config());
    const auto targets = batch.begin() + inputs;
    EXPECT_EQ(call(fulgur_train, trainer, {batch.begin(), targets}, {targets, batch.end()}), "ok");
    double loss = 0;
    EXPECT_EQ(outcome_of(fulgur_metric(trainer, "train_loss", &loss)), "ok");
    EXPECT_NEAR(loss, forward(batch[0], batch[1], batch[2]).item<double>(), 1e-6);
    destroy(trainer);
  }
}

TEST_F(CCalls, RefuseAHandleThatIsDestroyedOrGarbageOrOfAnotherThread) {
  const fulgur_trainer destroyed = create(config());
  destroy(destroyed);
  const fulgur_trainer living = create(config());
  const auto refusals = [&](fulgur_trainer handle) {
    double value = 0;
    return std::vector{call(fulgur_train, handle, {input_at(0)}, {target_at(0)}),
                       call(fulgur_validate, handle, {input_at(0)}, {target_at(0)}),
                       outcome_of(fulgur_learning_rate(handle, &value)),
                       outcome_of(fulgur_set_learning_rate(handle, 1)),
                       outcome_of(fulgur_progress(handle, nullptr, nullptr)),
                       outcome_of(fulgur_log(handle, "a", 1)),
                       outcome_of(fulgur_metric(handle, "a", &value)),
                       outcome_of(fulgur_save(handle, "a")),
                       outcome_of(fulgur_destroy(handle))};
  };
  EXPECT_THAT(refusals(destroyed), testing::Each(HasSubstr("has been destroyed")));
  for (const fulgur_trainer garbage : {fulgur_trainer{1}, fulgur_trainer{-1}, living + 1, INT64_MIN})
    EXPECT_THAT(refusals(garbage), testing::Each(HasSubstr("is no trainer")));
  std::thread([&] {
    EXPECT_STREQ(fulgur_message(), "");
    EXPECT_THAT(refusals(living), testing::Each(HasSubstr("another thread")));
  }).join();
  destroy(0);
  destroy(living);
}

TEST_F(CCalls, RefuseWhatCannotBeCreated) {
  const auto refusal = [](const char* path, const char* ckpt_path = nullptr, const std::int32_t* ranks = nullptr) {
    fulgur_trainer trainer = 1;
    EXPECT_EQ(fulgur_create(&trainer, path, ranks, ckpt_path), FULGUR_ERROR);
    EXPECT_EQ(trainer, 0);
    return std::string(fulgur_message());
  };
  const std::int32_t communicator = 0;
  EXPECT_THAT(outcome_of(fulgur_create(nullptr, config().c_str(), nullptr, nullptr)), HasSubstr("null pointer"));
  EXPECT_THAT(refusal(nullptr), HasSubstr("fulgur_create: config_path is a null pointer"));
  EXPECT_THAT(refusal("absent.yaml"), HasSubstr("absent.yaml"));
  EXPECT_THAT(refusal("/dev/null"), HasSubstr("is empty"));
  EXPECT_THAT(refusal(config("max_step: 1").c_str()), HasSubstr("Did you mean \"max_steps\"?"));
  EXPECT_THAT(refusal(config("", "data: {train: a.npz}").c_str()), HasSubstr("data.train is not an option"));
  EXPECT_THAT(refusal(config("devices: 2").c_str()), HasSubstr("starts no processes"));
  EXPECT_THAT(refusal(config("num_nodes: 2").c_str()), HasSubstr("starts no processes"));
  EXPECT_THAT(refusal(config().c_str(), "absent.ckpt"), HasSubstr("absent.ckpt"));
  EXPECT_THAT(refusal(config().c_str(), nullptr, &communicator), HasSubstr("MPI"));
  model = "path: absent.pt2";
  EXPECT_THAT(refusal(config().c_str()), HasSubstr("absent.pt2"));
}

TEST_F(CCalls, RefuseMissingTextAndUnknownMetrics) {
  const fulgur_trainer trainer = create(config());
  train_until(trainer, 1);
  double value = 0;
  EXPECT_THAT(outcome_of(fulgur_log(trainer, nullptr, 1)), HasSubstr("name is a null pointer"));
  EXPECT_THAT(outcome_of(fulgur_log(trainer, "", 1)), HasSubstr("name is empty"));
  EXPECT_THAT(outcome_of(fulgur_metric(trainer, nullptr, &value)), HasSubstr("name is a null pointer"));
  EXPECT_THAT(outcome_of(fulgur_metric(trainer, "train_loss", nullptr)), HasSubstr("value is a null pointer"));
  EXPECT_THAT(outcome_of(fulgur_metric(trainer, "train_los", &value)), HasSubstr("Did you mean \"train_loss\"?"));
  train_until(trainer, 2);
  EXPECT_THAT(outcome_of(fulgur_save(trainer, nullptr)), HasSubstr("path is a null pointer"));
  destroy(trainer);
}

TEST_F(CCalls, SayWhyTrainingHasEndedAndStillPredict) {
  const auto untrained = result_after(0, create(config()));
  write_file(root, "A file, where the run wants a folder.");
  const fulgur_trainer trainer = create(config());
  const auto cause = HasSubstr(root.string());
  EXPECT_THAT(call(fulgur_train, trainer, {input_at(0)}, {target_at(0)}), cause);
  EXPECT_TRUE(is_done(trainer));
  EXPECT_THAT(outcome_of(fulgur_log(trainer, "a", 1)), AllOf(HasSubstr("has ended"), cause));
  EXPECT_EQ(result_after(0, trainer), untrained);
}

}  // namespace
}  // namespace fulgur::test
