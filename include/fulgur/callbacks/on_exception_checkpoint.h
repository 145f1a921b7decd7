#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <fulgur/core/callback.h>

namespace fulgur {

struct OnExceptionCheckpointOptions {
  /// Where the files go. Empty, it is `checkpoints/` in the run's folder.
  std::filesystem::path dirpath{};
  /// Copy the state after every Nth optimizer step, besides at the start of each epoch. 0 is only then.
  std::int64_t every_n_train_steps = 100;
  /// Without `.ckpt`.
  std::string filename = "on_exception";
};

/// Saves a checkpoint when `fit` throws, where `ckpt_path = "last"` finds it. An exception may strike in the middle of
/// a step, so what it saves is a copy of an earlier, sound state, which rank 0 keeps in the CPU's memory.
class OnExceptionCheckpoint : public CheckpointKeeper {
 public:
  using Options = OnExceptionCheckpointOptions;

  explicit OnExceptionCheckpoint(Options options = {});

  /// The options in effect: `dirpath` is absolute.
  const Options& options() const { return options_; }

  Files files() const override { return {.dirpath = options_.dirpath, .prefix = options_.filename}; }

  void on_fit_start(Context& context, const Event& event) override;
  void on_train_epoch_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void teardown(Context& context, const Event& event) override;
  void on_exception(Context& context, const Event& event) override;

 private:
  void request_copy(Context& context);

  Options options_;
  std::filesystem::path path_;
  State copy_;
  /// The global step at the latest request.
  std::int64_t step_ = 0;
};

}  // namespace fulgur
