#include <fstream>

#include "support/loaded.h"

namespace fulgur::test {
namespace {

class ExportModel : public testing::Test {
 protected:
  /// Trains `model`, and gives what `load_model` makes of its export.
  std::shared_ptr<LoadedModel> shipped(SupervisedModule& model, auto&& data) {
    Trainer trainer(quiet({.max_epochs = 2}));
    stderr_of([&] {
      trainer.fit(model, data);
      trainer.save_checkpoint(model, scratch / "trained.ckpt");
      export_model(scratch / "trained.ckpt", scratch / "model.pt2");
    });
    model.eval();
    return load_model(scratch / "model.pt2");
  }

  Scratch scratch;
};

TEST_F(ExportModel, KeepsDoublesAndHasAnOutputForEachTarget) {
  const torch::Tensor waves = numbers(60).to(torch::kDouble).sin().view({20, 3});
  const SupervisedBatch data{.inputs = {waves * 1e-3 + 101325},
                             .target = waves.sum(1) * 1e-9,
                             .more_targets = {waves.repeat({1, 2}).view({20, 2, 3}) + 1e7}};
  SupervisedModule model({.mlp = {{4}}});
  const auto loaded = shipped(model, DataLoader<SupervisedBatch>(data, {.batch_size = 5}));
  const std::vector<torch::Tensor> expected = model.predict_step({.inputs = data.inputs}, {}).outputs;
  const std::vector<torch::Tensor> outputs = loaded->outputs(data.inputs).values();
  ASSERT_EQ(outputs.size(), 2U);
  EXPECT_TRUE(outputs[0].equal(expected[0]) && outputs[1].equal(expected[1]));
  EXPECT_EQ(loaded->forward(data.inputs[0].to(torch::kFloat)).scalar_type(), torch::kFloat);

  SupervisedModule again({.path = scratch / "model.pt2"});
  const std::vector<torch::Tensor> columns = data.inputs[0].unbind(1);
  EXPECT_TRUE(again.predict_step({.inputs = columns}, {}).outputs.at(1).equal(expected[1]));
}

TEST_F(ExportModel, ReadsATableAsTheTrainingDataWas) {
  std::ofstream(scratch / "train.csv") << "size,town,kind\n1,Ulm,a\n2,Bern,b\n4,Ulm,a\n8,Bern,b\n";
  std::ofstream(scratch / "new.csv") << "town,size\nUlm,3\nWien,\n";
  SupervisedModule model({.mlp = {{4}}});
  FileDataModule data({.target = "kind", .train = scratch / "train.csv"});
  const auto loaded = shipped(model, data);
  const torch::Tensor input = table_input(*loaded, scratch / "new.csv");
  EXPECT_THAT(values(input.nan_to_num(-1)), ElementsAre(3, 1, -1, -1));
  EXPECT_TRUE(loaded->forward(input).equal(model.predict_step({.inputs = {input}}, {}).outputs.at(0)));
  EXPECT_THAT(loaded->metadata().at("data").at("classes").as<std::vector<std::string>>(), ElementsAre("a", "b"));
  EXPECT_ERROR("names no columns", table_input(*load_model(model_file("net.pt2")), scratch / "new.csv"));
}

TEST_F(ExportModel, AModelsFileIsInEvalModeWhateverTheCallerSets) {
  SupervisedModule model({.loss = "cross_entropy", .path = model_file("net.pt2")});
  const auto loaded = shipped(model, supervised_loader(4));
  const torch::Tensor x = numbers(6).view({1, 6});
  EXPECT_EQ(values(loaded->forward(x)), values(model.model().forward(x)));
  EXPECT_EQ(state_values(*loaded), state_values(model));
  EXPECT_ERROR("exists already", export_model(scratch / "trained.ckpt", scratch / "model.pt2"));
}

TEST_F(ExportModel, AModuleInCppIsRefused) {
  save_file(State::Dict{{"state_dict", state_dict(TwinNet())}}, scratch / "own.ckpt");
  EXPECT_ERROR("export_torchscript", export_model(scratch / "own.ckpt", scratch / "model.pt2"));
}

}  // namespace
}  // namespace fulgur::test
