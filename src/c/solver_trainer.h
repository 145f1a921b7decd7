#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <thread>

#include <fulgur/supervised/supervised_module.h>

#include "c/agreement.h"
#include "c/batch_screen.h"
#include "c/model_calls.h"
#include "c/replay_buffer.h"
#include "cli/run_config.h"
#include "state/layer_modes.h"
#include "trainer/training_impl.h"

namespace fulgur::detail {

/// What a handle of `fulgur_create` names: a Trainer, its model and its training. The methods are the functions of
/// `c.h`. What a rank has got wrong is refused on all before a step begins, and so ends nothing.
class SolverTrainer final : private Stateful {
 public:
  static std::unique_ptr<SolverTrainer> create(const char* config_path, std::optional<MpiCommunicator> communicator,
                                               const char* ckpt_path);
  SolverTrainer(const std::filesystem::path& config_path, RunConfig config, TrainerOptions options);

  /// Any threads may call these two at once. The others belong to the thread that has made it, and no two of those may
  /// overlap, even of different objects.
  void predict(ArrayList inputs, ArrayList outputs);
  void vjp(ArrayList inputs, ArrayList output_gradients, ArrayList input_gradients);

  bool is_on_its_thread() const { return thread_ == std::this_thread::get_id(); }
  void train(ArrayList inputs, ArrayList targets);
  void validate(ArrayList inputs, ArrayList targets);
  std::int64_t step() const { return impl_.state.cursor->total_batches + passed_over_; }
  bool done() const { return !training_ || training_->done(); }
  void log(const char* name, double value);
  double metric(const char* name) const;
  double learning_rate() const;
  void set_learning_rate(double rate);
  void save(const char* path);
  void finish();

 private:
  State state_dict() const override;
  void restore(const FitState& saved);

  at::Device device() const { return impl_.state.hardware.device(); }
  void wait_for_device(std::initializer_list<ArrayList> lists) const;
  /// Runs `code` while the model is in eval mode and doesn't change.
  void with_inference(c10::function_ref<void()> code);
  void renew_inference();

  /// Throws if it has failed.
  TrainingImpl& training() const;
  /// Runs `code` while no thread predicts. If that throws anything but a `Refusal`, training ends on all ranks.
  void collectively(c10::function_ref<void()> code);
  /// Within that. Throws a `Refusal` on all ranks if `make` throws on any.
  Offer agree(c10::function_ref<void(Offer&)> make);
  void screen(const SupervisedBatch& batch, Stage stage, Offer& offer);
  void train_on(SupervisedBatch batch);
  bool leaves_out_as_spike(double widening);
  /// `cause` is empty unless the batch has not come to the loop for it.
  void report_skipped(std::string_view cause = {});

  RunConfig config_;
  std::filesystem::path config_path_;
  /// Its config's file, and how many trainers with that and its folder were alive before it.
  std::shared_ptr<const std::string> name_;
  std::thread::id thread_ = std::this_thread::get_id();
  Trainer trainer_;
  TrainerImpl& impl_;
  std::shared_ptr<SupervisedModule> model_;
  std::unique_ptr<TrainingImpl> training_;
  /// Why `training_` is gone.
  std::string failure_;
  bool has_whole_model_ = true;

  std::array<BatchScreen, 2> screens_;
  std::optional<ReplayBuffer> replay_;
  /// The batches that had no samples on any rank, NaN or a spike, and so have not come to the loop.
  std::int64_t passed_over_ = 0;
  double reported_skips_ = 0;
  std::int64_t spikes_in_a_row_ = 0;
  /// Whether it was done when `train` last returned. A call since then may have ended it unknown to the solver.
  bool was_done_ = false;
  /// See `Offer::logged`.
  std::set<std::string> unreviewed_;
  /// Each group's learning rate as a share of the first one's.
  std::vector<double> rate_shares_;

  /// Shared by the threads that predict. They pass the turnstile first, so that they can't keep training waiting.
  std::shared_mutex model_mutex_;
  std::mutex turnstile_;
  std::optional<EvalScope> evaluating_;
  std::optional<Inference> inference_;
};

/// Held by each call that only a trainer's own thread may make, and by any that needs LibTorch's flags or a device.
std::mutex& one_call_at_a_time();

}  // namespace fulgur::detail
