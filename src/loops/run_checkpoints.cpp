// Gathering a run's state into a checkpoint, and handing it out again. The fit loop sees to its own position.

#include <algorithm>
#include <chrono>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "loops/lightning_loops.h"
#include "loops/run.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

/// Lightning migrates checkpoints by this number. It is the release whose layout this is.
constexpr const char* lightning_version = "2.6.6";

std::string key_of(const Callback& callback) { return callback.state_key(); }
std::string key_of(const Logger& logger) { return short_type_name(typeid(logger)); }

/// Each of `owners` with its key in a checkpoint. Those that would share one are numbered.
template <class Owner>
std::vector<std::pair<std::string, Owner*>> keyed(const std::vector<std::shared_ptr<Owner>>& owners) {
  std::vector<std::pair<std::string, Owner*>> result;
  std::map<std::string, int> seen;
  for (const auto& owner : owners) {
    const std::string key = key_of(*owner);
    result.emplace_back(++seen[key] == 1 ? key : text("{}#{}", key, seen[key]), owner.get());
  }
  return result;
}

template <class Owner>
State states_of(const std::vector<std::shared_ptr<Owner>>& owners) {
  State::Dict states;
  for (const auto& [key, owner] : keyed(owners)) {
    if (State state = owner->state_dict(); !state.is_null()) states.emplace_back(key, std::move(state));
  }
  return states;
}

bool is_number(const State& state) {
  return state.get_if<double>() != nullptr || state.get_if<std::int64_t>() != nullptr;
}

void warn_of_changes(const State* saved, const Value& hparams) {
  std::vector<std::string> changed;
  for (const auto& [name, value] : *hparams.get_if<Value::Dict>()) {
    const State* earlier = saved ? saved->find(name) : nullptr;
    if (earlier != nullptr && is_number(*earlier) && is_number(value) &&
        earlier->as<double>() != State(value).as<double>())
      changed.push_back(name);
  }
  if (changed.empty()) return;
  warn(
      "the checkpoint has other values for {}. The optimizers go on with its options, learning rates included; to "
      "change one, call set_lr in on_train_start, or start from its weights with load_from_checkpoint.",
      join(changed));
}

/// Python's files don't name their optimizer's class, but its options give it away.
void check_same_kind(const optim::Optimizer& optimizer, const State& saved, const State* saved_name) {
  const std::string name = optimizer.name();
  if (saved_name) {
    require(saved_name->as<std::string>() == name, "it was saved with {}, and configure_optimizers now returns {}. {}",
            saved_name->as<std::string>(), name,
            "Use the same optimizer, or load only the weights with load_from_checkpoint.");
    return;
  }
  const State fresh = optimizer.state_dict();
  for (const auto& [key, ignored] : fresh.at("param_groups").items().at(0).entries()) {
    const std::string option = key_text(key);
    const bool optional =
        option == "maximize" || option == "name" || optimizer.param_groups()[0].scheduling.contains(option);
    const State::List& groups = saved.at("param_groups").items();
    require(optional || groups.empty() || groups[0].find(option) != nullptr,
            "its optimizer has no option {:?}, and so is no {}. Use the same optimizer, or load only the weights with "
            "load_from_checkpoint.",
            option, name);
  }
}

}  // namespace

void Run::request_checkpoint(const std::filesystem::path& path, const SaveOptions& options) {
  consensus_.request_save({.path = path, .weights_only = options.weights_only, .epoch = current_epoch()});
}

void Run::save_requested() {
  if (!wants_checkpoint()) return saver_.poll();
  const Profiler::Span timed(profiler_.get(), site::saving.name);
  State whole = checkpoint();
  {
    const ScopedValue about(event_.checkpoint, &whole);
    call(site::on_save_checkpoint);
  }
  for (const auto& take : std::exchange(snapshot_takers_, {})) {
    if (is_global_zero()) take(snapshot(whole));
  }
  if (saver_.requests().empty()) return;
  State::List contents;
  for (const SaveRequest& request : saver_.requests())
    contents.push_back(request.weights_only ? weights_only(whole) : whole);
  saver_.save(std::move(contents));
}

State Run::checkpoint() {
  State::List optimizers;
  State::List schedulers;
  for (const auto& optimizer : rig_.optimization.optimizers()) optimizers.push_back(optimizer->state_dict());
  for (const Schedule& schedule : rig_.optimization.schedules()) schedulers.push_back(schedule.scheduler->state_dict());
  // Later checkpoints of a run must count as newer also if it moves to a machine whose clock is behind.
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  rig_.saved_at = std::max(now.count(), rig_.saved_at + 1);

  const std::int64_t epoch = saver_.requests().empty() ? current_epoch() : saver_.requests().front().epoch;
  State whole = State::Dict{{"epoch", epoch},
                            {"global_step", global_step()},
                            {"pytorch-lightning_version", lightning_version},
                            {"state_dict", state_dict(module())},
                            {"loops", lightning_loops(rig_.cursor)},
                            {"callbacks", states_of(rig_.callbacks)},
                            {"optimizer_states", std::move(optimizers)},
                            {"lr_schedulers", std::move(schedulers)},
                            {"hyper_parameters", module_.hparams()}};
  for (const auto& [key, value] : rig_.extra_entries) whole[key_text(key)] = value;
  whole["fulgur"] = own_entry(rig_.saved_at, saver_, rig_.training);
  return whole;
}

void Run::record_training(State training, State::Dict extra_entries) {
  std::vector<std::string> names;
  for (const auto& optimizer : optimization().optimizers()) names.push_back(optimizer->name());
  training["optimizers"] = State::of(names);
  training["loggers"] = states_of(rig_.loggers);
  training["seed"] = seed_;
  rig_.training = std::move(training);

  if (data_.hparams() != Value::Dict()) extra_entries.emplace_back("datamodule_hyper_parameters", data_.hparams());
  if (State state = data_.state_dict(); !state.is_null())
    extra_entries.emplace_back(short_type_name(typeid(data_)), std::move(state));
  rig_.extra_entries = std::move(extra_entries);
}

void Run::start_from(Checkpoint checkpoint) {
  ckpt_path_ = checkpoint.path();
  checkpoint_ = std::move(checkpoint);
  if (stage_ != Stage::Fit) return;
  checkpoint_->restoring([&] {
    require(
        checkpoint_->has_optimizers(),
        "it holds weights only. Load them with load_from_checkpoint and fit without ckpt_path, or resume from a full "
        "checkpoint.");
    const State* training = checkpoint_->training();
    const auto saved_seed = training ? training->at("seed").as<std::uint64_t>() : seed_;
    if (saved_seed == seed_) return;
    warn(
        "the checkpoint's run had the seed {}, and this one has {}. Training goes on with the first, but what was "
        "drawn "
        "before fit, such as a random split, differs. Call seed_everything with the same seed in both.",
        saved_seed, seed_);
    seed_everything(seed_ = saved_seed);
  });
}

void Run::restore_weights(const LoadOptions& options) {
  State& state = checkpoint_->state();
  {
    const ScopedValue about(event_.checkpoint, &state);
    call(site::on_load_checkpoint);
  }
  checkpoint_->restoring([&] {
    load_state_dict(module(), state.at("state_dict"), options);
    if (const State* saved = state.find(short_type_name(typeid(data_)))) data_.load_state_dict(*saved);
  });
  state.erase("state_dict");  // Its memory is free for the optimizers' state now.
}

void Run::restore_optimizers() {
  const State& state = checkpoint_->state();
  warn_of_changes(state.find("hyper_parameters"), module_.hparams());
  const State* training = checkpoint_->training();
  const auto& optimizers = optimization().optimizers();
  const auto& schedules = optimization().schedules();
  const State::List& saved_optimizers = state.at("optimizer_states").items();
  const State::List& saved_schedulers = state.at("lr_schedulers").items();
  require(
      saved_optimizers.size() == optimizers.size() && saved_schedulers.size() == schedules.size(),
      "it has {} optimizers and {} schedulers, and configure_optimizers returns {} and {}. Return the same, or load "
      "only the weights with load_from_checkpoint.",
      saved_optimizers.size(), saved_schedulers.size(), optimizers.size(), schedules.size());
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    check_same_kind(*optimizers[i], saved_optimizers[i],
                    training ? &training->at("optimizers").items().at(i) : nullptr);
    optimizers[i]->load_state_dict(saved_optimizers[i]);
  }
  for (std::size_t i = 0; i < schedules.size(); ++i) schedules[i].scheduler->load_state_dict(saved_schedulers[i]);
}

void Run::restore_callbacks_and_loggers() {
  const State* training = checkpoint_->training();
  State unclaimed = checkpoint_->state().at("callbacks");
  for (const auto& [key, callback] : keyed(rig_.callbacks)) {
    if (const State* saved = unclaimed.find(key)) callback->load_state_dict(*saved);
    unclaimed.erase(key);
  }
  for (const auto& [key, ignored] : unclaimed.entries()) {
    warn("the checkpoint has the state of the callback {:?}, which this Trainer lacks.", key_text(key));
  }
  if (!training) return;
  rig_.saved_at = checkpoint_->saved_at();
  for (const auto& [key, logger] : keyed(rig_.loggers)) {
    if (const State* saved = training->at("loggers").find(key)) logger->load_state_dict(saved->as<Value>());
  }
}

}  // namespace fulgur::detail
