#include "c/solver_trainer.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <ranges>

#include "base/location.h"
#include "base/messages.h"
#include "cli/errors.h"
#include "device/streams.h"
#include "runs/search.h"

namespace fulgur::detail {
namespace {

/// The terminal and the signals are the solver's.
constexpr std::string_view solver_defaults = R"(
optimizer: AdamW
trainer:
  auto_requeue: false
  enable_model_summary: false
  enable_progress_bar: false
  handle_signals: false
)";

/// The config of `fulgur fit`, without its data. A `ckpt_path` takes the place of the file's.
RunConfig read_config(const std::string& path, const char* ckpt_path) {
  static const Schema schema(
      {.data = struct_option, .model = describe_options_of<SupervisedModule>, .model_type = &typeid(SupervisedModule)},
      {});
  std::vector<Layer> given{{.document = read_yaml_file(path), .origin = path}};
  require(!given.front().document.value.is_null(), "{:?} is empty. Name at least the model's file, in model.path.",
          path);
  if (ckpt_path != nullptr && *ckpt_path != '\0')
    given.push_back({.document = {.value = escape_references(ckpt_path)}, .origin = "ckpt_path", .route = "ckpt_path"});
  return {schema, {.document = parse_yaml(solver_defaults, "defaults"), .origin = "defaults"}, given, {"fit"}};
}

/// Without a communicator, they are for a single process whatever has launched it. Throws if the config wants more.
TrainerOptions for_ranks(TrainerOptions options, std::optional<MpiCommunicator> communicator) {
  options.auto_requeue = options.auto_requeue.value_or(false);
  options.communicator = communicator;
  if (communicator) return options;
  require(options.devices.count().value_or(1) == 1 && options.num_nodes == 1,
          "the config asks for several devices or nodes, but the C interface starts no processes. Start them with MPI "
          "and pass a communicator, or remove trainer.devices and trainer.num_nodes.");
  if (!options.devices.count()) options.devices = 1;
  // The others would join a launcher's job, and are the same for one process.
  options.strategy = Strategy::Auto;
  return options;
}

std::string required_text(const char* given, std::string_view name) {
  require(given != nullptr && *given != '\0', "{} is {}. Pass some text.", name, given ? "empty" : "a null pointer");
  return given;
}

std::vector<at::Tensor> tensors_over(ArrayList list, std::string_view role, at::Device device) {
  std::vector<at::Tensor> tensors;
  for (const BorrowedArray& array : borrow(list, role, device)) tensors.push_back(array.tensor());
  return tensors;
}

bool has_any_on_device(ArrayList list) {
  return list.arrays != nullptr && list.count > 0 &&
         std::ranges::any_of(std::span(list.arrays, list.count), &fulgur_array::on_device);
}

/// Two trainers of one solver may have the same config and folder. The order in which they are made then tells them
/// apart.
std::shared_ptr<const std::string> unused_name(const std::filesystem::path& config, const std::filesystem::path& root) {
  static std::map<std::pair<std::string, std::filesystem::path>, std::weak_ptr<const std::string>> in_use;
  std::string name = normalized(config);
  for (int number = 2; !in_use[{name, root}].expired(); ++number)
    name = text("{}#{}", normalized(config).string(), number);
  auto held = std::make_shared<const std::string>(name);
  in_use[{name, root}] = held;
  return held;
}

}  // namespace

std::unique_ptr<SolverTrainer> SolverTrainer::create(const char* config_path,
                                                     std::optional<MpiCommunicator> communicator,
                                                     const char* ckpt_path) {
  std::optional<RunConfig> config;
  TrainerOptions options;
  try {
    config.emplace(read_config(required_text(config_path, "config_path"), ckpt_path));
    options = for_ranks(config->trainer_options(), communicator);
  } catch (...) {
    // The ranks that could read theirs are waiting in the Trainer's constructor.
    if (communicator) MpiWorld(*communicator, options.rank_timeout).report_failure(std::current_exception());
    throw;
  }
  return std::make_unique<SolverTrainer>(config_path, *std::move(config), std::move(options));
}

SolverTrainer::SolverTrainer(const std::filesystem::path& config_path, RunConfig config, TrainerOptions options)
    : config_(std::move(config)),
      name_(unused_name(config_path, options.default_root_dir)),
      trainer_(std::move(options)),
      impl_(TrainerImpl::of(trainer_)),
      random_(device()) {
  // Seeding must not reach the stream of the host's `rand` and `random`.
  std::array<std::int32_t, 32> own_rand{};
  char* const hosts_rand = ::initstate(1, reinterpret_cast<char*>(own_rand.data()), sizeof(own_rand));
  const AtExit restore_rand([&] { ::setstate(hosts_rand); });
  // The config stands for the solver's data. A run's own config names it better than that.
  if (!has_log(config_path.parent_path()))
    impl_.state.hosts_files = {Ingredient::named("config", *name_, Ingredient::Kind::Data)};
  impl_.as_one_call([&] {
    config_.set_up(trainer_);
    model_ = construct_model<SupervisedModule>(config_.at("model"), config_.optimize());
  });
  const FitOptions from = config_.files_for("fit", trainer_);
  training_.emplace(trainer_.start(*model_, {.ckpt_path = from.ckpt_path,
                                             .restore = from.restore,
                                             .source = this,
                                             .strict = from.strict,
                                             .weights_path = from.weights_path}));
}

// The step is all that the host needs to find its place again. A checkpoint asks for it just before the random state,
// which must be this trainer's even if a signal has it saved during a call of another.
State SolverTrainer::state_dict() const {
  random_.take();
  return step();
}

void SolverTrainer::train(ArrayList inputs, ArrayList targets) {
  Training<SupervisedBatch>& running = training();
  // One that a signal has stopped says so itself.
  require(!running.done() || impl_.running == nullptr,
          "training has ended at step {}, as the config asks. Ask fulgur_progress whether it is done.", step());
  collectively([&] {
    SupervisedBatch batch{.inputs = tensors_over(inputs, "input", device())};
    for (at::Tensor& target : tensors_over(targets, "target", device()))
      (batch.target.defined() ? batch.more_targets.emplace_back() : batch.target) = std::move(target);
    running.step(std::move(batch));
    wait_for_device(inputs, targets);
  });
}

void SolverTrainer::predict(ArrayList inputs, ArrayList outputs) {
  Training<SupervisedBatch>& running = training();
  const std::vector<BorrowedArray> places = borrow(outputs, "output", device());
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
void SolverTrainer::wait_for_device(ArrayList first, ArrayList second) const {
  if (has_any_on_device(first) || has_any_on_device(second)) current_stream(device()).synchronize();
}

void SolverTrainer::log(const char* name, double value) {
  training();
  require(impl_.running != nullptr, "a signal has ended training. Destroy this trainer.");
  impl_.running->context.log_metrics({{required_text(name, "name"), value}});
}

double SolverTrainer::metric(const char* name) const {
  const DeviceScalars& latest = impl_.state.latest.callbacks;
  const std::string key = required_text(name, "name");
  if (const auto found = latest.find(key); found != latest.end()) return found->second.read();
  std::vector<std::string> known;
  std::ranges::copy(std::views::keys(latest), std::back_inserter(known));
  fail("{:?} has not been logged. Choose from [{}], or train first.{}", key, join(known), did_you_mean(key, known));
}

void SolverTrainer::save(const char* path) {
  training();
  collectively([&] { trainer_.save_checkpoint(*model_, required_text(path, "path")); });
}

void SolverTrainer::finish() {
  if (training_) training().finish();
}

Training<SupervisedBatch>& SolverTrainer::training() {
  require(training_.has_value(), "training has ended, so destroy this trainer and create another. The cause was: {}",
          failure_);
  random_.take();
  return *training_;
}

void SolverTrainer::collectively(c10::function_ref<void()> code) try {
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
