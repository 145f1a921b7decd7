#include "unit/kernels/comparison.h"

namespace fulgur::test {
namespace {

TEST(TunedAdam, Agrees) {
  compare_kernels(80, 2, [](Choices& draw) {
    const Sizes sizes{draw.size(300), draw.size(300)};
    const auto [decay, step] = std::pair(draw.pick({0., 0.1}), draw.pick({1.F, 7.F, 1e5F}));
    const auto [is_decoupled, maximizes, shown] = std::tuple(draw.one_in(2), draw.one_in(8), draw.between(0, 2));
    return Case{{draw.contiguous(sizes), draw.contiguous(sizes), draw.contiguous(sizes), draw.contiguous(sizes)},
                [=](const Tensors& x) {
                  const Tensors state{x[0].detach().clone(), x[1].detach().clone(), x[2].detach().abs()};
                  const auto update = [&](const auto&... arguments) {
                    is_decoupled ? at::_fused_adamw_(arguments...) : at::_fused_adam_(arguments...);
                  };
                  update(state[0], x[3].detach(), state[1], state[2], Tensors(), torch::tensor(step), 0.1, 0.9, 0.999,
                         decay, 1e-8, false, maximizes);
                  return state[shown];
                }};
  });
}

}  // namespace
}  // namespace fulgur::test
