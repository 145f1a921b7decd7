#pragma once

#include "parallel/parallelism.h"

namespace fulgur::detail {

/// One process, which is the only rank. The other kinds add to what it does.
class SingleProcess : public Parallelism {
 public:
  explicit SingleProcess(at::Device device) : device_(device) {}

  const OwnRanks& ranks() const final { return ranks_; }

  void check_optimization(const Optimization&, bool) const override {}
  void check_training_on_stream() const override {}
  std::unique_ptr<GradientReducer> attach(const Trainee& trainee, Consensus& consensus) override;
  void start_ranks(const Module&) override {}
  void for_each_rank(c10::function_ref<void(std::int64_t)> code) override { code(0); }
  Group replay(Code code) override;
  void finish_training(const Module&) override {}

  void share_weights(const Module&) override {}
  void evaluate(const Module&, Code code) override { code(); }
  void evaluate_as(std::int64_t, std::uint64_t, Code code) override { code(); }

  std::vector<ReplicaState> save_replicas(const Module& module, const NamedTensors& parameters) override;
  State shared_random_state() const override { return {}; }
  void restore_replicas(Module& module, const NamedTensors& parameters, const FitState& saved) override;

 protected:
  void set_random_state(const State& state) const final;

  /// `buffers` as the rank at `index` stores them.
  State saved_buffers(std::int64_t index, const NamedTensors& buffers) const;

  at::Device device_;
  OwnRanks ranks_;
};

}  // namespace fulgur::detail
