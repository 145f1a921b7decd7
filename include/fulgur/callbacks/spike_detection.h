#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/base/choices.h>
#include <fulgur/base/error.h>
#include <fulgur/core/callback.h>

namespace fulgur {

/// A spike is worse than the loss before it, and at least `atol` and `rtol` away from the running mean.
struct SpikeDetectionOptions {
  /// The least distance of a spike from the running mean.
  std::optional<double> atol{};
  /// How many batches' losses to look at together, which takes a collective and a wait for the device. Unset, it is 1
  /// in a single CPU process and otherwise 50.
  std::optional<std::int64_t> check_every_n_batches{};
  /// The JSON file for the indices of the bad batches, or its folder. Empty, it is `skip_batches.json` in
  /// `default_root_dir`.
  std::filesystem::path exclude_batches_path{};
  /// Whether NaN and infinities are always spikes.
  bool finite_only = true;
  /// Which direction is better.
  Mode mode = Mode::Min;
  /// The least distance of a spike from the running mean, in multiples of that mean.
  std::optional<double> rtol = 2.0;
  /// Batches at the start of each epoch whose finite losses are no spikes.
  std::int64_t warmup = 1;
  /// Losses in the running mean.
  std::int64_t window = 10;
};

/// What `SpikeDetection` throws, on all ranks.
class TrainingSpike : public Error {
 public:
  TrainingSpike(const std::string& message, std::int64_t batch_idx) : Error(message), batch_idx_(batch_idx) {}

  std::int64_t batch_idx() const { return batch_idx_; }

 private:
  std::int64_t batch_idx_;
};

/// Ends `fit` with a `TrainingSpike` when any rank's loss jumps or is not finite. It always looks before a validation,
/// an epoch's end and a save, so no checkpoint is of a later state than the spike.
class SpikeDetection : public Callback {
 public:
  using Options = SpikeDetectionOptions;

  explicit SpikeDetection(Options options = {});

  void setup(Context& context, const Event& event) override;
  void on_train_batch_start(Context& context, const Event& event) override;
  void on_before_backward(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_validation_start(Context& context, const Event& event) override;
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_save_checkpoint(Context& context, const Event& event) override;
  void on_exception(Context& context, const Event& event) override;

  std::string state_key() const override;
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  /// A batch that has not been looked at, with a loss for each of this process's virtual ranks that had one.
  struct Unchecked {
    std::int64_t batch_idx;
    std::vector<at::Tensor> losses;
  };

  void check(Context& context);
  bool is_spike(double loss, const std::vector<double>& earlier, std::int64_t batch_idx) const;
  [[noreturn]] void raise(Context& context, std::int64_t batch_idx, std::size_t rank, double loss);

  Options options_;
  std::vector<Unchecked> unchecked_;
  /// The latest finite losses of every rank. All ranks have the same.
  std::vector<std::vector<double>> windows_;
  std::vector<std::int64_t> bad_batches_;
};

}  // namespace fulgur
