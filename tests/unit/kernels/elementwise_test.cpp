#include "unit/kernels/comparison.h"

namespace fulgur::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

const std::map<std::string, Function>& functions() {
  static const std::map<std::string, Function> all{
      {"cos", &Tensor::cos},
      {"exp", &Tensor::exp},
      {"gelu", [](const Tensor& x) { return torch::gelu(x); }},
      {"gelu with tanh", [](const Tensor& x) { return torch::gelu(x, "tanh"); }},
      {"log", &Tensor::log},
      {"relu", &Tensor::relu},
      {"relu in place", [](const Tensor& x) { return x.clone().relu_(); }},
      {"sigmoid", &Tensor::sigmoid},
      {"silu", [](const Tensor& x) { return torch::silu(x); }},
      {"sin", &Tensor::sin},
      {"sqrt", &Tensor::sqrt},
      {"tanh", &Tensor::tanh},
      {"tanh in place", [](const Tensor& x) { return x.clone().tanh_(); }},
  };
  return all;
}

TEST(TunedActivations, Agree) {
  for (const auto& [name, function] : functions()) {
    SCOPED_TRACE(name);
    compare_kernels(30, 4, [&](Choices& draw) {
      const auto sizes = draw.pick<Sizes>({{}, {draw.size(100'000)}, {draw.size(9), draw.size(9), 5, draw.size(40)}});
      return Case{{draw.tensor(sizes, draw.pick({0.01, 1., 5.}))}, [&](const Tensors& x) { return function(x[0]); }};
    });
  }
}

// The comparisons above go by the largest value, which says little of the small ones.
TEST(TunedActivations, AreWithinFourUnitsInTheLastPlaceOverAllFloats) {
  const Tensor sizes = torch::arange(0, 0x7f800001, 0x1000, torch::kInt).view(torch::kFloat);
  const Tensor x = torch::cat({sizes, -sizes});
  const auto kernels = detail::use_kernels(true);
  for (const char* name : {"cos", "exp", "log", "sigmoid", "silu", "sin", "sqrt", "tanh"}) {
    const Function& function = functions().at(name);
    const Tensor exact = function(x.to(torch::kDouble)).to(torch::kFloat);
    const double floor = name == std::string("sin") || name == std::string("cos") ? 1e-7 : 1e-36;
    EXPECT_TRUE(function(x).allclose(exact, 4 * 0x1p-23, floor, /*equal_nan=*/true)) << name;
  }
  EXPECT_TRUE(torch::relu(-torch::zeros({20})).signbit().all().item<bool>());
}

TEST(TunedMasking, Agrees) {
  compare_kernels(100, 0, [](Choices& draw) {
    const Sizes sizes{draw.size(40), draw.size(9), 12 + draw.size(300)};
    const auto shape = [&] {
      return draw.pick<Sizes>({sizes, sizes, {sizes[2]}, {sizes[0], 1, sizes[2]}, {sizes[1], 1}, {}});
    };
    const Tensor mask = draw.tensor(shape()) > 0;
    const double value = draw.pick({0., -1e9, -std::numeric_limits<double>::infinity(), 1e300});
    if (draw.one_in(2))
      return Case{{draw.tensor(sizes)}, [=](const Tensors& x) { return x[0].masked_fill(mask, value); }};
    return Case{{draw.tensor(shape()), draw.tensor(sizes)}, [=](const Tensors& x) { return where(mask, x[0], x[1]); }};
  });
}

TEST(TunedDropout, GivesLibTorchsMasksAndLeavesTheGeneratorWhereThatWould) {
  for (int seed = 0; seed < 200; ++seed) {
    Choices draw(seed);
    const Tensor x = draw.tensor({draw.size(60), draw.size(400)}).to(draw.type);
    const double p = draw.pick({0., 1e-9, 0.1, 0.5, 0.9, 1.});
    const std::int64_t drawn_before = draw.between(0, 700);
    const auto run = [&](bool tuned) {
      const auto kernels = detail::use_kernels(tuned);
      torch::manual_seed(seed);
      torch::rand({drawn_before});
      const Tensor mask = torch::empty_like(x).bernoulli_(p);
      return Tensors{mask, std::get<1>(torch::native_dropout(x, p, true)), torch::dropout(x, p, true).nan_to_num(),
                     at::detail::getDefaultCPUGenerator().get_state()};
    };
    ASSERT_TRUE(std::ranges::equal(run(true), run(false), &Tensor::equal)) << seed;
  }
}

}  // namespace
}  // namespace fulgur::test
