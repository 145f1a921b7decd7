#pragma once

#include "parallel/single_process.h"

namespace fulgur::detail {

/// Each process is a rank with the whole model, and the ranks average their gradients.
class Replicated : public SingleProcess {
 public:
  Replicated(const TrainerOptions& options, Group group, at::Device device);

  std::unique_ptr<GradientReducer> attach(const Trainee& trainee, Consensus& consensus) override;
  void start_ranks(const Module& module) override;
  Group replay(Code code) override;
  void finish_training(const Module& module) final;

  void share_weights(const Module& module) final;
  void evaluate(const Module& module, Code code) override;

 protected:
  /// Both are collective. Each rank's random stream derives from the key.
  void share_model(const Trainee& trainee) const;
  std::uint64_t key_of_streams() const;

  Group group_;
  const TrainerOptions& options_;

 private:
  void share(const NamedTensors& tensors) const;
};

}  // namespace fulgur::detail
