#include "c/hosted_trainer.h"

#include <map>
#include <mutex>
#include <random>
#include <ranges>

#include <fulgur/device/seed.h>

#include "base/location.h"
#include "base/messages.h"
#include "c/borrowed_array.h"
#include "cli/saved_run.h"
#include "device/streams.h"
#include "runs/search.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

std::string required_text(const char* given, std::string_view name) {
  require(given != nullptr && *given != '\0', "{} is {}. Pass some text.", name, given ? "empty" : "a null pointer");
  return given;
}

std::vector<at::Tensor> tensors_over(ArrayList list, std::string_view role, at::Device device) {
  std::vector<at::Tensor> tensors;
  for (const BorrowedArray& array : borrow(list.arrays, list.count, role, device)) tensors.push_back(array.tensor());
  return tensors;
}

bool has_any_on_device(ArrayList list) {
  return list.arrays != nullptr && list.count > 0 &&
         std::ranges::any_of(std::span(list.arrays, list.count), &fulgur_array::on_device);
}

std::optional<std::uint64_t> saved_seed(const TrainerState& trainer, const std::filesystem::path& ckpt_path) {
  std::optional<Checkpoint> found;
  if (is_search_word(ckpt_path) || is_run_folder(ckpt_path)) {
    found = Search(trainer, ckpt_path, {.to_resume = true, .contents = Contents::WithoutTensors}).run();
  } else if (storage_of(ckpt_path).exists(ckpt_path)) {
    found = Checkpoint::read_weights(ckpt_path, Contents::WithoutTensors);
  }
  return found ? found->seed() : std::nullopt;
}

/// Two trainers of one solver may have the same config and folder. The order in which they are made then tells them
/// apart.
std::shared_ptr<const std::string> unused_name(const std::filesystem::path& config, const std::filesystem::path& root) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::filesystem::path>, std::weak_ptr<const std::string>> in_use;
  const std::scoped_lock guard(mutex);
  std::string name = normalized(config);
  for (int number = 2; !in_use[{name, root}].expired(); ++number)
    name = text("{}#{}", normalized(config).string(), number);
  auto held = std::make_shared<const std::string>(name);
  in_use[{name, root}] = held;
  return held;
}

}  // namespace

std::string message_of(const std::exception& error) {
  const auto* of_libtorch = dynamic_cast<const c10::Error*>(&error);
  return of_libtorch ? of_libtorch->what_without_backtrace() : error.what();
}

std::unique_ptr<HostedTrainer> HostedTrainer::create(const char* config_path,
                                                     std::optional<MpiCommunicator> communicator,
                                                     const char* ckpt_path) {
  HostedConfig config;
  TrainerOptions options;
  try {
    config = read_hosted_config(required_text(config_path, "config_path"), ckpt_path ? ckpt_path : "");
    options = hosted_trainer_options(config.values, communicator);
  } catch (...) {
    // The ranks that could read theirs are waiting in the Trainer's constructor.
    if (communicator) MpiWorld(*communicator, options.rank_timeout).report_failure(std::current_exception());
    throw;
  }
  return std::make_unique<HostedTrainer>(std::move(config), std::move(options));
}

HostedTrainer::HostedTrainer(HostedConfig config, TrainerOptions options)
    : config_(std::move(config.values)),
      name_(unused_name(config.file, options.default_root_dir)),
      trainer_(std::move(options)),
      impl_(TrainerImpl::of(trainer_)),
      random_(device()) {
  const IsolatedRand hosts_rand;
  StartOptions start = start_options(config_);
  start.source = this;
  TrainerState& state = impl_.state;
  state.variables = std::move(config.variables);
  state.run_config = run_config_among(std::vector<Layer>{{.origin = config.file}});
  // A run's own config names it better than that.
  if (!std::filesystem::exists(config.file.parent_path() / "hparams.yaml"))
    state.hosts_files = {Ingredient::named("config", *name_, Ingredient::Kind::Data)};
  state.experiment = state.hosts_files;
  state.experiment.push_back(Ingredient::named("model.path", State(config_).at("model").at("path").as<std::string>(),
                                               Ingredient::Kind::Model));
  impl_.as_one_call([&] {
    trainer_.add<ConfigSaver>(config_, impl_.state);
    hosted_schema().add_callbacks_and_loggers(config_, trainer_);
    seed(start.ckpt_path);
    model_.emplace(read_options<SupervisedModuleOptions>(*config_.find("model")), hosted_schema().optimize(config_));
  });
  training_.emplace(trainer_.start(*model_, start));
}

void HostedTrainer::seed(const std::filesystem::path& ckpt_path) {
  const Value& asked = *config_.find("seed_everything");
  if (const auto* number = asked.get_if<std::int64_t>()) return seed_everything(*number);
  if (asked == false) return;
  impl_.apply_additions();
  const auto saved = trainer_.is_global_zero() ? saved_seed(impl_.state, ckpt_path) : std::nullopt;
  seed_everything(trainer_.group().broadcast(saved.value_or(std::random_device()())));
}

// The step is all that the host needs to find its place again. A checkpoint asks for it just before the random state,
// which must be this trainer's even if a signal has it saved during a call of another.
State HostedTrainer::state_dict() const {
  random_.take();
  return step();
}

void HostedTrainer::train(ArrayList inputs, ArrayList targets) {
  Training<SupervisedBatch>& running = training();
  // One that a signal has stopped says so itself.
  require(!running.done() || impl_.running == nullptr,
          "training has ended at step {}, as the config asks. Ask fulgur_progress whether it is done.", step());
  collectively([&] {
    running.step(model_->batch_of(tensors_over(inputs, "input", device()), tensors_over(targets, "target", device())));
    wait_for_device(inputs, targets);
  });
}

void HostedTrainer::predict(ArrayList inputs, ArrayList outputs) {
  Training<SupervisedBatch>& running = training();
  const std::vector<BorrowedArray> places = borrow(outputs.arrays, outputs.count, "output", device());
  const std::vector<at::Tensor> results =
      running.predict<SupervisedPrediction>({.inputs = tensors_over(inputs, "input", device())}).outputs;
  require(!places.empty() && places.size() <= results.size(),
          "there are {} outputs, and the model has {}. Pass an array for each, or for the first ones.", places.size(),
          results.size());
  for (std::size_t i = 0; i < places.size(); ++i) places[i].check_takes(results[i]);
  for (std::size_t i = 0; i < places.size(); ++i) places[i].write(results[i]);
  wait_for_device(inputs, outputs);
}

// The host's kernels know nothing of LibTorch's stream.
void HostedTrainer::wait_for_device(ArrayList first, ArrayList second) const {
  if (has_any_on_device(first) || has_any_on_device(second)) current_stream(device()).synchronize();
}

void HostedTrainer::log(const char* name, double value) {
  training();
  require(impl_.running != nullptr, "a signal has ended training. Destroy this trainer.");
  impl_.running->context.log_metrics({{required_text(name, "name"), value}});
}

double HostedTrainer::metric(const char* name) const {
  const DeviceScalars& latest = impl_.state.latest.callbacks;
  const std::string key = required_text(name, "name");
  if (const auto found = latest.find(key); found != latest.end()) return found->second.read();
  std::vector<std::string> known;
  std::ranges::copy(std::views::keys(latest), std::back_inserter(known));
  fail("{:?} has not been logged. Choose from [{}], or train first.{}", key, join(known), did_you_mean(key, known));
}

void HostedTrainer::save(const char* path) {
  training();
  collectively([&] { trainer_.save_checkpoint(*model_, required_text(path, "path")); });
}

void HostedTrainer::finish() {
  if (training_) training().finish();
}

Training<SupervisedBatch>& HostedTrainer::training() {
  require(training_.has_value(), "training has ended, so destroy this trainer and create another. The cause was: {}",
          failure_);
  random_.take();
  return *training_;
}

void HostedTrainer::collectively(c10::function_ref<void()> code) try {
  code();
} catch (const Interrupted& interruption) {
  failure_ = interruption.what();
  training_.reset();
  throw;
} catch (const std::exception& error) {
  failure_ = message_of(error);
  // An argument that only this rank has refused has not reached the Trainer, and the others are waiting in it.
  impl_.report_failure();
  const AtExit as_a_failure([&] { training_.reset(); });
  throw;
}

}  // namespace fulgur::detail
