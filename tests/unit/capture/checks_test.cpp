// A step that a replay would get wrong is run as usual, or ends the run.
#include <csignal>

#include "support/captured.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

void expect_run_as_usual(const std::string& cause, const Arrange& arrange, const TrainerOptions& options = {}) {
  SCOPED_TRACE(cause);
  const CapturedRun run = expect_same_bits(options, arrange);
  EXPECT_EQ(run.calls, 100);
  EXPECT_THAT(run.said, HasSubstr(cause));
  EXPECT_EQ(run.said.find("capture:"), run.said.rfind("capture:"));
}

/// `change` takes the model, the loss, the batch and the step.
Arrange changing(const auto& change) {
  return [change](Replayed& model, Trainer&) {
    model.change = [&model, own = change](const Tensor& loss, const Labelled& batch, const Step& step) mutable -> Loss {
      return own(model, loss, batch, step);
    };
  };
}

TEST(CaptureChecks, NameWhatReadsTheHost) {
  expect_run_as_usual("item()", changing([](Replayed&, const Tensor& loss, auto&&...) { return loss * loss.item(); }));
  expect_run_as_usual("depends on the data",
                      changing([](Replayed&, const Tensor& loss, const Labelled& batch, const Step&) {
                        return loss + batch.input.index({batch.label > 0}).sum();
                      }));
  expect_run_as_usual("item()", changing([](Replayed&, const Tensor& loss, const Labelled& batch, const Step&) {
                        const c10::InferenceMode inference;
                        batch.label[0].is_nonzero();
                        return loss;
                      }));
  expect_run_as_usual("global_step()", changing([](Replayed& model, const Tensor& loss, auto&&...) {
                        return loss * model.context().global_step();
                      }));
  expect_run_as_usual("learning rate", changing([](Replayed& model, const Tensor& loss, auto&&...) {
                        return loss * model.context().optimizer().lr(0);
                      }));
  expect_run_as_usual("compute", changing([](Replayed& model, const Tensor& loss, auto&&...) {
                        return loss * model.accuracy.compute();
                      }));
}

TEST(CaptureChecks, NameWhatChangesFromBatchToBatch) {
  expect_run_as_usual("aten::mul gets 1 in one batch and 2 in another",
                      changing([](Replayed&, const Tensor& loss, const Labelled&, const Step& step) {
                        return loss * (1 + step.batch_idx);
                      }));
  expect_run_as_usual("its ops differ", changing([](Replayed&, const Tensor& loss, const Labelled&, const Step& step) {
                        return step.batch_idx % 9 == 8 ? loss.square() : loss;
                      }));
  expect_run_as_usual("\"calls\" as the number 1", changing([](Replayed& model, const Tensor& loss, auto&&...) {
                        model.log("calls", model.calls);
                        return loss;
                      }));
  expect_run_as_usual("no op of the step has made", changing([](Replayed& model, const Tensor& loss, auto&&...) {
                        auto number = static_cast<float>(model.calls);
                        return loss * torch::from_blob(&number, {}).clone();
                      }));
  expect_run_as_usual("no op of the step has made", changing([](Replayed& model, const Tensor& loss, auto&&...) {
                        return loss * torch::tensor(std::vector{static_cast<float>(model.calls)}).sum();
                      }));
}

TEST(CaptureChecks, NameWhatOnlyResultsShow) {
  expect_run_as_usual("data_ptr", changing([](Replayed&, const Tensor& loss, auto&&...) {
                        const Tensor factor = torch::zeros({});
                        *factor.data_ptr<float>() = 2;
                        return loss * factor;
                      }));
  expect_run_as_usual("the random state", changing([](Replayed&, const Tensor& loss, auto&&...) {
                        torch::manual_seed(5);
                        return loss;
                      }));
}

TEST(CaptureChecks, NameATensorThatOutlivesTheStep) {
  expect_run_as_usual("it keeps a tensor",
                      changing([kept = Tensor()](Replayed&, const Tensor& loss, auto&&...) mutable {
                        kept = loss.detach();
                        return loss;
                      }));
}

TEST(CaptureChecks, NameAnotherBackwardPass) {
  expect_run_as_usual("backward pass keeps the graph", [](Replayed& model, Trainer& trainer) {
    trainer.add<LambdaCallback>({.on_before_backward = [&](Context&, const Event& event) {
      model.factor.copy_(
          torch::autograd::grad({event.loss}, {model.parameters().front()}, {}, /*retain_graph=*/true)[0].sum());
    }});
  });
  expect_run_as_usual("changes its loss in place", [](Replayed&, Trainer& trainer) {
    trainer.add<LambdaCallback>({.on_before_backward = [](Context&, const Event& event) { event.loss.mul_(2); }});
  });
  expect_run_as_usual("detect_anomaly", {}, {.detect_anomaly = true});
}

TEST(CaptureChecks, LeaveOnlyTheBatchesThatLogToRunAsUsual) {
  const CapturedRun run = expect_same_bits({}, changing([](Replayed& model, const Tensor& loss, auto&&...) {
                                             if (model.context().should_log()) model.log("read", loss.item<double>());
                                             return loss;
                                           }));
  EXPECT_THAT(run.said, HasSubstr("item()"));
  EXPECT_LT(run.calls, 50);
}

TEST(CaptureChecks, ADifferenceAfterReplaysIsAnErrorThatSaysSinceWhen) {
  Replayed model;
  model.change = [](const Tensor& loss, const Labelled&, const Step& step) {
    return loss * (step.batch_idx < 150 ? 1 : 2);
  };
  Trainer trainer(quiet({.capture = true, .max_epochs = 1}));
  EXPECT_ERROR("the 96 batches that were replayed since step 97 (epoch 0, batch 97) may be wrong. At step 194",
               trainer.fit(model, Replayed::loader(300)));
}

TEST(CaptureChecks, FallOnOtherBatchesInEachEpoch) {
  Counting model;
  model.loss = [&](const Tensor&, const Step& step) { return model.w.sum() * (step.batch_idx % 16 == 15 ? 15 : -1); };
  EXPECT_ERROR("may be wrong", Trainer(quiet({.capture = true, .max_epochs = 10})).fit(model, numbers_loader(500)));
}

struct CapturedFiles : InFolder {};

TEST_F(CapturedFiles, HoldNoReplayThatNoCheckHasConfirmed) {
  for (const bool by_signal : {false, true}) {
    Counting model;
    model.loss = [&](const Tensor&, const Step& step) { return model.w.sum() * (step.batch_idx < 20 ? -1 : 1); };
    Trainer trainer(storing({.capture = true, .max_epochs = 1}));
    trainer.add<ModelCheckpoint>({.dirpath = root / c10::str(by_signal), .every_n_train_steps = 10});
    trainer.add<LambdaCallback>({.on_train_batch_start = [&](Context& context, const Event&) {
      if (by_signal && context.global_step() == 24) std::raise(SIGTERM);
    }});
    EXPECT_ERROR("may be wrong", trainer.fit(model, numbers_loader(200)));
    EXPECT_THAT(names_in(c10::str(by_signal)), ElementsAre("epoch=0-step=20.ckpt"));
  }
}

TEST(CaptureChecks, TheLastReplaysOfARunAreCheckedToo) {
  for (const TrainerOptions& options :
       {TrainerOptions{.capture = true, .max_epochs = 1}, {.capture = true, .max_steps = 20}}) {
    Replayed model;
    model.change = [](const Tensor& loss, const Labelled&, const Step& step) {
      return loss * (step.batch_idx < 15 ? 1 : 2);
    };
    EXPECT_ERROR("may be wrong", Trainer(quiet(options)).fit(model, Replayed::loader(30)));
  }
}

TEST(CaptureChecks, AClosingCheckNeedsNoBackwardPassAndNoParticularRecording) {
  for (const bool has_two : {false, true}) {
    Replayed model;
    model.change = [&](const Tensor& loss, const Labelled&, const Step& step) {
      return Loss(loss * (step.batch_idx < 15 ? 1 : 2), model.factor);
    };
    Trainer trainer(quiet({.accelerator = "cpu", .capture = true, .max_epochs = 1}));
    trainer.add<LambdaCallback>({.on_train_batch_start = [&](Context&, const Event& event) {
      const std::int64_t index = event.step.batch_idx;
      has_two ? model.layers[3]->train(index != 1 && index != 28)
              : static_cast<void>(model.factor.fill_(index == 28 ? 0 : 1));
    }});
    EXPECT_ERROR("may be wrong", trainer.fit(model, Replayed::loader(30)));
  }
}

TEST(CaptureChecks, ABadLabelInAReplayIsStillAnError) {
  struct Model : Module<Tensor> {
    Loss training_step(const Tensor& batch, const Step&) override {
      accuracy.update(w.expand({1, 2}), batch);
      return w.sum();
    }
    Optimization configure_optimizers() override { return optim::SGD(parameters()); }
    Tensor w = register_parameter("w", torch::ones({2}));
    metrics::Accuracy accuracy;
  } model;
  Trainer trainer(quiet({.accelerator = "cpu", .capture = true}));
  auto training = trainer.start(model);
  for (int i = 0; i < 12; ++i) training.step(torch::ones({1}, torch::kLong));
  EXPECT_ERROR("a label is 2", training.step(torch::full({1}, 2, torch::kLong)));
}

}  // namespace
}  // namespace fulgur::test
