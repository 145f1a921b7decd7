// Outputs of steps, validation at both ends of training, and skipping a step that isn't finite.
#include "support/captured.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

struct Showing : Probe {
  using Probe::set_output;
};

TEST(Outputs, ReachCallbacksDetachedAndLastForOneBatch) {
  Showing model;
  model.in_training = model.in_evaluation = [&](const Tensor& batch, const Step& step) {
    if (step.batch_idx != 1) model.set_output("doubled", 2 * batch + 0 * model.layer(batch));
  };
  std::vector<double> seen;
  const auto note = [&](Context&, const Event& event) {
    const auto found = event.outputs.find("doubled");
    seen.push_back(found == event.outputs.end() || found->second.requires_grad() ? -1 : found->second.item<double>());
  };
  Trainer trainer(quiet({.max_epochs = 1, .num_sanity_val_steps = 0}));
  trainer.add<LambdaCallback>({.on_test_batch_end = note, .on_train_batch_end = note, .on_validation_batch_end = note});
  trainer.fit(model, numbers_loader(3), numbers_loader(3));
  trainer.test(model, numbers_loader(3));
  EXPECT_THAT(seen, ElementsAre(0, -1, 4, 0, -1, 4, 0, -1, 4));
}

TEST(Outputs, OfAReplayedStepAreItsOwnAndStay) {
  struct Access : Replayed {
    using Replayed::set_output;
  };
  std::vector<std::vector<Tensor>> runs;
  expect_replayed({}, [&](Replayed& model, Trainer& trainer) {
    model.change = [&model](const Tensor& loss, auto&&...) {
      std::invoke(&Access::set_output, model, "twice", 2 * loss);
      return loss;
    };
    runs.emplace_back();
    trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context&, const Event& event) {
      runs.back().push_back(event.outputs.at("twice"));
    }});
  });
  EXPECT_EQ(values(torch::stack(runs.at(0))), values(torch::stack(runs.at(1))));
}

/// The global steps at which it has validated.
struct Validated : Probe {
  void on_validation_epoch_end(Context& context, const Event&) override {
    if (!context.sanity_checking()) steps.push_back(context.global_step());
    log("val", 1);
  }

  void on_train_epoch_end(Context& context, const Event&) override {
    if (context.current_epoch() == stops_in) context.request_stop();
  }

  std::vector<std::int64_t> steps;
  std::int64_t stops_in = -1;
};

std::vector<std::int64_t> validations(TrainerOptions options, std::int64_t stops_in = -1) {
  Validated model;
  model.stops_in = stops_in;
  options.validate_at_end = true;
  Trainer(quiet(options)).fit(model, numbers_loader(4), numbers_loader(1));
  return model.steps;
}

TEST(ValidationAtTheEnd, ComesOnceHoweverTrainingEnds) {
  EXPECT_THAT(validations({.max_epochs = 2}), ElementsAre(4, 8));
  EXPECT_THAT(validations({.max_steps = 6}), ElementsAre(4, 6));
  EXPECT_THAT(validations({.check_val_every_n_epoch = 2, .max_epochs = 3}), ElementsAre(8, 12));
  EXPECT_THAT(validations({.max_epochs = 1, .val_check_interval = 3}), ElementsAre(3, 4));
  EXPECT_THAT(validations({.check_val_every_n_epoch = 2}, /*stops_in=*/2), ElementsAre(8, 12));
  EXPECT_THAT(validations({}, /*stops_in=*/1), ElementsAre(4, 8));

  Validated model;
  Trainer trainer(quiet({.check_val_every_n_epoch = 9, .limit_train_batches = 2, .validate_at_end = true}));
  auto training = trainer.start(model, numbers_loader(1));
  for (int i = 0; i < 2; ++i) training.step(numbers(1));
  training.finish();
  EXPECT_THAT(model.steps, ElementsAre(2));
}

TEST(ValidationAtTheStart, IsLoggedChangesNothingAndIsNotRepeatedByAResume) {
  const Scratch folder;
  const auto fit = [&](bool at_start, std::int64_t epochs, const std::filesystem::path& from) {
    seed_everything(1);
    Validated model;
    Trainer trainer(quiet({.max_epochs = epochs, .validate_at_start = at_start}));
    const auto logger = std::make_shared<MemoryLogger>();
    trainer.add(logger);
    trainer.add<EarlyStopping>({.check_on_train_epoch_end = false, .monitor = "val", .patience = 2});
    trainer.fit(model, numbers_loader(4), numbers_loader(1), {.ckpt_path = from});
    if (from.empty()) trainer.save_checkpoint(model, folder / "a.ckpt");
    return std::pair(logger->series["val"], values(model.layer->weight));
  };
  const auto plain = fit(false, 5, "");
  EXPECT_THAT(fit(true, 5, ""), Pair(ElementsAre(Key(0), Key(3), Key(7), Key(11)), plain.second));
  fit(true, 1, "");
  EXPECT_THAT(fit(true, 5, folder / "a.ckpt"), Pair(ElementsAre(Key(7), Key(11)), plain.second));
}

TEST(SkippingNonfiniteSteps, LeavesThemOutAndCountsThemAcrossAResume) {
  const Scratch folder;
  const auto fit = [&](const std::vector<float>& data, TrainerOptions options, const std::filesystem::path& from = {}) {
    seed_everything(1);
    Probe model;
    model.optimization = [&]() -> Optimization { return optim::Adam(model.parameters(), {.lr = 0.1}); };
    options.max_epochs = 1;
    Trainer trainer(quiet(options));
    const auto logger = std::make_shared<MemoryLogger>();
    trainer.add(logger);
    const std::string said =
        stderr_of([&] { trainer.fit(model, DataLoader(torch::tensor(data).unsqueeze(1), {}), {.ckpt_path = from}); });
    if (options.max_steps > 0) trainer.save_checkpoint(model, folder / "a.ckpt");
    return std::tuple(values(model.layer->weight), logger->series["skipped_steps"], said);
  };
  const std::vector<float> bad{1, NAN, 2, INFINITY, 3};
  const auto clean = std::get<0>(fit({1, 2, 3}, {.gradient_clip_val = 1}));
  const auto expected = ::testing::FieldsAre(clean, ElementsAre(Pair(4, 2)), HasSubstr("2 of 5 optimizer steps"));
  EXPECT_THAT(fit(bad, {.gradient_clip_val = 1, .skip_nonfinite_steps = true}), expected);
  fit(bad, {.gradient_clip_val = 1, .max_steps = 3, .skip_nonfinite_steps = true});
  EXPECT_THAT(fit(bad, {.gradient_clip_val = 1, .skip_nonfinite_steps = true}, folder / "a.ckpt"), expected);
  EXPECT_TRUE(std::isnan(std::get<0>(fit(bad, {})).front()));
}

TEST(GradientsInEvaluation, TheErrorNamesInferenceModeAndItsRemedyWorks) {
  Probe model;
  bool enables = false;
  model.in_evaluation = [&](const Tensor& batch, const Step&) {
    const torch::AutoGradMode guard(enables);
    const Tensor input = batch.clone().requires_grad_();
    torch::autograd::grad({model.layer(input).sum()}, {input});
  };
  const auto test = [&](bool inference) {
    Trainer(quiet({.inference_mode = inference})).test(model, numbers_loader(1));
  };
  const auto names_it = ::testing::ThrowsMessage<c10::Error>(HasSubstr("set the Trainer's inference_mode to false"));
  EXPECT_THAT([&] { test(false); }, names_it);
  enables = true;
  EXPECT_THAT([&] { test(true); }, names_it);
  test(false);
}

TEST(Messages, SpellTypesAsUsersWriteThem) {
  using Wanted = std::map<std::string, std::vector<std::int64_t>>;
  EXPECT_ERROR(
      "asked for a std::map<std::string, std::vector<std::int64_t>>, but the batch is a std::array<torch::Tensor, 2>.",
      AnyBatch(std::array<Tensor, 2>()).as<Wanted>());
}

}  // namespace
}  // namespace fulgur::test
