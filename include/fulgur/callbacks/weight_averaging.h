#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/core/callback.h>

namespace fulgur {

struct WeightAveragingOptions {
  /// The share of the average that each update keeps (EMA). Unset, all updates count equally (SWA).
  std::optional<double> decay{};
  /// Where the average is kept, such as "cpu". Unset, it is beside the model.
  std::optional<std::string> device{};
  /// At the end, measure the batch norms' statistics anew, in one pass over the training data.
  bool update_bn = false;
  /// Update after every Nth optimizer step, counted from 0. With 0, steps cause no updates.
  std::int64_t update_every_n_steps = 1;
  /// Also update at the end of this epoch and each later one.
  std::optional<std::int64_t> update_starting_at_epoch{};
  /// Earlier steps cause no updates.
  std::optional<std::int64_t> update_starting_at_step{};
  /// Average the buffers too, rather than take their latest values.
  bool use_buffers = true;
};

/// Keeps an average of the weights during `fit`. From its first update on, validation uses the average, checkpoints
/// have it as their `state_dict`, and the module is left with it.
class WeightAveraging : public Callback {
 public:
  using Options = WeightAveragingOptions;

  explicit WeightAveraging(Options options = {});

  bool counts_epochs() const override { return options_.update_starting_at_epoch.has_value(); }
  bool changes_weights_after_epoch() const override { return options_.update_starting_at_epoch.has_value(); }
  bool lends_weights() const override { return true; }

  void setup(Context& context, const Event& event) override;
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_validation_epoch_start(Context& context, const Event& event) override;
  void on_validation_epoch_end(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event& event) override;
  void on_save_checkpoint(Context& context, const Event& event) override;
  void on_load_checkpoint(Context& context, const Event& event) override;
  void on_exception(Context& context, const Event& event) override;

  std::string state_key() const override;
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  /// A parameter or buffer of the module.
  struct Entry {
    std::string name;
    at::Tensor tensor;
    at::Tensor average;
    /// The trained value, while `tensor` holds the average.
    at::Tensor trained;
    bool is_buffer;
    /// Otherwise `average` is just the latest value.
    bool is_averaged;
  };

  void start_average(Context& context);
  void set_averages(const State& averages);
  void update(Context& context);
  void put_average_in();
  void put_trained_back();
  State replaced(Context& context, State weights, at::Tensor Entry::* with) const;

  Options options_;
  /// Empty before the first update.
  std::vector<Entry> entries_;
  std::int64_t updates_ = 0;
  std::int64_t latest_step_ = 0;
  std::int64_t latest_epoch_ = -1;
  bool has_ended_ = false;
};

}  // namespace fulgur
