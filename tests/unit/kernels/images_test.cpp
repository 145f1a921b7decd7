#include "unit/kernels/comparison.h"

namespace fulgur::test {
namespace {

Tensor images(Choices& draw) { return draw.tensor({draw.size(3), 6 + draw.size(40), draw.size(70), draw.size(70)}); }

Sizes sides_between(Choices& draw, std::int64_t least, std::int64_t most) {
  Sizes sides{draw.between(least, most), draw.between(least, most)};
  sides.resize(draw.between(1, 2));
  return sides;
}

TEST(TunedBatchNorm, Agrees) {
  compare_kernels(120, 16, [](Choices& draw) {
    Sizes sizes{2 + draw.size(20), draw.size(20), draw.size(40), draw.size(40)};
    sizes.resize(draw.between(2, 4) + draw.one_in(2), 2);
    const auto by_channel = [&] { return draw.one_in(5) ? Tensor() : draw.tensor({sizes[1]}); };
    const bool trains = !draw.one_in(4);
    const bool is_mixed = !draw.one_in(4);
    const bool shows_statistics = draw.one_in(3);
    return Case{
        {draw.tensor(sizes), by_channel(), by_channel()}, [=](const Tensors& x) {
          const at::ScalarType type = is_mixed ? promoteTypes(x[0].scalar_type(), at::kFloat) : x[0].scalar_type();
          const auto widened = [&](const Tensor& one) { return one.defined() ? one.to(type) : one; };
          const Tensor running = torch::stack({torch::full({sizes[1]}, 0.5), torch::full({sizes[1]}, 2.)}).to(type);
          const Tensor y =
              batch_norm(x[0], widened(x[1]), widened(x[2]), running[0], running[1], trains, 0.3, 1e-5, false);
          return shows_statistics ? running : y;
        }};
  });
}

TEST(TunedBatchNorm, KeepsASmallSpreadAroundALargeMean) {
  torch::manual_seed(0);
  const Tensor x = 1000 + torch::randn({4, 3, 300, 300});
  const auto kernels = detail::use_kernels(true);
  const auto norm = [](const Tensor& one) { return batch_norm(one, {}, {}, {}, {}, true, 0.1, 1e-5, false); };
  EXPECT_LT((norm(x) - norm(x.to(torch::kDouble))).abs().max().item<double>(), 2e-4);
}

TEST(TunedMaxPool, AgreesAlsoInWhichOfEqualOnesWins) {
  compare_kernels(120, 0, [](Choices& draw) {
    const Tensor x = images(draw);
    if (draw.one_in(2)) torch::empty({0}, torch::kDouble).set_(x.storage()).round_();
    const Sizes window = sides_between(draw, 2, 4);
    const Sizes stride = draw.one_in(3) ? Sizes() : sides_between(draw, 1, 3);
    const Sizes padding = sides_between(draw, 0, draw.one_in(10) ? 3 : 1);
    const bool rounds_up = draw.one_in(5);
    return Case{{x}, [=](const Tensors& y) { return max_pool2d(y[0], window, stride, padding, 1, rounds_up); }};
  });
}

TEST(TunedAveragePool, Agrees) {
  compare_kernels(100, 4, [](Choices& draw) {
    const Sizes window = sides_between(draw, 2, 4);
    const Sizes stride = draw.one_in(3) ? Sizes() : sides_between(draw, 1, 5);
    const Sizes padding = sides_between(draw, 0, 1);
    const auto [rounds_up, counts_padding] = std::pair(draw.one_in(5), draw.one_in(2));
    return Case{{images(draw)},
                [=](const Tensors& x) { return avg_pool2d(x[0], window, stride, padding, rounds_up, counts_padding); }};
  });
}

TEST(TunedUpsampling, Agrees) {
  compare_kernels(100, 4, [](Choices& draw) {
    const std::vector factors{draw.pick({2., 2., 3., 1.5}), draw.pick({1., 2., 2., 2., 4.})};
    const auto [is_nearest, aligns] = std::pair(draw.one_in(2), draw.one_in(2));
    return Case{{images(draw)}, [=](const Tensors& x) {
                  return is_nearest ? upsample_nearest2d(x[0], std::nullopt, factors)
                                    : upsample_bilinear2d(x[0], std::nullopt, aligns, factors);
                }};
  });
}

}  // namespace
}  // namespace fulgur::test
