#include <fulgur/trainer/trainer.h>

#include <iostream>
#include <map>

#include "base/messages.h"
#include "base/terminal.h"
#include "checkpoint/parameters.h"
#include "parallel/sharded.h"
#include "trainer/call.h"
#include "trainer/training_impl.h"

namespace fulgur {
namespace {

using Claim = detail::TrainersThread::Claim;

void check_has_loader(detail::CallParts& parts) {
  const Stage stage = parts.stage();
  if (!parts.loaders.of(stage) && detail::batch_limit(parts.trainer.options, stage).value() > 0) {
    constexpr std::array methods{"train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader"};
    detail::fail_for_missing_loader(methods.at(static_cast<std::size_t>(stage)));
  }
}

FitOptions files_of(const auto& options) {
  return {.ckpt_path = options.ckpt_path,
          .strict = options.strict,
          .weights_path = options.weights_path,
          .weights_rename = options.weights_rename};
}

/// Runs `loop` as a `validate`, `test` or `predict` call, which may come between two steps of a `Training`.
void evaluate(detail::TrainerImpl& trainer, Stage stage, const detail::ModelAndData& given, const FitOptions& files,
              const std::function<void(detail::CallParts&)>& loop) {
  const auto checked_loop = [&](detail::CallParts& parts) {
    check_has_loader(parts);
    if (!parts.is_within_fit()) parts.logs.log_hyperparameters(parts.hparams(), parts.data_hparams());
    loop(parts);
  };
  const Claim claim(trainer.thread, "validate, test or predict");
  if (trainer.training != nullptr && trainer.training->is_between_steps())
    return trainer.training->evaluate(stage, given, files, checked_loop);
  detail::Call::run(trainer, stage, given, files, [&](detail::Call& call) { checked_loop(call.parts); });
}

/// A row for each key and a column for each loader; nothing if there are no values.
std::string results_table(std::string_view title, const std::vector<Scalars>& results) {
  std::vector<std::string> header{std::string(title)};
  std::map<std::string, std::vector<std::string>> by_name;
  for (std::size_t loader = 0; loader < results.size(); ++loader) {
    header.push_back(results.size() == 1 ? "Value" : detail::text("Loader {}", loader));
    for (const auto& [key, value] : results[loader]) {
      const std::string name = key.substr(0, key.find("/dataloader_idx_"));
      std::vector<std::string>& row = by_name.try_emplace(name, results.size() + 1).first->second;
      row[0] = name;
      row[loader + 1] = detail::text("{:.6g}", value);
    }
  }
  if (by_name.empty()) return {};
  std::vector<std::vector<std::string>> rows{header};
  for (auto& [name, row] : by_name) rows.push_back(std::move(row));
  return detail::table(rows, '<' + std::string(results.size(), '>'));
}

/// Whether `optimization` is of some other model than `module`.
bool is_foreign(const Optimization& optimization, const torch::nn::Module& module, bool is_where_fitted_was) {
  if (optimization.optimizers().empty()) return false;
  const std::vector<std::string> names = detail::names_in_optimizers(module, optimization);
  const bool has_none = detail::unregistered_parameters(module, optimization).size() == names.size();
  // A model whose own parameters are all frozen may still have trained something else, such as its input.
  return has_none && (!is_where_fitted_was || std::ranges::any_of(module.parameters(), [](const at::Tensor& one) {
           return one.defined() && one.requires_grad();
         }));
}

}  // namespace

ShardingScope::ShardingScope(std::unique_ptr<detail::Sharding> sharding) : sharding_(std::move(sharding)) {}
ShardingScope::~ShardingScope() = default;

Trainer::Trainer(TrainerOptions options) : impl_(detail::TrainerImpl::make(std::move(options))) {}
Trainer::Trainer(Trainer&& other) noexcept = default;
Trainer& Trainer::operator=(Trainer&& other) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::add_callback(std::shared_ptr<Callback> callback) {
  const Claim claim(impl_->thread, "add");
  impl_->check_idle("add");
  impl_->additions.add(std::move(callback));
}

void Trainer::add_logger(std::shared_ptr<Logger> logger) {
  const Claim claim(impl_->thread, "add");
  impl_->check_idle("add");
  impl_->additions.add(std::move(logger));
}

void Trainer::run_fit(const detail::ModelAndData& given, const FitOptions& options) try {
  detail::Call::run(*impl_, Stage::Fit, given, options, [](detail::Call& call) {
    const std::unique_ptr<detail::FitLoop> loop = call.prepare_fit();
    loop->begin();
    while (!loop->done()) loop->advance();
    loop->end();
  });
} catch (const Interrupted& interruption) {
  impl_->requeue_if_asked(interruption, options.ckpt_path);
  if (interruption.signal() != 0) detail::TrainingImpl::stop_others(group(), interruption.signal());
  throw;
}

std::unique_ptr<detail::AnyTraining> Trainer::start_training(ModuleBase& module, const std::set<Stage>& missing,
                                                             detail::Sources val, const StartOptions& options) {
  const Claim claim(impl_->thread, "start");
  return std::make_unique<detail::TrainingImpl>(*impl_, module, missing, std::move(val), options);
}

void Trainer::save_checkpoint(ModuleBase& model, const std::filesystem::path& path, const SaveOptions& options) {
  const Claim claim(impl_->thread, "save_checkpoint");
  detail::require(impl_->running == nullptr || &impl_->running->model == &model,
                  "save_checkpoint: this is not the model that the Trainer is running. Pass that one, or save its "
                  "state_dict with save_file.");
  if (impl_->training && impl_->training->is_between_steps()) return impl_->training->save_checkpoint(path, options);
  if (impl_->running) return impl_->running->context.request_checkpoint(path, options);
  const bool is_other_model =
      is_foreign(impl_->state.optimization, detail::ModuleAccess::network(model), impl_->state.fitted == &model);
  detail::require(
      options.weights_only || !is_other_model,
      "save_checkpoint: this is not the model that the Trainer has fitted. Pass that one, or set weights_only.");
  impl_->apply_additions();
  impl_->as_one_call([&] {
    const detail::FlagTurns flags;
    detail::GivenLoaders no_data({});
    detail::CallParts parts(Stage::Fit, impl_->state, model, no_data, group());
    const detail::ScopedValue busy(impl_->running, &parts);
    const detail::ScopedValue own_optimizers(impl_->state.optimization,
                                             is_other_model ? Optimization() : parts.context.optimization());
    parts.context.request_checkpoint(path, options);
    parts.consensus.reach();
    detail::save_requested(parts, impl_->state.last_fit, /*must_save=*/true);
    parts.saver.wait();
    parts.group.barrier();
  });
}

std::vector<Scalars> Trainer::run_evaluation(Stage stage, const detail::ModelAndData& given,
                                             const EvaluateOptions& options) {
  std::vector<Scalars> results;
  evaluate(*impl_, stage, given, files_of(options), [&](detail::CallParts& parts) {
    for (const detail::DeviceScalars& row : detail::EvaluationLoop(parts, stage).run())
      results.push_back(detail::read_all(row));
    if (options.verbose && is_global_zero())
      std::cout << results_table(stage == Stage::Test ? "Test metric" : "Validation metric", results) << std::flush;
  });
  return results;
}

std::vector<std::vector<AnyBatch>> Trainer::run_prediction(const detail::ModelAndData& given,
                                                           const PredictOptions& options) {
  std::vector<std::vector<AnyBatch>> predictions;
  const detail::EvaluationLoop::Collect collect = [&](AnyBatch prediction, std::int64_t loader) {
    predictions[loader].push_back(std::move(prediction));
  };
  evaluate(*impl_, Stage::Predict, given, files_of(options), [&](detail::CallParts& parts) {
    if (const auto& loaders = parts.loaders.of(Stage::Predict); loaders && options.return_predictions)
      predictions.resize(loaders->size());
    detail::EvaluationLoop(parts, Stage::Predict, options.return_predictions ? collect : nullptr).run();
  });
  return predictions;
}

ShardingScope Trainer::init_module() {
  if (options().strategy != Strategy::Fsdp) return ShardingScope(nullptr);
  const Claim claim(impl_->thread, "init_module");
  impl_->check_idle("init_module");
  auto sharding = detail::sharding_for(options(), group(), impl_->state.hardware.placement.local_size);
  if (sharding) sharding->shard_new_parameters();
  return ShardingScope(std::move(sharding));
}

const TrainerOptions& Trainer::options() const { return impl_->options; }

std::int64_t Trainer::global_rank() const { return impl_->state.hardware.placement.rank; }

std::int64_t Trainer::local_rank() const { return impl_->state.hardware.placement.local_rank; }

std::int64_t Trainer::world_size() const { return impl_->state.hardware.placement.size; }

Group Trainer::group() {
  const Claim claim(impl_->thread, "group");
  return impl_->join();
}

void Trainer::interrupt() const noexcept { impl_->state.is_interrupted = true; }

std::int64_t Trainer::current_epoch() const {
  return impl_->thread.is_another() ? impl_->state.shown_epoch.load() : impl_->state.cursor->epoch;
}

std::int64_t Trainer::global_step() const {
  return impl_->thread.is_another() ? impl_->state.shown_step.load() : impl_->state.cursor->global_step;
}

Scalars Trainer::callback_metrics() const {
  const Claim claim(impl_->thread, "callback_metrics");
  return detail::read_all(impl_->state.latest.callbacks);
}

Scalars Trainer::logged_metrics() const {
  const Claim claim(impl_->thread, "logged_metrics");
  return detail::read_all(impl_->state.latest.loggers);
}

std::filesystem::path Trainer::log_dir() {
  const Claim claim(impl_->thread, "log_dir");
  impl_->apply_additions();
  return impl_->state.log_dir();
}

}  // namespace fulgur
