#include "support/loaded.h"

namespace fulgur::test {
namespace {

struct Export : ::testing::Test {
  /// The message, if `forward` is refused.
  std::string refusal_of(const std::function<torch::Tensor(const torch::Tensor&)>& forward) {
    const std::string message = error_of([&] { export_torchscript(net, file, forward, batch); });
    EXPECT_FALSE(std::filesystem::exists(file));
    EXPECT_TRUE(net.is_training());
    return message;
  }

  Scratch folder;
  std::filesystem::path file = folder / "net.pt";
  TwinNet net;
  torch::Tensor batch = numbers(24).sin().view({4, 6});
};

TEST_F(Export, WritesEvalModeAndLeavesTheModuleAsItWas) {
  net.forward(batch);
  net.head->eval();
  const auto before = state_values(net);
  torch::manual_seed(1);
  const torch::Tensor next = torch::rand({2});
  torch::manual_seed(1);
  export_torchscript(net, file, batch.narrow(0, 0, 1));
  EXPECT_EQ(values(torch::rand({2})), values(next));
  EXPECT_EQ(state_values(net), before);
  EXPECT_TRUE(net.is_training() && !net.head->is_training());

  const std::shared_ptr<LoadedModel> loaded = load_model(file);
  EXPECT_EQ(loaded->named_parameters().keys(), net.named_parameters().keys());
  net.eval();
  EXPECT_EQ(values(loaded->forward(batch)), values(net.forward(batch)));
}

TEST_F(Export, SizesThatFollowTheBatchVary) {
  const auto forward = [&](const torch::Tensor& x, const torch::Tensor& label, const torch::Tensor& temperature) {
    const torch::Tensor pairs = x.view({x.size(0) * 3, 2}).view({x.size(0), -1});
    return std::pair(net.forward(pairs) / temperature + torch::one_hot(label, 2), torch::zeros({x.size(0) + 1}));
  };
  export_torchscript(net, file, forward, batch, torch::ones({4}, torch::kLong), torch::tensor(2.0));
  std::shared_ptr<LoadedModel> loaded;
  stderr_of([&] { loaded = load_model(file); });
  const auto outputs = loaded->outputs({torch::ones({9, 6}), torch::zeros({9}, torch::kLong), torch::tensor(3.0)});
  EXPECT_THAT(outputs["0"].sizes(), ElementsAre(9, 2));
  EXPECT_THAT(outputs["1"].sizes(), ElementsAre(10));
}

TEST_F(Export, WhatATraceWouldGetWrongIsRefused) {
  using torch::Tensor;
  EXPECT_THAT(refusal_of([&](const Tensor& x) { return x.sum().item<double>() > -100 ? net.forward(x) : x; }),
              HasSubstr("reads a tensor's value"));
  EXPECT_THAT(refusal_of([&](const Tensor& x) { return net.forward(x) / std::sqrt(x.size(0)); }),
              HasSubstr("on a batch of 7, the file's output 0 is not the module's"));
  EXPECT_THAT(refusal_of([&](const Tensor& x) { return net.forward(x) * x.data_ptr<float>()[0]; }),
              HasSubstr("is not the module's"));
  EXPECT_THAT(refusal_of([&](const Tensor& x) { return torch::stack(x.unbind()); }),
              HasSubstr("fails on a batch of 7"));
  EXPECT_THAT(refusal_of([&](const Tensor& x) { return x.size(0) == 4 ? x + 1 : x.relu(); }),
              HasSubstr("other ops for 5"));
}

}  // namespace
}  // namespace fulgur::test
