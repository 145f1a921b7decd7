#pragma once

#include <optional>

#include "base/scope.h"
#include "device/per_thread.h"
#include "trainer/call.h"

namespace fulgur::detail {

/// A fit whose batches the caller brings: what is behind a `Training`.
class TrainingImpl final : public AnyTraining, private NonCopyable {
 public:
  TrainingImpl(TrainerImpl& trainer, ModuleBase& module, const std::set<Stage>& missing_steps, Sources val,
               const StartOptions& options);
  ~TrainingImpl() override;

  bool done() const override { return !loop_ || (has_begun_ ? loop_->done() : loop_->finished()); }
  void step(AnyBatch batch) override;
  AnyBatch predict(AnyBatch batch) override;
  Scalars validate(const AnyBatch& batch) override;
  void finish() override;

  /// Whether the caller has control, rather than a hook.
  bool is_between_steps() const { return loop_ && !busy_; }
  /// Both are collective, and only for then.
  void save_checkpoint(const std::filesystem::path& path, const SaveOptions& options);
  void evaluate(Stage stage, const ModelAndData& given, const FitOptions& files,
                const std::function<void(CallParts&)>& loop);

  /// Collective over `group`, whose ranks `signal` has just stopped. Saves and stops this thread's other trainings,
  /// unless they have ranks outside the group: those notice the signal in their next step.
  static void stop_others(const Group& group, int signal);

  // For the C interface, which puts its own work between these pieces

  /// If the signal of another training has stopped this one.
  void throw_if_stopped() const {
    if (interruption_) throw Interrupted(*interruption_);
  }

  /// Runs `code` with the flags, the kernels and the stream of this training.
  void take_turn(const std::function<void()>& code);
  /// The same as a call that all ranks make. If it throws, the training is over.
  void attempt(const std::function<void()>& code);

  /// The rest is for within those. A fit begins at its start, unless it serves a solver or its module has yet to take
  /// its shapes from a batch. Until then, it has called no hook but `setup`.
  bool has_begun() const { return has_begun_; }
  void begin();
  bool has_shapes() const;
  /// Collective.
  void adapt_to(const AnyBatch& batch);
  CallParts& parts() { return call_->parts; }
  FitLoop& loop() { return *loop_; }

 private:
  void stop_for(int signal);
  void give_up();
  void release();

  TrainerImpl& trainer_;
  std::filesystem::path ckpt_path_;
  bool lacks_validation_step_;
  GivenLoaders data_;
  std::optional<Call> call_;
  std::unique_ptr<FitLoop> loop_;
  bool busy_ = false;
  bool has_begun_ = false;
  bool has_whole_model_ = true;
  /// The same on all of its ranks.
  std::uint64_t id_ = 0;
  /// Set if another training's signal has stopped this one.
  std::optional<Interrupted> interruption_;
  PerThread<TrainingImpl> listed_{this};
};

}  // namespace fulgur::detail
