#include "checkpoint/restore.h"

#include <ATen/ATen.h>

#include <fulgur/device/seed.h>

#include "base/messages.h"
#include "distributed/replica.h"
#include "optim/access.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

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

}  // namespace

std::uint64_t restore_seed(const Checkpoint& checkpoint, std::uint64_t seed) {
  const std::uint64_t saved = checkpoint.seed().value_or(seed);
  if (saved == seed) return seed;
  warn(
      "the checkpoint's run had the seed {}, and this one has {}. Training goes on with the first, but what was drawn "
      "before fit, such as a random split, differs. Call seed_everything with the same seed in both.",
      saved, seed);
  seed_everything(saved);
  return saved;
}

void restore_weights(Checkpoint& checkpoint, torch::nn::Module& module, const LoadOptions& options) {
  load_state_dict(module, checkpoint.state().at("state_dict"), options);
  checkpoint.state().erase("state_dict");
}

void restore_data_module(const Checkpoint& checkpoint, Stateful& data) {
  if (const State* saved = checkpoint.state().find(key_of_data_module(data))) data.load_state_dict(*saved);
}

void restore_callbacks(const Checkpoint& checkpoint, const std::vector<std::shared_ptr<Callback>>& callbacks) {
  State unclaimed = checkpoint.state().at("callbacks");
  for (const auto& [key, callback] : with_keys(callbacks)) {
    if (const State* saved = unclaimed.find(key)) callback->load_state_dict(*saved);
    unclaimed.erase(key);
  }
  for (const auto& [key, ignored] : unclaimed.entries()) {
    warn("the checkpoint has the state of the callback {:?}, which this Trainer lacks.", key_text(key));
  }
}

void restore_optimization(const Checkpoint& checkpoint, const Optimization& optimization, const Value& hparams) {
  const State& state = checkpoint.state();
  warn_of_changes(state.find("hyper_parameters"), hparams);
  const auto& optimizers = optimization.optimizers();
  const State::List& saved = state.at("optimizer_states").items();
  for (std::size_t i = 0; i < optimizers.size(); ++i) check_saved_groups(*optimizers[i], saved[i]);
  for (std::size_t i = 0; i < optimization.schedules().size(); ++i)
    optimization.schedules()[i].scheduler->load_state_dict(state.at("lr_schedulers").items()[i]);
  // Last, since a scheduler of another kind shows only by refusing its state.
  for (std::size_t i = 0; i < optimizers.size(); ++i) optimizers[i]->load_state_dict(saved[i]);
}

void restore_loggers(const FitState& fit, const std::vector<std::shared_ptr<Logger>>& loggers) {
  for (const auto& [key, logger] : with_keys(loggers)) {
    if (const State* saved = fit.loggers.find(key)) logger->load_state_dict(saved->as<Value>());
  }
}

Rollback::~Rollback() {  // NOLINT(bugprone-exception-escape): a generator takes its own state back
  if (random_state_) random_state_->apply();
  const at::NoGradGuard no_grad;
  for (const auto& [name, tensor, values] : tensors_) {
    try {
      tensor.copy_(values);
    } catch (const c10::Error& error) {
      warn("{:?} could not get its earlier values back: {}", name, error.msg());
    }
  }
}

void Rollback::keep(const torch::nn::Module& module) {
  for (const NamedTensors& tensors : {distinct_parameters(module), distinct_buffers(module)}) {
    for (const auto& [name, tensor] : tensors)
      tensors_.push_back({name, tensor, tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true)});
  }
}

void Rollback::commit() {
  random_state_.reset();
  tensors_.clear();
}

}  // namespace fulgur::detail
