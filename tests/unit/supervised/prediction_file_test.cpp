#include <fulgur/supervised/prediction_file.h>

#include "support/models.h"

namespace fulgur::test {
namespace {

/// Each batch gets rows that are one longer than those of the batch before.
struct Lengthening : Module<torch::Tensor, std::pair<std::vector<std::string>, torch::Tensor>> {
  std::pair<std::vector<std::string>, torch::Tensor> predict_step(const torch::Tensor& batch,
                                                                  const Step& step) override {
    if (step.batch_idx == fails_at) throw std::runtime_error("halfway");
    return {std::vector<std::string>(batch.size(0), step.batch_idx == 0 ? "+x" : "+1"),
            batch.unsqueeze(1).repeat({1, step.batch_idx + 1})};
  }

  std::int64_t fails_at = -1;
};

TEST(PredictionFile, TakesAnyModuleAndStaysAsItWasAfterAFailure) {
  const Scratch scratch;
  Trainer trainer({.accelerator = "cpu", .default_root_dir = scratch.path(), .enable_progress_bar = false});
  trainer.add(std::make_shared<PredictionFile>(scratch / "out.csv"));
  Lengthening model;
  const DataLoader<torch::Tensor> loader(torch::tensor({0.1F, -2.0F, 3.0F}), {.batch_size = 2});
  const std::string expected = "text,output_0,output_1\n'+x,0.1,nan\n'+x,-2,nan\n+1,3,3\n";
  trainer.predict(model, loader);
  EXPECT_EQ(read_file(scratch / "out.csv"), expected);
  model.fails_at = 1;
  EXPECT_THROW(trainer.predict(model, loader), std::runtime_error);
  EXPECT_EQ(read_file(scratch / "out.csv"), expected);
}

}  // namespace
}  // namespace fulgur::test
