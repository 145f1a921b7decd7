#pragma once

#include <optional>

#include "trainer/call.h"

namespace fulgur::detail {

/// A fit whose batches the caller brings: what is behind a `Training`.
class Steps final : public Stepper {
 public:
  Steps(TrainerImpl& trainer, ModuleBase& module, const std::set<Stage>& missing_steps, Sources val,
        const StartOptions& options);
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;
  ~Steps() override;

  bool done() const override { return !loop_ || loop_->done(); }
  void step(AnyBatch batch) override;
  AnyBatch predict(AnyBatch batch) override;
  void finish() override;

  /// Whether the caller has control, rather than a hook.
  bool is_between_steps() const { return loop_ && !busy_; }
  /// Collective, and only then.
  void save_checkpoint(const std::filesystem::path& path, const SaveOptions& options);

 private:
  void attempt(const std::function<void()>& code);
  void give_up();
  void release();

  TrainerImpl& trainer_;
  std::filesystem::path ckpt_path_;
  GivenLoaders data_;
  std::optional<Call> call_;
  std::unique_ptr<FitLoop> loop_;
  bool busy_ = false;
};

}  // namespace fulgur::detail
