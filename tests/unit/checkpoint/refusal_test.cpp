// A resume that is refused leaves the model, the Trainer, the callbacks and the logs as they were.

#include "support/models.h"

namespace fulgur::test {
namespace {

struct Loads : Callback {
  State state_dict() const override { return 1; }
  void load_state_dict(const State&) override { ++count; }

  int count = 0;
};

class RefusedResume : public ::testing::Test {
 protected:
  /// The checkpoint is from the middle of an accumulation, and the log goes on after it.
  RefusedResume() {
    seed_everything(1);
    Probe model;
    model.in_training = [&](const torch::Tensor&, const Step& step) {
      model.log("x", 1.0, {.on_epoch = true});
      if (step.batch_idx == 2) model.context().request_checkpoint(file);
    };
    make_trainer().fit(model, numbers_loader(8));
    log = read_file(root / "fulgur_logs/version_0/metrics.csv");
  }

  Trainer make_trainer() {
    Trainer trainer(quiet({.accumulate_grad_batches = 2, .log_every_n_steps = 1, .max_epochs = 1}));
    trainer.add<CSVLogger>({.save_dir = root.path()});
    loads = trainer.add<Loads>();
    return trainer;
  }

  /// Tries the checkpoint as `change` leaves it, and returns the error.
  std::string refusal_of(const std::function<void(State&, Probe&)>& change) {
    seed_everything(2);
    Probe model;
    State checkpoint = load_file(file);
    change(checkpoint, model);
    save_file(checkpoint, root / "changed.ckpt");
    const std::vector<double> bias = values(model.layer->bias);
    Trainer trainer = make_trainer();
    std::string error;
    stderr_of([&] {
      error = error_of([&] { trainer.fit(model, numbers_loader(8), {.ckpt_path = root / "changed.ckpt"}); });
    });
    EXPECT_EQ(values(model.layer->bias), bias) << error;
    EXPECT_EQ(global_seed(), 2) << error;
    EXPECT_EQ(trainer.global_step(), 0) << error;
    EXPECT_EQ(read_file(root / "fulgur_logs/version_0/metrics.csv"), log) << error;
    return error;
  }

  static State& training(State& checkpoint) { return checkpoint["fulgur"]["training"]; }
  static State& rank(State& checkpoint) { return training(checkpoint)["ranks"].get_if<State::List>()->front(); }

  Scratch root;
  std::filesystem::path file = root / "saved.ckpt";
  std::string log;
  std::shared_ptr<Loads> loads;
};

TEST_F(RefusedResume, ChangesNothing) {
  const std::vector<std::pair<std::string, std::function<void(State&, Probe&)>>> cases{
      {"it was saved with SGD",
       [](State&, Probe& model) { model.optimization = [&] { return optim::Adam(model.parameters()); }; }},
      {"group 0 has 2 parameters",
       [](State&, Probe& model) { model.optimization = [&] { return optim::SGD({model.layer->bias}); }; }},
      {"0 schedulers",
       [](State&, Probe& model) {
         model.optimization = [&] {
           return Optimization(optim::SGD(model.parameters()), optim::StepLR({.step_size = 1}));
         };
       }},
      {"don't fit the module", [](State& saved, Probe&) { saved["state_dict"].erase("layer.weight"); }},
      {"position is damaged", [](State& saved, Probe&) { training(saved)["cursor"]["epoch"] = -1; }},
      {"position is damaged", [](State& saved, Probe&) { training(saved)["cursor"]["next"] = "Elsewhere"; }},
      {"total_batches", [](State& saved, Probe&) { training(saved)["cursor"].erase("total_batches"); }},
      {"fits no parameter", [](State& saved, Probe&) { rank(saved)["gradients"]["layer.bias"] = torch::ones(3); }},
      {"RNG state", [](State& saved, Probe&) { rank(saved)["random_state"]["cpu"] = torch::ones(3, torch::kByte); }},
      {"series", [](State& saved, Probe&) { rank(saved)["epoch_values"].erase("series"); }},
      {"overflowed", [](State& saved, Probe&) { rank(saved)["accumulation"].erase("overflowed"); }}};
  for (const auto& [cause, change] : cases) {
    EXPECT_THAT(refusal_of(change), AllOf(HasSubstr("Can't restore from"), HasSubstr(cause)));
    EXPECT_EQ(loads->count, 0) << cause;
  }
}

// Callbacks may add groups, so this shows only once they have their state.
TEST_F(RefusedResume, ForAMissingGroupKeepsTheModelAndTheLog) {
  const auto add_group = [](State& saved, Probe&) {
    State::List& groups =
        *saved["optimizer_states"].get_if<State::List>()->front()["param_groups"].get_if<State::List>();
    groups.push_back(groups.front());
  };
  EXPECT_THAT(refusal_of(add_group), HasSubstr("has 2 parameter groups"));
}

}  // namespace
}  // namespace fulgur::test
