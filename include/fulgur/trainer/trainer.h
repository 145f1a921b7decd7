#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <fulgur/core/callback.h>
#include <fulgur/core/options.h>
#include <fulgur/core/restore_options.h>
#include <fulgur/loggers/logger.h>
#include <fulgur/trainer/model_and_data.h>
#include <fulgur/trainer/training.h>

namespace fulgur {

namespace detail {
class Sharding;
class TrainerImpl;
}  // namespace detail

struct FitOptions {
  /// Resume from this file, from the last checkpoint of the run in this folder, or from the "best" or "last" of this
  /// model and data, where this Trainer would save its own. If there is no last one, training starts afresh.
  std::filesystem::path ckpt_path{};
  /// Which parts of that checkpoint to restore.
  RestoreOptions restore{};
  /// Whether it is an error, rather than a warning, if a file lacks weights of the module or has others. Off, `fit`
  /// also leaves out those of `weights_path` that have another shape, as an old head does.
  bool strict = true;
  /// Start from the weights in this checkpoint or file of weights, and from what they mean, such as columns and
  /// classes. What `ckpt_path` finds is loaded over them.
  std::filesystem::path weights_path{};
  /// Prefixes of the keys in `weights_path`, each with what the module calls it. Either may be empty.
  std::map<std::string, std::string> weights_rename{};
};

struct EvaluateOptions {
  /// Load the weights of this file, of the "best" or "last" checkpoint, or of the best of the run in this folder, into
  /// the module first.
  std::filesystem::path ckpt_path{};
  /// As in `FitOptions`.
  bool strict = true;
  /// Print the results as a table.
  bool verbose = true;
  /// As in `FitOptions`.
  std::filesystem::path weights_path{};
  /// As in `FitOptions`.
  std::map<std::string, std::string> weights_rename{};
};

struct PredictOptions {
  /// As in `EvaluateOptions`.
  std::filesystem::path ckpt_path{};
  /// With several ranks, return all their predictions on each, in the order of the data. Otherwise rank r of W returns
  /// those of the batches r, r + W, ...
  bool gather = true;
  /// Turn this off if a callback stores the predictions, and memory should stay flat.
  bool return_predictions = true;
  /// As in `FitOptions`.
  bool strict = true;
  /// As in `FitOptions`.
  std::filesystem::path weights_path{};
  /// As in `FitOptions`.
  std::map<std::string, std::string> weights_rename{};
};

/// See `Trainer::init_module`.
class [[nodiscard]] ShardingScope {
 public:
  ShardingScope(const ShardingScope&) = delete;
  ShardingScope& operator=(const ShardingScope&) = delete;
  ~ShardingScope();

 private:
  friend class Trainer;
  explicit ShardingScope(std::unique_ptr<detail::Sharding> sharding);

  std::unique_ptr<detail::Sharding> sharding_;
};

/// Runs a module's steps over data. Modules and data are borrowed for the length of a call. If a call throws, the
/// Trainer can be used again. With several ranks, all make the same calls, and one that throws ends the job.
/// With a `communicator` it makes all of them throw instead, and they can go on with a new Trainer.
///
/// During a call it belongs to the calling thread, and its methods throw on any other unless they say otherwise.
class Trainer {
  template <class Model>
  using Loaders = DataLoaders<typename Model::BatchType>;
  /// One prediction a batch.
  template <class Model>
  using Predictions = std::vector<typename Model::PredictionType>;

 public:
  /// Throws if the options are impossible. With a `communicator`, it is collective.
  explicit Trainer(TrainerOptions options = {});
  Trainer(Trainer&& other) noexcept;
  Trainer& operator=(Trainer&& other) noexcept;
  ~Trainer();

  /// Adds a callback or logger, and returns it: `trainer.add<EarlyStopping>({.monitor = "val_loss"})`. A logger,
  /// `ModelCheckpoint`, `ModelSummary` or `ProgressBar` takes the place of the default one.
  template <class T>
  std::shared_ptr<T> add(typename T::Options options) {
    return add(std::make_shared<T>(std::move(options)));
  }

  template <class T, class... Arguments>
    requires std::constructible_from<T, Arguments...>
  std::shared_ptr<T> add(Arguments&&... arguments) {
    return add(std::make_shared<T>(std::forward<Arguments>(arguments)...));
  }

  /// Takes a `shared_ptr`, in a way that leaves `add<T>({})` to the first.
  template <class Pointer, class T = typename Pointer::element_type>
  Pointer add(Pointer existing) {
    static_assert(std::derived_from<T, Callback> || std::derived_from<T, Logger>, "Add a Callback or a Logger.");
    if constexpr (std::derived_from<T, Callback>) add_callback(existing);
    if constexpr (std::derived_from<T, Logger>) add_logger(existing);
    return existing;
  }

  /// Trains until a limit is reached or something asks to stop. Another call goes on counting from there. Throws
  /// `Interrupted` if a signal stops it.
  template <detail::AnyModule Model, class Batch>
  void fit(Model& model, const DataLoader<Batch>& train, const Loaders<Model>& val, const FitOptions& options = {}) {
    detail::GivenLoaders data({{Stage::Fit, Loaders<Model>(train).sources_}, {Stage::Validate, val.sources_}});
    run_fit({model, data}, options);
  }

  template <detail::AnyModule Model, class Batch>
  void fit(Model& model, const DataLoader<Batch>& train, const FitOptions& options = {}) {
    fit(model, train, Loaders<Model>(), options);
  }

  template <detail::AnyModule Model, class Batch>
  void fit(Model& model, DataModule<Batch>& data, const FitOptions& options = {}) {
    run_fit({model, data}, options);
  }

  /// Starts a `fit` whose batches you bring, one at a time.
  template <detail::AnyModule Model>
  Training<typename Model::BatchType> start(Model& model, const Loaders<Model>& val, const StartOptions& options = {}) {
    return Training<typename Model::BatchType>(
        start_training(model, detail::missing_steps(model), val.sources_, options));
  }

  template <detail::AnyModule Model>
  Training<typename Model::BatchType> start(Model& model, const StartOptions& options = {}) {
    return start(model, Loaders<Model>(), options);
  }

  /// Runs `validation_step`, and returns for each loader the epoch values that were logged.
  template <detail::AnyModule Model>
  std::vector<Scalars> validate(Model& model, const Loaders<Model>& loaders, const EvaluateOptions& options = {}) {
    detail::GivenLoaders data({{Stage::Validate, loaders.sources_}});
    return run_evaluation(Stage::Validate, {model, data}, options);
  }

  template <detail::AnyModule Model, class Batch>
  std::vector<Scalars> validate(Model& model, DataModule<Batch>& data, const EvaluateOptions& options = {}) {
    return run_evaluation(Stage::Validate, {model, data}, options);
  }

  /// The same with `test_step`.
  template <detail::AnyModule Model>
  std::vector<Scalars> test(Model& model, const Loaders<Model>& loaders, const EvaluateOptions& options = {}) {
    detail::GivenLoaders data({{Stage::Test, loaders.sources_}});
    return run_evaluation(Stage::Test, {model, data}, options);
  }

  template <detail::AnyModule Model, class Batch>
  std::vector<Scalars> test(Model& model, DataModule<Batch>& data, const EvaluateOptions& options = {}) {
    return run_evaluation(Stage::Test, {model, data}, options);
  }

  /// Runs `predict_step` on one loader, and returns its results, on the CPU.
  template <detail::AnyModule Model, class Batch>
  Predictions<Model> predict(Model& model, const DataLoader<Batch>& loader, const PredictOptions& options = {}) {
    Predictions<Model> all;
    // A sequential `CombinedLoader` is evaluated as several.
    for (Predictions<Model>& part : predict(model, Loaders<Model>(loader), options))
      std::move(part.begin(), part.end(), std::back_inserter(all));
    return all;
  }

  /// Several loaders, and a data module, give a list of predictions for each loader.
  template <detail::AnyModule Model>
  std::vector<Predictions<Model>> predict(Model& model, const Loaders<Model>& loaders,
                                          const PredictOptions& options = {}) {
    detail::GivenLoaders data({{Stage::Predict, loaders.sources_}});
    return typed<Model>(run_prediction({model, data}, options), options);
  }

  template <detail::AnyModule Model, class Batch>
  std::vector<Predictions<Model>> predict(Model& model, DataModule<Batch>& data, const PredictOptions& options = {}) {
    return typed<Model>(run_prediction({model, data}, options), options);
  }

  /// Saves `model` with the state of the latest `fit`; all ranks call it, and rank 0 writes. Between two steps of a
  /// `Training` it saves at once too. From a hook, it does what `Context::request_checkpoint` does.
  void save_checkpoint(ModuleBase& model, const std::filesystem::path& path, const SaveOptions& options = {});

  /// Collective. With the strategy `Fsdp`, large parameters are sharded as they are made until the next call of the
  /// Trainer, and sharded tensors can be used in ops while the result lives. With any other, it does nothing.
  ShardingScope init_module();

  /// The options, with `fast_dev_run` and `overfit_batches` worked into the limits. No call changes them.
  const TrainerOptions& options() const;

  /// Where this process stands in its job. These are known from the start.
  std::int64_t global_rank() const;
  std::int64_t local_rank() const;
  std::int64_t world_size() const;
  bool is_global_zero() const { return global_rank() == 0; }

  /// All processes of the job. Like `fit`, the first call starts them or waits for them.
  Group group();

  /// For any thread, and for a signal handler. The call that is running, or else the next `fit`, ends after its present
  /// batch as on a signal: it saves a checkpoint and throws `Interrupted`.
  void interrupt() const noexcept;

  /// Finished training epochs, and steps that optimizers have taken. Any thread may ask.
  std::int64_t current_epoch() const;
  std::int64_t global_step() const;

  /// The latest value of each key in the latest call: all that callbacks can see, and those meant for loggers.
  Scalars callback_metrics() const;
  Scalars logged_metrics() const;

  /// The first logger's folder, or else `default_root_dir`.
  std::filesystem::path log_dir();

 private:
  friend detail::TrainerImpl;

  template <class Model>
  std::vector<Predictions<Model>> typed(const std::vector<std::vector<AnyBatch>>& erased,
                                        const PredictOptions& options) {
    std::vector<Predictions<Model>> by_loader;
    for (const std::vector<AnyBatch>& predictions : erased) {
      Predictions<Model>& list = by_loader.emplace_back();
      for (const AnyBatch& one : predictions) list.push_back(std::move(one.as<typename Model::PredictionType>()));
      if (options.gather && world_size() > 1) list = detail::interleaved(group().all_gather(std::move(list)));
    }
    return by_loader;
  }

  void add_callback(std::shared_ptr<Callback> callback);
  void add_logger(std::shared_ptr<Logger> logger);
  void run_fit(const detail::ModelAndData& given, const FitOptions& options);
  std::unique_ptr<detail::AnyTraining> start_training(ModuleBase& module, const std::set<Stage>& missing,
                                                      detail::Sources val, const StartOptions& options);
  std::vector<Scalars> run_evaluation(Stage stage, const detail::ModelAndData& given, const EvaluateOptions& options);
  std::vector<std::vector<AnyBatch>> run_prediction(const detail::ModelAndData& given, const PredictOptions& options);

  std::unique_ptr<detail::TrainerImpl> impl_;
};

}  // namespace fulgur
