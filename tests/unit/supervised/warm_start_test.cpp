#include <iostream>

#include "support/models.h"

namespace fulgur::test {
namespace {

class WarmStart : public testing::Test {
 protected:
  /// A layer of one input and one output that has started from `weights`, and what was said meanwhile.
  std::pair<std::vector<double>, std::string> started(const State::Dict& weights, FitOptions options) const {
    save_file(weights, options.weights_path = scratch / "weights.pt");
    Probe model;
    torch::nn::init::zeros_(model.layer->bias);
    const std::string said = stderr_of([&] {
      const std::string error =
          error_of([&] { Trainer(quiet({.max_steps = 0})).fit(model, numbers_loader(1), options); });
      std::cerr << error;
    });
    return {{model.layer->weight.item<double>(), model.layer->bias.item<double>()}, said};
  }

  static State::Dict layer(const std::string& prefix, std::int64_t biases = 1) {
    return {{prefix + "weight", torch::full({1, 1}, 7.)}, {prefix + "bias", torch::full({biases}, 8.)}};
  }

  Scratch scratch;
};

TEST_F(WarmStart, RenamesTheLongestPrefix) {
  EXPECT_THAT(started(layer("net.fc."), {.weights_rename = {{"net", "other"}, {"net.fc.", "layer"}}}).first,
              ElementsAre(7, 8));
  EXPECT_THAT(started(layer(""), {.weights_rename = {{"", "layer"}}}).first, ElementsAre(7, 8));
  EXPECT_THAT(started(layer("module.layer."), {.weights_rename = {{"module", ""}}}).first, ElementsAre(7, 8));
  EXPECT_THAT(started(layer("network."), {.weights_rename = {{"net", "layer"}}}).second,
              HasSubstr("none of its keys starts so"));
  EXPECT_THAT(started(layer(""), {.weights_rename = {{"bias", "weight"}}}).second, HasSubstr("turns both"));
}

TEST_F(WarmStart, LeavesOutAnotherShapeUnlessItIsStrict) {
  EXPECT_THAT(started(layer("layer.", 3), {}).second, HasSubstr("set strict to false"));
  EXPECT_THAT(started(layer("layer.", 3), {.strict = false}),
              Pair(ElementsAre(7, 0), HasSubstr("left out: layer.bias is [3] rather than [1]")));
}

TEST_F(WarmStart, NeverLoadsNothing) {
  for (const bool strict : {true, false})
    EXPECT_THAT(started(layer("fc."), {.strict = strict}).second, HasSubstr(R"(weights_rename {"fc": "layer"})"));
}

}  // namespace
}  // namespace fulgur::test
