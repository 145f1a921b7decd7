#pragma once

// All ranks of an MPI job run the same tests, in the same order.

#include "mpi/host.h"
#include "support/ranks.h"

namespace fulgur::test {

Host& host();

inline TrainerOptions as_guest(TrainerOptions options = {}) {
  options.accelerator = test_accelerator();
  if (!options.communicator) options.communicator = host().world();
  options.enable_checkpointing = options.enable_model_summary = options.enable_progress_bar = options.logger = false;
  options.num_sanity_val_steps = 0;
  if (options.rank_timeout.seconds() > 60) options.rank_timeout = std::chrono::seconds(60);
  return options;
}

/// A folder that all ranks share, in the one where they were started.
inline std::filesystem::path shared_folder() {
  return std::filesystem::absolute(::testing::UnitTest::GetInstance()->current_test_info()->name());
}

/// Has several buckets, of which one takes more than one message.
struct Wide : Probe {
  explicit Wide(std::int64_t width = 1100)
      : first(register_module("first", torch::nn::Linear(1, width))),
        wide(register_module("wide", torch::nn::Linear(width, width))) {}

  Loss training_step(const torch::Tensor& batch, const Step& step) override {
    Probe::training_step(batch, step);
    return (wide(first(batch).tanh()).mean(1, true) - layer(batch)).square().mean();
  }

  torch::nn::Linear first;
  torch::nn::Linear wide;
};

template <class Model, class... Arguments>
Model seeded(Arguments... arguments) {
  seed_everything(1);
  return Model(arguments...);
}

inline torch::Tensor flat_weights(const torch::nn::Module& module) {
  return torch::nn::utils::parameters_to_vector(module.parameters()).detach().cpu();
}

/// The solver's own communication works, and so does a new Trainer.
inline void expect_host_unharmed() {
  EXPECT_FALSE(host().has_mail());
  EXPECT_EQ(host().sum(1), host().size());
  Probe model;
  Trainer trainer(as_guest({.max_steps = 2}));
  trainer.fit(model, numbers_loader(12));
  expect_same_on_all(trainer.group(), weights_of(model));
}

}  // namespace fulgur::test
