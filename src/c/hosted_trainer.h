#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <fulgur/c.h>

#include "c/host_state.h"
#include "c/hosted_config.h"
#include "c/hosted_module.h"
#include "trainer/trainer_impl.h"

namespace fulgur::detail {

/// A list of arrays as the caller has passed it, unchecked.
struct ArrayList {
  const fulgur_array* arrays;
  std::int32_t count;
};

/// What a `fulgur_trainer` names: a Trainer, its model and its `Training`. The methods are the functions of `c.h`.
class HostedTrainer final : private Stateful {
 public:
  static std::unique_ptr<HostedTrainer> create(const char* config_path, std::optional<MpiCommunicator> communicator,
                                               const char* ckpt_path);
  HostedTrainer(HostedConfig config, TrainerOptions options);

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

  /// Collective. If the config leaves the seed open, it is the checkpoint's, or else a random one.
  void seed(const std::filesystem::path& ckpt_path);
  at::Device device() const { return impl_.state.hardware.device(); }
  void wait_for_device(ArrayList first, ArrayList second) const;

  /// Throws if it has failed.
  Training<SupervisedBatch>& training();
  /// Runs `code`, and if that throws ends training on all ranks.
  void collectively(c10::function_ref<void()> code);

  Value config_;
  /// Its config's file, and how many trainers with that and its folder were alive before it.
  std::shared_ptr<const std::string> name_;
  Trainer trainer_;
  TrainerImpl& impl_;
  mutable RandomTurn random_;
  std::optional<HostedModule> model_;
  std::optional<Training<SupervisedBatch>> training_;
  /// Why `training_` is gone.
  std::string failure_;
};

/// Without LibTorch's stack trace.
std::string message_of(const std::exception& error);

}  // namespace fulgur::detail
