#include "formats/zip.h"
#include "support/loaded.h"

namespace fulgur::test {
namespace {

struct Loaded : ::testing::TestWithParam<std::string> {
  std::shared_ptr<LoadedModel> model = load_model(model_file(GetParam()));
  torch::Tensor batch = numbers(30).sin().view({5, 6});
};

INSTANTIATE_TEST_SUITE_P(Formats, Loaded,
                         ::testing::ValuesIn(std::vector<std::string>(model_files.begin(), model_files.end())),
                         [](const auto& file) { return file.param.substr(0, file.param.find('.')); });

TEST_P(Loaded, ComputesWhatTheSameModuleInCppDoesInEachMode) {
  TwinNet twin;
  load_state_dict(twin, state_dict(*model));
  const auto expect_same = [&](const torch::Tensor& input) {
    torch::manual_seed(3);
    const torch::Tensor expected = twin.forward(input);
    torch::manual_seed(3);
    EXPECT_EQ(values(model->forward(input)), values(expected));
    EXPECT_EQ(state_values(*model), state_values(twin));
  };
  expect_same(batch);
  for (torch::nn::Module* module : std::initializer_list<torch::nn::Module*>{&twin, model.get()})
    module->named_modules("", false)["blocks.1"]->eval();
  expect_same(batch.narrow(0, 0, 2));
  twin.eval();
  model->eval();
  expect_same(batch.narrow(0, 0, 1));
}

TEST_P(Loaded, HasPythonsNamesAndTies) {
  EXPECT_THAT(model->input_names(), ElementsAre("x"));
  EXPECT_THAT(model->outputs({batch}).keys(), ElementsAre("0", "1"));
  const auto parameters = model->named_parameters();
  EXPECT_EQ(parameters.keys(), TwinNet().named_parameters().keys());
  EXPECT_TRUE(parameters["blocks.0.0.weight"].is_same(parameters["blocks.1.0.weight"]));
  EXPECT_THAT(summarize(*model, {.max_depth = -1}), HasSubstr("BatchNorm1d"));
}

TEST_P(Loaded, FollowsItsWeightsToAnotherType) {
  for (const auto dtype : {torch::kDouble, torch::kBFloat16, torch::kFloat}) {
    model->to(dtype);
    {
      const c10::InferenceMode evaluation_comes_first;
      model->forward(batch.to(dtype));
    }
    const auto outputs = model->outputs({batch.to(dtype)});
    EXPECT_EQ(outputs["1"].scalar_type(), dtype);
    outputs["1"].sum().backward();
  }
}

TEST_P(Loaded, NamesAWrongNumberOfInputs) {
  EXPECT_ERROR("it got 2 inputs, and takes 1: x", model->forward(batch, batch));
  EXPECT_ERROR(R"(the input "x" is missing)", model->outputs({}));
}

TEST_P(Loaded, RefusesToTrainABatchNormOnOneValue) {
  EXPECT_ANY_THROW(model->forward(batch.narrow(0, 0, 1)));
  EXPECT_TRUE(model->named_buffers()["blocks.0.1.running_var"].isfinite().all().item<bool>());
}

TEST_P(Loaded, TrainsInEachPrecision) {
  const auto start = state_values(*model);
  for (const auto precision : {Precision::True64, Precision::TrueBf16, Precision::MixedBf16}) {
    const auto trained = fit_loaded(GetParam(), {.precision = precision});
    EXPECT_NE(trained.front(), start.front());
    EXPECT_TRUE(std::isfinite(trained.front().front()));
  }
}

TEST_P(Loaded, ResumesToTheSameBits) {
  const Scratch folder;
  fit_loaded(GetParam(), {.max_steps = 11}, {},
             [&](Trainer& trainer, ModuleBase& module) { trainer.save_checkpoint(module, folder / "a.ckpt"); });
  EXPECT_EQ(fit_loaded(GetParam(), {}, {.ckpt_path = folder / "a.ckpt"}), fit_loaded(GetParam(), {}));
}

TEST_P(Loaded, IsCapturedWithTheSameBits) {
  std::vector<std::vector<double>> captured;
  EXPECT_THAT(stderr_of([&] { captured = fit_loaded(GetParam(), {.capture = true}); }), Not(HasSubstr("capture:")));
  EXPECT_EQ(captured, fit_loaded(GetParam(), {}));
}

TEST(LoadModel, AllFormatsTrainAlike) {
  const auto exported = fit_loaded("net.pt2", {});
  EXPECT_EQ(fit_loaded("traced.pt", {}), exported);
  EXPECT_EQ(fit_loaded("scripted.pt", {}), exported);
}

TEST(LoadModel, NamesInputsThatTheFileWasNotMadeFor) {
  const auto model = load_model(model_file("net.pt2"));
  EXPECT_ERROR("its dimension 1 is fixed at 6", model->forward(torch::ones({4, 7})));
  EXPECT_ERROR("had 2 dimensions", model->forward(torch::ones({6})));
  EXPECT_ERROR("is complex64, and was float32", model->forward(torch::ones({4, 6}, torch::kComplexFloat)));
  EXPECT_EQ(model->forward(torch::ones({4, 6}, torch::kDouble)).scalar_type(), torch::kFloat);
}

TEST(LoadModel, AveragingGathersTheStatisticsOfAnExportedBatchNormAnew) {
  const auto fit = [](const std::string& file) {
    SupervisedModule model({.loss = "cross_entropy", .path = model_file(file)});
    Trainer trainer(quiet({.max_epochs = 2}));
    trainer.add<WeightAveraging>({.update_bn = true});
    trainer.fit(model, supervised_loader(5));
    return model.named_buffers()["blocks.0.1.num_batches_tracked"].item<std::int64_t>();
  };
  EXPECT_EQ(fit("net.pt2"), 5);
  EXPECT_ERROR("which the model's file has fixed", fit("traced.pt"));
}

/// The message for net.pt2 with `from` replaced in its program.
std::string error_with(const std::string& from, const std::string& to) {
  std::ifstream stream(model_file("net.pt2"), std::ios::binary);
  detail::Input input(stream);
  detail::ZipReader reader(input);
  std::string bytes;
  detail::ZipWriter writer([&](std::string_view part) { bytes += part; });
  for (const auto& [name, record] : reader.records()) {
    std::string content = reader.read(record);
    if (const std::size_t at = content.find(from); at != std::string::npos) content.replace(at, from.size(), to);
    writer.add(name, content);
  }
  writer.finish();
  const Scratch folder;
  write_file(folder / "changed.pt2", bytes);
  return error_of([&] { load_model(folder / "changed.pt2"); });
}

TEST(LoadModel, NamesWhatCannotRun) {
  EXPECT_THAT(error_with("aten.relu.default", "mine.fancy.default"), HasSubstr("it calls mine.fancy.default"));
  EXPECT_THAT(error_with("aten.relu.default", "higher_order.scan"), HasSubstr("it calls higher_order.scan"));
  EXPECT_THAT(error_with(R"("major": 8)", R"("major": 9)"), HasSubstr("version 9.20 of torch.export's schema"));
  EXPECT_THAT(error_with(R"("name": "momentum")", R"("name": "inertia")"), HasSubstr(R"(the argument "inertia")"));
  EXPECT_THAT(error_with(R"("use_pickle": false)", R"("use_pickle": true)"), HasSubstr("is a Python object"));
  EXPECT_THAT(error_with(R"("sizes": [{"as_int": 8})", R"("sizes": [{"as_int": 80})"), HasSubstr("which needs 1920"));
}

TEST(LoadModel, NamesFilesThatAreNoModels) {
  const Scratch folder;
  EXPECT_ERROR("none.pt2", load_model(folder / "none.pt2"));
  for (const char* name : {"weights.pt", "weights.safetensors"}) {
    save_file(state_dict(TwinNet()), folder / name);
    EXPECT_ERROR("it has weights, but not the model's code", load_model(folder / name));
  }
  for (const char* name : model_files) {
    const std::string whole = read_file(model_file(name));
    write_file(folder / name, whole.substr(0, whole.size() / 2));
    EXPECT_ERROR("it is truncated", load_model(folder / name));
  }
  EXPECT_ERROR("was exported in training mode",
               load_model(model_file("net.pt2"), {.eval_path = model_file("net.pt2")}));
}

}  // namespace
}  // namespace fulgur::test
