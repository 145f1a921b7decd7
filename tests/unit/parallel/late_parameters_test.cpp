// What trains stays alike on all ranks whenever it joined, and a resume on other ranks loses none of it.
#include "support/counting.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

void expect_late_tensors_alike(const TrainerOptions& options) {
  Counting model;
  Trainer trainer(on_ranks(2, options));
  std::vector<torch::Tensor> tensors;
  const auto add = [&](Context& context) {
    tensors.push_back(torch::full({1}, static_cast<float>(context.global_rank()), context.device()).requires_grad_());
    context.optimizer().add_param_group_with_lr({tensors.back()}, 1);
  };
  struct Early : Callback {
    explicit Early(std::function<void(Context&)> code) : add(std::move(code)) {}
    void on_optimizers_configured(Context& context, const Event&) override { add(context); }
    std::function<void(Context&)> add;
  };
  trainer.add<Early>(add);
  trainer.add<LambdaCallback>({.on_train_epoch_start = [&](Context& context, const Event&) { add(context); }});
  model.loss = [&](const torch::Tensor& batch, const Step& step) {
    if (step.batch_idx == 1 && tensors.size() == 2) add(model.context());
    return (model.w + torch::cat(tensors) * batch).sum();
  };
  trainer.fit(model, numbers_loader(16));
  const std::vector<double> trained = values(torch::cat(tensors));
  EXPECT_THAT(trained, AllOf(::testing::SizeIs(4), ::testing::Each(::testing::Lt(-1))));
  expect_same_on_all(trainer.group(), trained);
}

TEST(LateParameters, AreAveraged) { expect_late_tensors_alike({.accumulate_grad_batches = 2, .max_epochs = 2}); }

TEST(LateParameters, AreAveragedOverVirtualRanks) { expect_late_tensors_alike({.max_epochs = 2, .virtual_ranks = 4}); }

TEST(OtherRanks, SkipAndRepeatNoSampleAndKeepHalfAccumulatedGradients) {
  const Scratch own;
  const auto fit = [&](std::optional<std::int64_t> virtual_ranks, bool resumes) {
    Counting model;
    model.w.set_data(torch::zeros({24}));
    Trainer trainer(on_ranks(2, {.accumulate_grad_batches = 2, .max_epochs = 1, .virtual_ranks = virtual_ranks}));
    const auto file = trainer.group().broadcast(own / "saved.ckpt");
    model.loss = [&](const torch::Tensor& batch, const Step& step) {
      if (!resumes && step.batch_idx == 0) model.context().request_collective_checkpoint({.path = file});
      return -model.w.index_select(0, batch.flatten().to(torch::kLong)).sum() * 2 * virtual_ranks.value_or(2);
    };
    stderr_of([&] { trainer.fit(model, numbers_loader(24, resumes ? 1 : 2), {.ckpt_path = resumes ? file : ""}); });
    return values(model.w);
  };
  fit(std::nullopt, false);
  EXPECT_THAT(fit(4, true), ::testing::Each(1));
}

TEST(EqualGradients, AreSavedOnce) {
  const Scratch scratch;
  Probe model;
  model.manual = true;
  model.in_training = [&](const torch::Tensor& batch, const Step&) { model.manual_backward(model.loss_on(batch)); };
  Trainer trainer(on_ranks(2, {.max_epochs = 1}));
  trainer.fit(model, numbers_loader(2));
  trainer.save_checkpoint(model, scratch / "end.ckpt");
  if (!trainer.is_global_zero()) return;
  const State::List ranks = load_file(scratch / "end.ckpt").at("fulgur").at("training").at("ranks").items();
  const auto memory = [&](int rank) {
    return ranks.at(rank).at("gradients").at("layer.bias").as<torch::Tensor>().data_ptr();
  };
  EXPECT_EQ(memory(0), memory(1));
}

}  // namespace
}  // namespace fulgur::test
