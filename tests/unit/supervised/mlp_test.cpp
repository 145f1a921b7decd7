#include "support/loaded.h"

namespace fulgur::test {
namespace {

class Mlp : public testing::Test {
 protected:
  Scratch scratch;
};

/// A pressure and a temperature that vary little, and a tendency that is tiny.
SupervisedBatch weather(std::int64_t rows) {
  const torch::Tensor waves = numbers(rows * 2).to(torch::kDouble).mul(1.7).sin().view({rows, 2});
  const torch::Tensor inputs = waves * torch::tensor({1e-3, 5.0}, torch::kDouble) + torch::tensor({101325.0, 290.0});
  return {.inputs = {inputs}, .target = 3e-9 * (waves.select(1, 0) - waves.select(1, 1).square()) + 1e-8};
}

DataLoader<SupervisedBatch> batches_of(const SupervisedBatch& all, std::int64_t size = 16) {
  return {all, {.batch_size = size}};
}

torch::Tensor predict(SupervisedModule& model, const SupervisedBatch& batch, std::size_t output = 0) {
  return model.predict_step({.inputs = batch.inputs}, {}).outputs.at(output).detach().cpu();
}

TEST_F(Mlp, LearnsDataOfAnyScaleAndLogsInItsUnits) {
  seed_everything(1);
  const SupervisedBatch data = weather(256);
  SupervisedModule model({.mlp = {{16, 16}}});
  Trainer trainer(quiet({.max_epochs = 60}));
  trainer.fit(model, batches_of(data), batches_of(data));
  const torch::Tensor error = predict(model, data).squeeze(1) - data.target;
  EXPECT_LT((error.square().mean() / data.target.var()).item<double>(), 0.02);
  EXPECT_NEAR(trainer.callback_metrics().at("val_loss") / error.square().mean().item<double>(), 1, 1e-3);
  EXPECT_NEAR(trainer.callback_metrics().at("val_mae") / error.abs().mean().item<double>(), 1, 1e-3);
  EXPECT_LT(trainer.callback_metrics().at("train_loss"), 1e-18);
}

TEST_F(Mlp, NormalizesByTheTrainingDataAlone) {
  const SupervisedBatch data = weather(50);
  SupervisedModule model({.mlp = {{4}}});
  Trainer(quiet({.max_epochs = 2})).fit(model, batches_of(data), batches_of(weather(7)));
  const State weights = state_dict(model);
  const auto stored = [&](const char* key) { return weights.at(key).as<torch::Tensor>().cpu(); };
  EXPECT_TRUE(stored("normalization.input_0.mean").allclose(data.inputs[0].mean(0), 1e-12, 0));
  EXPECT_TRUE(stored("normalization.input_0.scale").allclose(data.inputs[0].std(0, /*unbiased=*/false), 1e-6, 0));
  EXPECT_TRUE(stored("normalization.target_0.mean").allclose(data.target.mean(), 1e-12, 0));
}

TEST_F(Mlp, TakesItsSizesFromACheckpointAndResumesExactly) {
  const SupervisedBatch data = weather(64);
  const auto fit = [&](const char* root, std::int64_t steps) {
    seed_everything(1);
    SupervisedModule model({.mlp = {{8}}});
    Trainer(on_test_device({.default_root_dir = scratch / root,
                            .enable_model_summary = false,
                            .enable_progress_bar = false,
                            .max_steps = steps}))
        .fit(model, batches_of(data), {.ckpt_path = "last"});
    return state_values(model);
  };
  fit("parts", 6);
  EXPECT_EQ(fit("parts", 11), fit("whole", 11));
}

TEST_F(Mlp, HasAnOutputForEachClassOrTarget) {
  const torch::Tensor x = numbers(60).sin().view({20, 3});
  const SupervisedBatch classes{.inputs = {x}, .target = torch::arange(20).div(4, "floor")};
  SupervisedModule classifier({.mlp = {{4}}});
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.fit(classifier, batches_of(classes, 4), batches_of(classes));
  EXPECT_EQ(predict(classifier, classes).sizes(), torch::IntArrayRef({20, 5}));
  EXPECT_TRUE(trainer.callback_metrics().contains("val_accuracy"));

  const SupervisedBatch fields{
      .inputs = {x, torch::arange(20)}, .target = x.sum(1), .more_targets = {x.repeat({1, 2}).view({20, 2, 3})}};
  SupervisedModule regressor({.mlp = {std::vector<std::int64_t>()}});
  Trainer other(quiet({.max_epochs = 1}));
  other.fit(regressor, batches_of(fields));
  other.save_checkpoint(regressor, scratch / "fields.ckpt");
  const auto loaded = load_from_checkpoint<SupervisedModule>(scratch / "fields.ckpt");
  EXPECT_EQ(predict(*loaded, fields, 1).sizes(), torch::IntArrayRef({20, 2, 3}));
  EXPECT_TRUE(predict(*loaded, fields, 1).equal(predict(regressor, fields, 1)));
}

TEST_F(Mlp, AWarmStartKeepsAllButAHeadOfAnotherSize) {
  const torch::Tensor x = numbers(60).sin().view({20, 3});
  SupervisedModule first({.mlp = {{4}}});
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.fit(first, batches_of({.inputs = {x}, .target = torch::arange(20) % 2}));
  trainer.save_checkpoint(first, scratch / "first.ckpt");

  SupervisedModule second({.mlp = {{4}}});
  Trainer(quiet({.max_epochs = 0}))
      .fit(second, batches_of({.inputs = {x + 1}, .target = torch::arange(20) % 3}),
           {.weights_path = scratch / "first.ckpt"});
  for (const char* key : {"0.weight", "normalization.input_0.mean"})
    EXPECT_TRUE(state_dict(second).at(key).as<torch::Tensor>().equal(state_dict(first).at(key).as<torch::Tensor>()));
  EXPECT_EQ(state_dict(second).at("2.weight").as<torch::Tensor>().size(0), 3);
}

TEST_F(Mlp, AModelsFileIsNormalizedOnRequest) {
  const torch::Tensor x = numbers(120).sin().view({20, 6});
  const auto outputs = [&](double factor) {
    seed_everything(1);
    const SupervisedBatch data{.inputs = {x * factor + factor}, .target = x.slice(1, 0, 2) * factor};
    SupervisedModule model({.loss = "mse_loss", .normalize = true, .path = model_file("net.pt2")});
    Trainer(quiet({.max_epochs = 1})).fit(model, batches_of(data, 20));
    model.eval();
    return predict(model, data) / factor;
  };
  EXPECT_TRUE(outputs(1024).allclose(outputs(1), 1e-5, 1e-6));
}

TEST_F(Mlp, SaysWhatIsWrong) {
  EXPECT_ERROR("model.mlp", SupervisedModule({}));
  EXPECT_ERROR("both model.path and model.mlp", SupervisedModule({.mlp = {{4}}, .path = "net.pt2"}));
  EXPECT_ERROR("width of 1 or more", SupervisedModule({.mlp = {{4, 0}}}));
  EXPECT_ERROR("no activation", SupervisedModule({.activation = "swish", .mlp = {{4}}}));
  SupervisedModule model({.mlp = {{4}}, .normalize = false});
  EXPECT_ERROR("has not been trained", predict(model, weather(2)));
  Trainer(quiet({.max_epochs = 1})).fit(model, batches_of(weather(8)));
  EXPECT_ERROR("takes 2 numbers", predict(model, {.inputs = {torch::ones({1, 3})}}));
}

}  // namespace
}  // namespace fulgur::test
