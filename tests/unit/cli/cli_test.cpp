#include <stdexcept>

#include "support/models.h"

namespace fulgur::test {
namespace {

struct Sized : Probe {
  struct Options {
    std::int64_t width = 1;
  };
  explicit Sized(const Options& options) {
    if (options.width < 0) throw std::invalid_argument("the width is negative");
    save_hyperparameters(options);
  }
};

struct Sealed final : Probe {};

struct Numbers : DataModule<torch::Tensor> {
  DataLoader<torch::Tensor> train_dataloader() override { return numbers_loader(2); }
};

struct Refusing : Callback {
  Refusing() { throw std::invalid_argument("not like that"); }
};

class Cli : public testing::Test {
 protected:
  struct Outcome {
    int exit_code;
    std::string complaint;
    std::string output;
  };

  template <class Model = Sized>
  Outcome run(const std::vector<std::string>& arguments, const std::string& more_defaults = "") const {
    std::vector<const char*> words{"program"};
    for (const std::string& argument : arguments) words.push_back(argument.c_str());
    const CliOptions options{.classes = {cli_class<Refusing>("Refusing")},
                             .defaults =
                                 "trainer: {accelerator: cpu, enable_progress_bar: false, max_epochs: 1, "
                                 "default_root_dir: " +
                                 scratch.path().string() + "}\n" + more_defaults};
    Outcome outcome{};
    outcome.output = stdout_of([&] {
      outcome.complaint = stderr_of(
          [&] { outcome.exit_code = cli<Model, Numbers>(static_cast<int>(words.size()), words.data(), options); });
    });
    return outcome;
  }

  static auto ends_with(int exit_code, const std::string& cause) {
    return testing::FieldsAre(exit_code, HasSubstr(cause), testing::_);
  }

  Scratch scratch;
};

TEST_F(Cli, ExitsWithTwoForAMistakeInTheConfig) {
  EXPECT_THAT(run({"fit", "--model.widht=2"}), ends_with(2, "Did you mean"));
  EXPECT_THAT(run({"fit", "--trainer.max_epochs=-2"}), ends_with(2, "max_epochs is -2"));
  EXPECT_THAT(run({"fit", "--trainer.callbacks+=Refusing"}), ends_with(2, "not like that"));
  EXPECT_THAT(run({"fit", "--optimizer=SGD", "--lr_scheduler=StepLR"}), ends_with(2, "step_size is 0"));
  EXPECT_THAT(run({"fit", "--ckpt_path=last", "--optimizer.lr=1"}), ends_with(2, "none is chosen yet"));
  EXPECT_THAT(run<Sealed>({"fit", "--optimizer=SGD"}), ends_with(2, "class is final"));
}

TEST_F(Cli, ExitsWithOneForWhatIsNotTheConfigsFault) {
  write_file(scratch / "damaged.ckpt", "no checkpoint");
  EXPECT_THAT(run({"fit", "--ckpt_path", scratch / "damaged.ckpt"}), ends_with(1, "damaged.ckpt"));
  EXPECT_THAT(run({"fit", "--model.width=-1"}), ends_with(1, "the width is negative"));
  EXPECT_THAT(run({"fit"}, "model: {widht: 2}"), ends_with(1, "defaults:2"));
}

TEST_F(Cli, PutsACheckpointsSettingsBetweenTheDefaultsAndTheUsers) {
  ASSERT_EQ(
      run({"fit", "--model.width=5", "--seed_everything=9", "--optimizer=SGD", "--optimizer.momentum=0.5"}).exit_code,
      0);
  const std::string file = scratch / "fulgur_logs/version_0/checkpoints/epoch=0-step=2.ckpt";
  for (const std::string& path : {file, std::string("last")}) {
    EXPECT_THAT(run({"fit", "--print_config", "--ckpt_path", path, "--optimizer.lr=0.25"}, "model: {width: 3}").output,
                AllOf(HasSubstr("width: 5"), HasSubstr("seed_everything: 9"), HasSubstr("momentum: 0.5"),
                      HasSubstr("lr: 0.25")));
    EXPECT_THAT(run({"fit", "--print_config", "--weights_path", path, "--model.width=7"}).output,
                AllOf(HasSubstr("width: 7"), HasSubstr("seed_everything: 9"), HasSubstr("optimizer: null")));
  }
}

}  // namespace
}  // namespace fulgur::test
