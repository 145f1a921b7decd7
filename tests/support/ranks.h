#pragma once

// Each test in this folder starts its ranks by running itself again, and so needs a process of its own, as ctest gives
// it. An expectation that fails on any rank fails the job.

#include "support/models.h"

namespace fulgur::test {

inline TrainerOptions on_ranks(int count, TrainerOptions options = {}) {
  options.devices = count;
  options.num_sanity_val_steps = 0;
  options.rank_timeout = std::chrono::seconds(60);
  seed_everything(1);
  return quiet(options);
}

inline std::vector<double> weights_of(const torch::nn::Module& module) {
  return values(torch::nn::utils::parameters_to_vector(module.parameters()));
}

inline void expect_same_on_all(const Group& group, const auto& value) {
  EXPECT_THAT(group.all_gather(value), ::testing::Each(value));
}

inline auto near(const std::vector<double>& expected) { return ::testing::Pointwise(DoubleNear(1e-5), expected); }

}  // namespace fulgur::test
