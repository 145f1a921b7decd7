#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include <fulgur/core/restore_options.h>
#include <fulgur/data/any_batch.h>
#include <fulgur/state/state.h>

namespace fulgur {

struct StartOptions {
  /// As in `FitOptions`.
  std::filesystem::path ckpt_path{};
  /// As in `FitOptions`.
  RestoreOptions restore{};
  /// What makes the batches, such as a solver. Each rank's is saved in checkpoints, and restored by `start`.
  Stateful* source = nullptr;
  /// As in `FitOptions`.
  bool strict = true;
  /// As in `FitOptions`.
  std::filesystem::path weights_path{};
  /// As in `FitOptions`.
  std::map<std::string, std::string> weights_rename{};
};

namespace detail {

/// `Training` without its batch type.
class AnyTraining {
 public:
  virtual ~AnyTraining() = default;
  virtual bool done() const = 0;
  virtual void step(AnyBatch batch) = 0;
  virtual AnyBatch predict(AnyBatch batch) = 0;
  virtual Scalars validate(const AnyBatch& batch) = 0;
  virtual void finish() = 0;
};

}  // namespace detail

/// A `fit` that is given one batch at a time, for a program that owns its main loop:
///
///     auto training = trainer.start(model);
///     while (!training.done()) training.step(solver.next_batch());
///     training.finish();
///
/// An epoch has `limit_train_batches` batches, or else lasts until the end. Ranks each bring their own batches, and
/// equally many. The Trainer, the model and the source must outlive it, and it stays on its thread. Until it ends, the
/// Trainer's flags and signal handlers are in force. Between two steps you may call the Trainer's `validate`, `test`,
/// `predict` and `save_checkpoint`, and other Trainers may take their turn.
template <class Batch>
class [[nodiscard]] Training {
 public:
  /// Whether a limit or a request has ended training.
  bool done() const { return training_->done(); }

  /// Trains on `batch`, and then validates, logs and saves as is due. It makes no copy and keeps no reference, so the
  /// tensors may show your own memory. If it throws, the training is over.
  void step(Batch batch) { training_->step(AnyBatch(std::move(batch))); }

  /// Runs `predict_step` on this rank's `batch`, in eval mode and without gradients, and returns its result on the
  /// model's device. No hook runs, and training is not affected: noise comes from a stream of its own. It is collective
  /// only if the model is sharded.
  template <class Prediction = at::Tensor>
  Prediction predict(Batch batch) {
    return std::move(training_->predict(AnyBatch(std::move(batch))).template as<Prediction>());
  }

  /// Collective. A validation of the `fit` on one batch for each rank: callbacks act on its values, which it returns.
  Scalars validate(Batch batch) { return training_->validate(AnyBatch(std::move(batch))); }

  /// Ends the epoch that is under way, and the `fit`. Being destroyed before this counts as a failure.
  void finish() { training_->finish(); }

 private:
  friend class Trainer;

  explicit Training(std::unique_ptr<detail::AnyTraining> training) : training_(std::move(training)) {}

  std::unique_ptr<detail::AnyTraining> training_;
};

}  // namespace fulgur
