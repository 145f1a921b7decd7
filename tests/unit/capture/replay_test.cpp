// A captured run has the bits of an ordinary one.
#include "support/captured.h"

namespace fulgur::test {
namespace {

using torch::Tensor;
namespace nn = torch::nn;

TEST(Capture, RunsTheFirstTenBatchesThoseAtTheEndsOfEpochsAndASample) {
  const CapturedRun run = fit_replayed({.capture = true});
  EXPECT_EQ(run.calls, 10 + 2 + 1 + 1 + 2);
  EXPECT_EQ(run.said, "");
}

TEST(Capture, KeepsTheBitsWithEachOption) {
  for (const TrainerOptions& options :
       std::vector<TrainerOptions>{{},
                                   {.accumulate_grad_batches = 4},
                                   {.gradient_clip_val = 0.01},
                                   {.precision = Precision::MixedBf16},
                                   {.accumulate_grad_batches = 2, .precision = Precision::Mixed16},
                                   {.precision = Precision::True64},
                                   {.val_check_interval = 7},
                                   {.accumulate_grad_batches = 2, .virtual_ranks = 3}})
    expect_replayed(options);
}

TEST(Capture, KeepsTheBitsOfWeightedLosses) {
  for (const bool is_tensor : {false, true}) {
    expect_replayed({.accumulate_grad_batches = 3}, [&](Replayed& model, Trainer&) {
      model.change = [=](const Tensor& loss, const Labelled& batch, const Step&) {
        return is_tensor ? Loss(loss, batch.label.sum()) : Loss(loss, 3);
      };
    });
  }
}

TEST(Capture, ReplaysElementwiseLossesWithoutAWarning) {
  const CapturedRun run = expect_same_bits({}, [](Replayed& model, Trainer&) {
    model.change = [](const Tensor& loss, const Labelled& batch, const Step&) {
      const Tensor x = (batch.input * loss).sigmoid();
      const Tensor y = batch.input.square();
      return at::binary_cross_entropy(x, y) + at::binary_cross_entropy_with_logits(x, y) + at::huber_loss(x, y) +
             at::kl_div(x, y) + at::l1_loss(x, y) + at::mse_loss(x, y) + at::smooth_l1_loss(x, y) +
             at::soft_margin_loss(x, y);
    };
  });
  EXPECT_LT(run.calls, 50);
  EXPECT_EQ(run.said, "");
}

TEST(Capture, KeepsTheBitsOfManyKindsOfLayer) {
  const auto layers = [](Replayed& model, Trainer&) {
    const auto conv = model.register_module("conv", nn::Conv2d(nn::Conv2dOptions(1, 16, 3).padding(1)));
    const auto embedding = model.register_module("embedding", nn::Embedding(2, 8));
    const auto attention = model.register_module(
        "attention", nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(8)));
    const auto lstm = model.register_module("lstm", nn::LSTM(8, 8));
    model.change = [=](const Tensor& loss, const Labelled& batch, const Step&) {
      const Tensor image = conv->forward(batch.input.view({-1, 1, 2, 3}).repeat({1, 1, 3, 2}))
                               .contiguous(at::MemoryFormat::ChannelsLast);
      const Tensor pooled = torch::max_pool2d(image.relu(), 2);
      const Tensor tokens =
          std::get<0>(lstm->forward(attention->forward(embedding->forward(batch.label).unsqueeze(1))));
      const Tensor heads = torch::gelu(tokens).view({1, 2, -1, 4});
      const Tensor attended = torch::scaled_dot_product_attention(heads, heads, heads, {}, 0, /*is_causal=*/true);
      const Tensor tied = torch::matmul(attended.reshape({-1, 8}), embedding->weight.t());
      return loss + pooled.mean() + (tied * torch::randn_like(tied)).logsumexp(1).mean();
    };
  };
  expect_replayed({}, layers);
}

TEST(Capture, GivesTwoWeightsThatShareAGradientOneEach) {
  expect_replayed({.accumulate_grad_batches = 2, .gradient_clip_val = 0.01}, [](Replayed& model, Trainer&) {
    const Tensor a = model.register_parameter("a", torch::ones({6}));
    const Tensor b = model.register_parameter("b", torch::ones({6}));
    model.change = [=](const Tensor& loss, const Labelled& batch, const Step&) {
      return loss + ((a + b) * batch.input[0]).square().sum();
    };
  });
}

TEST(Capture, AnOrdinaryStepSeparatesGradientsThatLibTorchLeavesInOneMemory) {
  const auto overlapping = [](Replayed& model, Trainer&) {
    const Tensor a = model.register_parameter("a", torch::ones({6}));
    const Tensor b = model.register_parameter("b", torch::ones({6}));
    const std::vector halves{model.register_parameter("c", torch::ones({3})),
                             model.register_parameter("d", torch::ones({3}))};
    model.change = [=](const Tensor& loss, const Labelled& batch, const Step&) {
      return loss + ((a + b + torch::cat(halves)) * batch.input[0]).square().sum();
    };
  };
  expect_replayed({.accumulate_grad_batches = 2, .gradient_clip_val = 0.01}, overlapping);
}

TEST(Capture, ReplaysADecoderWhoseMemoryHasTheShapeOfItsTarget) {
  expect_replayed({}, [](Replayed& model, Trainer&) {
    const auto decoder = model.register_module(
        "decoder", nn::TransformerDecoderLayer(nn::TransformerDecoderLayerOptions(6, 2).dim_feedforward(4)));
    model.change = [=](const Tensor& loss, const Labelled& batch, const Step&) {
      return loss + decoder->forward(batch.input.unsqueeze(1), batch.input.cos().unsqueeze(1)).sin().mean();
    };
  });
}

TEST(Capture, LetsEachOfSeveralRecordingsChangeBetweenEpochs) {
  const CapturedRun run = expect_same_bits({.max_epochs = 4}, [](Replayed& model, Trainer& trainer) {
    const auto number = std::make_shared<double>(1);
    trainer.add<LambdaCallback>(
        {.on_train_batch_start = [&](Context&,
                                     const Event& event) { model.layers[3]->train(event.step.batch_idx % 2 == 0); },
         .on_train_epoch_start = [=](Context&, const Event&) { *number *= 2; }});
    model.change = [=](const Tensor& loss, auto&&...) { return loss * *number; };
  });
  EXPECT_EQ(run.said, "");
  EXPECT_LT(run.calls, 100);
}

TEST(Capture, ReplaysGradientsOfInputsAndWritesToBuffersAndBatches) {
  expect_replayed({}, [](Replayed& model, Trainer&) {
    model.change = [&model](const Tensor& loss, const Labelled& batch, const Step&) {
      const Tensor x = batch.input.clone().requires_grad_();
      const Tensor slope =
          torch::autograd::grad({model.layers[0]->as<nn::Linear>()->forward(x).tanh().sum()}, {x}, {}, true, true)[0];
      model.factor.mul_(0.9).add_(loss.detach(), 0.1);
      return loss +
             slope.square().mean() * torch::tensor(std::vector{0.5F}).to(loss.device()).sum() * model.factor.clone();
    };
  });
}

TEST(Capture, DrawsFromAGeneratorOfTheModule) {
  expect_replayed({}, [](Replayed& model, Trainer&) {
    model.change = [generator = at::detail::createCPUGenerator(3)](const Tensor& loss, const Labelled&, const Step&) {
      return loss * torch::rand({}, generator);
    };
  });
}

TEST(Capture, HooksSeeAndChangeWhatTheyAlwaysDo) {
  std::vector<std::vector<double>> seen;
  expect_replayed({}, [&](Replayed& model, Trainer& trainer) {
    const Tensor weight = model.parameters().front();
    std::vector<double>& own = seen.emplace_back();
    weight.register_hook([&own](const Tensor& gradient) { return gradient * static_cast<double>(own.size()); });
    model.change = [&](const Tensor& loss, auto&&...) { return loss * model.factor; };
    trainer.add<LambdaCallback>({
        .on_after_backward = [&own, weight](Context&,
                                            const Event&) { own.push_back(weight.grad().sum().item<double>()); },
        .on_before_backward =
            [&own](Context&, const Event& event) {
              own.push_back(event.loss.item<double>() + torch::rand({}).item<double>());
            },
        .on_train_batch_start = [&](Context& context, const Event&) { model.factor.fill_(1 + context.global_step()); },
    });
  });
  EXPECT_EQ(seen[0], seen[1]);
}

TEST(Capture, RecordsAgainWhenWhatTheStepReadsHasChanged) {
  const std::vector<Arrange> changes{
      [](Replayed& model, Trainer&) {
        model.change = [&](const Tensor& loss, auto&&...) { return loss * (1 + model.context().current_epoch()); };
      },
      [](Replayed& model, Trainer&) {
        model.interval = Interval::Epoch;
        model.change = [&](const Tensor& loss, auto&&...) { return loss * model.context().optimizer().lr(0); };
      },
      [](Replayed& model, Trainer& trainer) {
        const auto number = std::make_shared<double>(1);
        trainer.add<LambdaCallback>({.on_train_epoch_start = [=](Context&, const Event&) { *number *= 2; }});
        model.change = [=](const Tensor& loss, auto&&...) { return loss * *number; };
      }};
  for (const Arrange& change : changes) expect_replayed({}, change);

  const std::vector<std::function<void(Replayed&)>> midway{
      [](Replayed& model) { model.layers[3]->eval(); },
      [](Replayed& model) { model.parameters().front().set_requires_grad(false); },
      [](Replayed& model) {
        model.layers[1]->as<nn::BatchNorm1d>()->weight.set_data(torch::full({8}, 2.0, model.factor.options()));
      }};
  for (const auto& change : midway) {
    expect_replayed({}, [&](Replayed& model, Trainer& trainer) {
      trainer.add<LambdaCallback>({.on_train_batch_start = [&](Context& context, const Event&) {
        if (context.global_step() == 15) change(model);
      }});
    });
  }
}

TEST(Capture, FollowsATensorThatAHookReplaces) {
  expect_replayed({}, [](Replayed& model, Trainer& trainer) {
    const auto scale = std::make_shared<Tensor>();
    trainer.add<LambdaCallback>({.on_train_batch_start = [=](Context& context, const Event&) {
      if (context.global_step() == 0 || context.global_step() == 15) *scale = torch::rand({}, context.device());
    }});
    model.change = [=](const Tensor& loss, auto&&...) { return loss * *scale; };
  });
}

TEST(Capture, FollowsAMemberThatNoLongerIsItsBuffer) {
  expect_replayed({}, [](Replayed& model, Trainer& trainer) {
    trainer.add<LambdaCallback>({.on_train_batch_start = [&](Context& context, const Event&) {
      if (context.global_step() == 15) model.factor = model.factor / 2;
    }});
    model.change = [&](const Tensor& loss, auto&&...) { return loss * model.factor; };
  });
}

TEST(Capture, LetsTheLastBatchDiffer) {
  expect_replayed({.limit_train_batches = 25, .max_epochs = 3}, [](Replayed& model, Trainer&) {
    model.change = [](const Tensor& loss, const Labelled&, const Step& step) {
      return step.is_last_batch ? loss * loss.item() : loss;
    };
  });
}

TEST(Capture, KeepsARecordingForEachShapeAndValueOfBatchesThatTheCallerBrings) {
  struct Scaled {
    Tensor rows;
    double scale;
  };
  struct Model : Module<Scaled> {
    Loss training_step(const Scaled& batch, const Step&) override {
      ++calls;
      return (layer(batch.rows.narrow(1, 0, 1)) * batch.scale).square().mean();
    }
    Optimization configure_optimizers() override { return optim::Adam(parameters()); }
    nn::Linear layer = register_module("layer", nn::Linear(1, 1));
    int calls = 0;
  };
  const Tensor rows = numbers(400).sin().view({200, 2});
  const auto train = [&](bool capture) {
    seed_everything(1);
    Model model;
    Trainer trainer(quiet({.capture = capture}));
    auto training = trainer.start(model);
    for (int i = 0; i < 120; ++i) training.step(Scaled{rows.narrow(0, i, 1 + i % 2), i < 60 ? 1.0 : 2.0});
    training.finish();
    // Ten checks of each of four recordings, one sample, and one to confirm the last replay.
    EXPECT_EQ(model.calls, capture ? 42 : 120);
    return values(nn::utils::parameters_to_vector(model.parameters()));
  };
  EXPECT_EQ(train(true), train(false));
}

struct CapturedResume : InFolder {};

TEST_F(CapturedResume, EitherKindOfRunResumesTheOther) {
  const auto fit = [&](bool capture, const std::filesystem::path& from) {
    seed_everything(1);
    Replayed model;
    Trainer trainer(quiet(
        {.accumulate_grad_batches = 2, .capture = capture, .deterministic = Deterministic::Warn, .max_epochs = 2}));
    trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context& context, const Event& event) {
      if (from.empty() && context.current_epoch() == 0 && event.step.batch_idx == 16)
        context.request_checkpoint(root / "within.ckpt");
    }});
    stderr_of([&] { trainer.fit(model, Replayed::loader(40), {.ckpt_path = from}); });
    return std::pair(values(nn::utils::parameters_to_vector(model.parameters())), trainer.callback_metrics());
  };
  for (const bool first_is_captured : {false, true}) {
    const auto straight = fit(first_is_captured, {});
    EXPECT_EQ(fit(!first_is_captured, root / "within.ckpt"), straight);
  }
}

TEST(Capture, GoesOnThroughNaN) {
  const auto diverge = [](Replayed& model, Trainer& trainer) {
    model.change = [&](const Tensor& loss, auto&&...) { return loss * model.factor; };
    trainer.add<LambdaCallback>({.on_train_batch_start = [&](Context& context, const Event&) {
      if (context.global_step() == 15) model.factor.fill_(NAN);
    }});
  };
  const CapturedRun run = fit_replayed({.capture = true}, diverge);
  EXPECT_EQ(run.calls, 16);
  EXPECT_TRUE(std::isnan(run.logged.at("loss_epoch").back().second));
}

}  // namespace
}  // namespace fulgur::test
