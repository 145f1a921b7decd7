#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <fulgur/trainer/trainer.h>

namespace fulgur {

enum class LrFindMode { Exponential, Linear };

struct LrFindOptions {
  /// Stop at NaN, or once the smoothed loss is this many times its best. A negative loss stops only at NaN.
  std::optional<double> early_stop_threshold = 4.0;
  /// The last learning rate to try.
  double max_lr = 1;
  /// The first learning rate to try.
  double min_lr = 1e-8;
  /// How the learning rate grows from `min_lr` to `max_lr`.
  LrFindMode mode = LrFindMode::Exponential;
  /// Optimizer steps.
  std::int64_t num_training = 100;
};

/// The learning rate of each step, and the loss at it: NaN for a step without one.
struct LrCurve {
  /// As the step returned it.
  std::vector<double> batch_loss{};
  /// Smoothed, for a plot.
  std::vector<double> loss{};
  std::vector<double> lr{};

  /// The learning rate at which the loss falls most clearly, leaving out so many points at either end. Nothing if no
  /// fall stands out from the noise.
  std::optional<double> suggestion(std::int64_t skip_begin = 10, std::int64_t skip_end = 1) const;
};

/// Both double the size until memory runs out. `Binsearch` then closes in on the limit.
enum class ScaleMode { Power, Binsearch };

struct ScaleBatchSizeOptions {
  /// The first size to try.
  std::int64_t init_val = 2;
  /// The fraction that `Binsearch` takes off its result.
  double margin = 0.05;
  /// How many sizes to try at most.
  std::int64_t max_trials = 25;
  /// The largest size to try.
  std::int64_t max_val = 8192;
  /// The call of the Trainer to find a size for.
  Stage method = Stage::Fit;
  /// `Power` stops when memory runs out, and `Binsearch` then closes in on the limit.
  ScaleMode mode = ScaleMode::Power;
  /// Optimizer steps, or evaluation batches.
  std::int64_t steps_per_trial = 3;
};

namespace detail {

/// Runs with a batch size, and returns how many batches the data makes at it.
using BatchSizeAttempt = std::function<std::optional<std::int64_t>(Trainer&, std::int64_t)>;

LrCurve find_lr(const Trainer& trainer, torch::nn::Module& module, const std::function<void(Trainer&)>& fit,
                const LrFindOptions& options);
std::int64_t find_batch_size(Trainer& trainer, torch::nn::Module& module, const BatchSizeAttempt& attempt,
                             const ScaleBatchSizeOptions& options);

}  // namespace detail

/// Tries settings out with the options of a Trainer, but without its callbacks and loggers. However a search ends, the
/// model, its optimizer, the Trainer and the random state are as they were, and no file is written. With several ranks
/// the searches are collective, and all get the same result.
class Tuner {
 public:
  /// Borrows `trainer`.
  explicit Tuner(Trainer& trainer) : trainer_(trainer) {}

  /// Trains with a growing learning rate, in place of the module's own and its schedulers.
  template <detail::AnyModule Model, class Batch>
  LrCurve lr_find(Model& model, const DataLoader<Batch>& train, const LrFindOptions& options = {}) const {
    return detail::find_lr(trainer_, model, [&](Trainer& scratch) { scratch.fit(model, train); }, options);
  }

  template <detail::AnyModule Model, class Batch>
  LrCurve lr_find(Model& model, DataModule<Batch>& data, const LrFindOptions& options = {}) const {
    return detail::find_lr(trainer_, model, [&](Trainer& scratch) { scratch.fit(model, data); }, options);
  }

  /// The largest batch size that was found to fit into memory. `make_loader` makes a loader with the size it is given.
  template <detail::AnyModule Model>
  std::int64_t scale_batch_size(Model& model,
                                const std::function<DataLoader<typename Model::BatchType>(std::int64_t)>& make_loader,
                                const ScaleBatchSizeOptions& options = {}) const {
    const auto attempt = [&](Trainer& scratch, std::int64_t batch_size) {
      const DataLoader<typename Model::BatchType> loader = make_loader(batch_size);
      if (options.method == Stage::Fit) scratch.fit(model, loader);
      if (options.method == Stage::Validate) scratch.validate(model, loader, {.verbose = false});
      if (options.method == Stage::Test) scratch.test(model, loader, {.verbose = false});
      if (options.method == Stage::Predict) scratch.predict(model, loader, {.return_predictions = false});
      return loader.size();
    };
    return detail::find_batch_size(trainer_, model, attempt, options);
  }

 private:
  Trainer& trainer_;
};

}  // namespace fulgur
