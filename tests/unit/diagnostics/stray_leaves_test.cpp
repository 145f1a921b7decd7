#include "support/counting.h"

namespace fulgur::test {
namespace {

TEST(StrayLeaves, AWeightThatWasAssignedToALayerIsPointedOutAndANewInputIsNot) {
  for (const bool assigns : {false, true}) {
    Counting model;
    torch::nn::Linear layer = model.register_module("layer", torch::nn::Linear(1, 1));
    model.optimization = [&] {
      if (assigns) layer->weight = torch::ones_like(layer->weight).requires_grad_();
      return optim::SGD(model.parameters());
    };
    model.loss = [&](const torch::Tensor& batch, const Step&) { return layer(batch.clone().requires_grad_()).sum(); };
    const std::string said = stderr_of([&] { Trainer(quiet({.max_epochs = 1})).fit(model, numbers_loader(3)); });
    EXPECT_EQ(said.find("belongs to no optimizer and no module") != std::string::npos, assigns) << said;
  }
}

}  // namespace
}  // namespace fulgur::test
