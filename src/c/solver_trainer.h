#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <fulgur/supervised/supervised_module.h>

#include "c/borrowed_array.h"
#include "c/host_state.h"
#include "cli/run_config.h"
#include "trainer/trainer_impl.h"

namespace fulgur::detail {

/// What a `fulgur_trainer` names: a Trainer, its model and its `Training`. The methods are the functions of `c.h`.
/// No two calls may overlap, even of different objects.
class SolverTrainer final : private Stateful {
 public:
  static std::unique_ptr<SolverTrainer> create(const char* config_path, std::optional<MpiCommunicator> communicator,
                                               const char* ckpt_path);
  SolverTrainer(const std::filesystem::path& config_path, RunConfig config, TrainerOptions options);

  void train(ArrayList inputs, ArrayList targets);
  void predict(ArrayList inputs, ArrayList outputs);
  std::int64_t step() const { return impl_.state.cursor->total_batches; }
  bool done() const { return !training_ || training_->done(); }
  void log(const char* name, double value);
  double metric(const char* name) const;
  void save(const char* path);
  void finish();

 private:
  State state_dict() const override;

  at::Device device() const { return impl_.state.hardware.device(); }
  void wait_for_device(ArrayList first, ArrayList second) const;

  /// Throws if it has failed.
  Training<SupervisedBatch>& training();
  /// Runs `code`, and if that throws ends training on all ranks.
  void collectively(c10::function_ref<void()> code);

  RunConfig config_;
  /// Its config's file, and how many trainers with that and its folder were alive before it.
  std::shared_ptr<const std::string> name_;
  Trainer trainer_;
  TrainerImpl& impl_;
  mutable OwnRandomState random_;
  std::shared_ptr<SupervisedModule> model_;
  std::optional<Training<SupervisedBatch>> training_;
  /// Why `training_` is gone.
  std::string failure_;
};

}  // namespace fulgur::detail
