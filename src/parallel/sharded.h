#pragma once

#include "parallel/parallelism.h"
#include "sharding/sharding.h"

namespace fulgur::detail {

/// Null unless the options ask for it and there are several ranks. Collective.
std::unique_ptr<Sharding> sharding_for(const TrainerOptions& options, const Group& group, std::int64_t ranks_per_node);

/// Each process is a rank with some rows of each parameter, of its gradient and of its optimizer's state.
class Sharded final : public Parallelism {
 public:
  Sharded(const TrainerOptions& options, const Group& group, at::Device device, std::unique_ptr<Sharding> sharding,
          bool is_one_node)
      : Parallelism(options, group, device), sharding_(std::move(sharding)), is_one_node_(is_one_node) {}

  void take_model(const Module& module) override;
  void return_model(const Module& module) override;
  /// Afterwards it helps the ranks that have more passes.
  void run_forward(Code code) override;
  std::unique_ptr<GradientReducer> attach(const GradientSource& source, Consensus& consensus) override;
  void evaluate(const Module& module, Code code) override;
  std::optional<DcpWriter> writer_for(const Saver& saver, std::int64_t saved_at) const override;

 private:
  void plan(const Module& module);
  /// Collective. The writers that don't see a file which rank 0 puts beside each checkpoint.
  std::vector<std::int64_t> ranks_on_other_disks(const Saver& saver, std::uint32_t id) const;

  std::unique_ptr<Sharding> sharding_;
  bool is_one_node_;
  /// The parameters that were whole, and their devices.
  std::vector<std::pair<at::Tensor, at::Device>> taken_;
};

}  // namespace fulgur::detail
