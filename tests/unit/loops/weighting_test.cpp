// How much a loss counts.

#include "support/counting.h"

namespace fulgur::test {
namespace {

TEST(Weighting, LargeCountsStayWithinSixteenBits) {
  for (const bool as_tensor : {false, true}) {
    Counting model;
    model.loss = [&](auto&&...) {
      return as_tensor ? Loss(-model.w.sum(), torch::full({}, 8192, model.w.options().dtype(at::kLong)))
                       : Loss(-model.w.sum(), 8192);
    };
    Trainer(quiet({.accumulate_grad_batches = 8, .max_epochs = 1, .precision = Precision::True16}))
        .fit(model, numbers_loader(8));
    EXPECT_EQ(model.value(), 1);
  }
}

TEST(Weighting, HalfAWeightedStepGoesOnWithAnotherBatchSize) {
  // Four ones come before the save, and four zeros after it.
  const torch::Tensor rows = torch::cat({torch::ones({4}), torch::zeros({4})});
  const Scratch scratch;
  const auto fit = [&](std::int64_t batch_size, const FitOptions& options) {
    Counting model;
    model.loss = [&](const torch::Tensor& batch, const Step& step) {
      if (step.batch_idx == 0) model.context().request_checkpoint(scratch / "half.ckpt");
      return Loss(-model.w.sum() * batch.mean(), static_cast<double>(batch.size(0)));
    };
    Trainer(quiet({.accumulate_grad_batches = 8 / batch_size, .max_epochs = 1}))
        .fit(model, DataLoader<torch::Tensor>(rows, {.batch_size = batch_size}), options);
    return model.value();
  };
  EXPECT_EQ(fit(4, {}), 0.5);
  EXPECT_EQ(fit(1, {.ckpt_path = scratch / "half.ckpt"}), 0.5);
}

}  // namespace
}  // namespace fulgur::test
