#include <fstream>
#include <set>

#include "support/loaded.h"

namespace fulgur::test {
namespace {

using Names = std::vector<std::string>;
using RowSet = std::set<std::int64_t>;

/// Notes the first input of each sample, by which the tests number their rows.
class Watching : public SupervisedModule {
 public:
  explicit Watching(const Options& options = {.mlp = {{4}}}) : SupervisedModule(options) {}

  Loss training_step(const SupervisedBatch& batch, const Step& step) override {
    note(batch, trained);
    return SupervisedModule::training_step(batch, step);
  }

  void validation_step(const SupervisedBatch& batch, const Step& step) override {
    note(batch, validated);
    SupervisedModule::validation_step(batch, step);
  }

  void test_step(const SupervisedBatch& batch, const Step& /*step*/) override { note(batch, tested); }

  RowSet trained;
  RowSet validated;
  RowSet tested;

 private:
  static void note(const SupervisedBatch& batch, RowSet& rows) {
    for (const double row : values(batch.inputs[0].select(1, 0))) rows.insert(std::llround(row));
  }
};

class FileData : public testing::Test {
 protected:
  std::filesystem::path table(const std::string& header, int rows, const std::function<std::string(int)>& row,
                              const std::string& name = "train.csv") {
    std::ofstream file(scratch / name);
    file << header << '\n';
    for (int i = 0; i < rows; ++i) file << row(i) << '\n';
    return scratch / name;
  }

  /// A tenth of its rows is rare, and one is unique.
  std::filesystem::path numbered(int rows = 101) {
    const auto kind = [](int i) { return std::string(i % 10 == 0 ? "rare" : "usual"); };
    return table("row,kind", rows, [&](int i) { return std::to_string(i) + "," + (i == 100 ? "unique" : kind(i)); });
  }

  /// Its target repeats `cells`, and it has the six inputs of net.pt2.
  std::filesystem::path with_target(const Names& cells) {
    return table("a,b,c,d,e,f,y", 24,
                 [&](int i) { return std::to_string(i) + ",1,2,3,4,5," + cells[i % cells.size()]; });
  }

  /// Saves `checkpoint`.
  void fit(SupervisedModule& model, FileDataModule& data, const FitOptions& from = {}, std::int64_t epochs = 1) {
    Trainer trainer(quiet({.max_epochs = epochs}));
    trainer.fit(model, data, from);
    trainer.save_checkpoint(model, checkpoint);
  }

  FileDataModule fitted(FileDataModule::Options options, const SupervisedModule::Options& model = {.mlp = {{4}}}) {
    SupervisedModule module(model);
    FileDataModule data(std::move(options));
    fit(module, data);
    return data;
  }

  torch::Tensor predictions(const std::filesystem::path& file) {
    SupervisedModule model({.mlp = {{4}}});
    FileDataModule data({.predict = file});
    return Trainer(quiet({})).predict(model, data, {.ckpt_path = checkpoint})[0][0].outputs.front().cpu();
  }

  static SupervisedBatch first_of(const DataLoader<SupervisedBatch>& loader) { return *loader.epoch(0).begin(); }

  Scratch scratch;
  std::filesystem::path checkpoint = scratch / "saved.ckpt";
};

TEST_F(FileData, SharesAreDisjointStratifiedAndSeeded) {
  const auto split = [&](std::uint64_t seed, std::optional<std::uint64_t> own = std::nullopt) {
    seed_everything(seed);
    auto model = std::make_unique<Watching>();
    FileDataModule data({.split_seed = own, .target = "kind", .test = 0.1, .train = numbered(), .val = 0.2});
    fit(*model, data);
    Trainer(quiet({})).test(*model, data);
    return model;
  };
  const auto model = split(1);
  RowSet all = model->trained;
  all.insert(model->validated.begin(), model->validated.end());
  all.insert(model->tested.begin(), model->tested.end());
  EXPECT_EQ(std::tuple(all.size(), model->trained.size(), model->validated.size(), model->tested.size()),
            std::tuple(101U, 71U, 20U, 10U));
  const auto is_rare = [](std::int64_t row) { return row % 10 == 0; };
  EXPECT_EQ(std::ranges::count_if(model->validated, is_rare), 2);
  EXPECT_EQ(std::ranges::count_if(model->tested, is_rare), 1);
  EXPECT_TRUE(model->trained.contains(100));
  EXPECT_EQ(split(1)->validated, model->validated);
  EXPECT_NE(split(2)->validated, model->validated);
  EXPECT_EQ(split(2, 1)->validated, model->validated);
}

TEST_F(FileData, NoSampleEverChangesSides) {
  seed_everything(1);
  const FileDataModule::Options options{.target = "kind", .test = 0.1, .train = numbered(), .val = 0.2};
  Watching first;
  FileDataModule data(options);
  fit(first, data);
  Trainer(quiet({})).test(first, data);
  for (const FitOptions& from : {FitOptions{.ckpt_path = checkpoint}, {.weights_path = checkpoint}}) {
    seed_everything(2);
    Watching later;
    FileDataModule again(options);
    Trainer(quiet({.max_epochs = 2})).fit(later, again, from);
    EXPECT_EQ(later.trained, first.trained);
  }
  const auto tested = [&](FileDataModule::Options given) {
    Watching later;
    FileDataModule again(std::move(given));
    Trainer(quiet({})).test(later, again, {.ckpt_path = checkpoint});
    return later.tested;
  };
  EXPECT_EQ(tested({.train = options.train}), first.tested);
  EXPECT_ERROR("trained with 0.1 held out", tested({.test = 0.3, .train = options.train}));
  EXPECT_ERROR("split with 1", tested({.split_seed = 5, .train = options.train}));
  EXPECT_ERROR("Name that in data.train", tested({}));
  EXPECT_ERROR("has changed since it was split", tested({.train = numbered(100)}));

  fitted({.target = "kind", .train = numbered()});
  EXPECT_ERROR("with nothing held out", tested(options));
  Watching warm;
  FileDataModule shared(options);
  EXPECT_ERROR("with nothing held out", fit(warm, shared, {.weights_path = checkpoint}));
}

TEST_F(FileData, SharesMustMakeSense) {
  EXPECT_ERROR("above 0 and below 1", FileDataModule({.val = 20}));
  EXPECT_ERROR("above 0 and below 1", FileDataModule({.test = "20%"}));
  EXPECT_ERROR("nothing to train on", FileDataModule({.test = 0.5, .val = 0.5}));
  EXPECT_ERROR("is none", fitted({.target = "kind", .train = numbered(4), .val = 0.01}));
}

TEST_F(FileData, PreparationIsLearntFromTheTrainingRowsAlone) {
  const auto train =
      table("row,tag,y", 16, [](int i) { return std::to_string(i) + ",t" + std::to_string(i) + ",0.5"; });
  Watching model;
  FileDataModule data({.target = "y", .train = train, .val = 0.25});
  fit(model, data);
  const State weights = state_dict(model);
  const torch::Tensor rows = torch::tensor(std::vector(model.trained.begin(), model.trained.end())).to(torch::kDouble);
  const auto stored = [&](const char* key) { return weights.at(key).as<torch::Tensor>().cpu().to(torch::kDouble); };
  EXPECT_NEAR(stored("normalization.input_0.mean")[0].item<double>(), rows.mean().item<double>(), 1e-6);
  EXPECT_EQ(stored("normalization.input_0.mean")[1].item<double>(), 0);
  EXPECT_EQ(stored("normalization.input_0.scale")[1].item<double>(), 1);
  EXPECT_EQ(stored("0.weight").size(1), 1 + 12);
}

TEST_F(FileData, ReadsATableAsItWasPublished) {
  const auto row = [](int i) {
    const std::string number = std::to_string(i);
    const Names cells{"Name " + number,
                      Names{"", "NA", "?", "10", "30"}[i % 5],
                      Names{"Southampton", "Cherbourg", ""}[i % 3],
                      i % 2 == 0 ? "True" : "False",
                      "",
                      "1970-01-1" + std::to_string(i % 10),
                      (i % 4 == 0 ? "PC " : "") + number,
                      Names{"0", "1", "1", "3+"}[i % 4],
                      std::to_string(i % 2)};
    std::string line = number;
    for (const std::string& cell : cells) line += "," + cell;
    return line;
  };
  const auto train = table("id,name,age,port,alone,empty,day,ticket,children,y", 60, row);
  FileDataModule data = fitted({.id = "id", .shuffle = false, .target = "y", .train = train});
  const SupervisedBatch batch = first_of(data.train_dataloader());
  EXPECT_EQ(batch.categories, (std::vector<std::int64_t>{0, -1, 2, -1, 0, -1, 0, 3}));
  EXPECT_EQ(values(batch.inputs[0][3].nan_to_num(-1)), (std::vector<double>{-1, 10, 1, 0, -1, 12, -1, 2}));

  // A gap is the mean, or no category, and so is a category that is new.
  const Names later{"3+,1970-01-11,true,Southampton,20", "3+,1970-01-11,true,SOUTHAMPTON,", "3+,1970-01-11,true,,20",
                    "3+,1970-01-11,true,Q,20"};
  const auto scores = predictions(table("children,day,alone,port,age", 4, [&](int i) { return later[i]; }, "new.csv"));
  EXPECT_TRUE(scores[0].allclose(scores[1], 1e-5, 1e-6));
  EXPECT_TRUE(scores[2].allclose(scores[3], 1e-5, 1e-6));
  EXPECT_FALSE(scores[0].allclose(scores[2]));
  const auto one = [&](const char* header, const char* cells) {
    return predictions(table(header, 1, [&](int) { return cells; }, "new.csv"));
  };
  EXPECT_ERROR("has no column \"port\"", one("children,day,alone,age", "0,1970-01-11,true,20"));
  EXPECT_ERROR("is no date", one("children,day,alone,port,age", "0,1/2/1970,true,S,20"));
  EXPECT_ERROR("can't compute with inf", one("children,day,alone,port,age", "0,1970-01-11,true,S,inf"));
}

TEST_F(FileData, AStrayCellIsNamedUnlessTheColumnIsCategorical) {
  const auto train = table("x,y", 30, [](int i) { return (i == 7 ? "l" : std::to_string(i % 3)) + ",0.5"; });
  EXPECT_ERROR("line 9, column 1 (\"x\"): \"l\" is not a number", fitted({.target = "y", .train = train}));
  FileDataModule data = fitted({.categorical = {"x"}, .target = "y", .train = train});
  EXPECT_EQ(first_of(data.train_dataloader()).categories, std::vector<std::int64_t>{4});
}

TEST_F(FileData, AModelsFileTakesTextOnRequest) {
  const auto train =
      table("x,tag,y", 20, [](int i) { return std::to_string(i) + ",t" + std::to_string(i % 5) + ",2"; });
  SupervisedModule::Options model{.loss = "ce", .path = model_file("net.pt2")};
  EXPECT_ERROR("model.normalize", fitted({.target = "y", .train = train}, model));
  model.normalize = true;
  EXPECT_EQ(fitted({.target = "y", .train = train}, model).output_names().classes, (Names{"1", "2"}));
}

TEST_F(FileData, TheTargetChoosesTheLossUnlessThatIsSet) {
  const auto classes = [&](const Names& cells, const std::string& loss = "model") {
    return fitted({.target = "y", .train = with_target(cells)}, {.loss = loss, .mlp = {{4}}}).output_names().classes;
  };
  EXPECT_EQ(classes({"yes", "no"}), (Names{"no", "yes"}));
  EXPECT_EQ(classes({"True", "False"}), (Names{"False", "True"}));
  EXPECT_EQ(classes({"10", "3", "9.0"}), (Names{"3", "9", "10"}));
  EXPECT_EQ(predictions(scratch / "train.csv").size(1), 3);
  EXPECT_EQ(classes({"1", "2", "3"}, "mse_loss"), Names());
  EXPECT_EQ(classes({"100", "250", "990"}), Names());
  EXPECT_EQ(predictions(scratch / "train.csv").size(1), 1);
  EXPECT_EQ(classes({"100", "250", "990"}, "cross_entropy"), (Names{"100", "250", "990"}));
  EXPECT_ERROR("line 3, column 7", classes({"1", "NA"}));
  EXPECT_ERROR("can't compute with inf", classes({"1.5", "inf"}));
}

TEST_F(FileData, ClassesAreNumberedToFitAModelsScores) {
  const auto labels = [&](const Names& cells) {
    FileDataModule data = fitted({.shuffle = false, .target = "y", .train = with_target(cells)},
                                 {.loss = "ce", .path = model_file("net.pt2")});
    return values(first_of(data.train_dataloader()).target.narrow(0, 0, 2));
  };
  EXPECT_EQ(labels({"2", "1"}), (std::vector<double>{1, 0}));
  EXPECT_EQ(labels({"-1", "1"}), (std::vector<double>{0, 1}));
  EXPECT_EQ(labels({"1"}), (std::vector<double>{1, 1}));
  EXPECT_ERROR("\"y\" has 3 classes from 1 to 3, and the model has 2 scores", labels({"1", "2", "3"}));
}

TEST_F(FileData, EachClassHasAScoreHoweverFewBatchesAreTrainedOn) {
  SupervisedModule model({.mlp = {{4}}});
  FileDataModule data({.batch_size = 1, .shuffle = false, .target = "y", .train = with_target({"a", "b", "c"})});
  Trainer trainer(quiet({.limit_train_batches = 1, .max_epochs = 1}));
  trainer.fit(model, data);
  EXPECT_EQ(state_dict(model).at("2.bias").as<torch::Tensor>().size(0), 3);
}

TEST_F(FileData, AnArrayOfIntegersIsClassesUnlessTheyLookLikePrices) {
  for (const auto& [step, outputs] : {std::pair(1, 120), {50, 1}}) {
    const auto file = scratch / "train.safetensors";
    save_file(State::Dict{{"x", numbers(120)}, {"y", torch::arange(120) * step}}, file);
    fitted({.target = "y", .train = file, .val = file});
    EXPECT_EQ(predictions(file).size(1), outputs);
  }
}

TEST_F(FileData, ATargetMayBeSeveralColumns) {
  const FileDataModule data = fitted({.target = {"y", "a"}, .train = with_target({"1", "2"})});
  EXPECT_EQ(data.output_names().targets, (Names{"y", "a"}));
  EXPECT_EQ(predictions(scratch / "train.csv").sizes(), torch::IntArrayRef({24, 2}));
  EXPECT_ERROR("must be all numbers", fitted({.target = {"y", "a"}, .train = with_target({"yes", "no"})}));
}

TEST_F(FileData, AWarmStartKeepsTheScoreOfAClassThatItsDataLacks) {
  fitted({.target = "y", .train = with_target({"1", "2", "3"})});
  SupervisedModule model({.mlp = {{4}}});
  FileDataModule data({.train = with_target({"1", "2"})});
  fit(model, data, {.weights_path = checkpoint});
  EXPECT_EQ(data.output_names().classes, (Names{"1", "2", "3"}));
  EXPECT_EQ(predictions(scratch / "train.csv").size(1), 3);
}

}  // namespace
}  // namespace fulgur::test
