#include "checkpoint/restore.h"

#include <torch/nn/module.h>

#include <fulgur/device/seed.h>

#include "base/messages.h"
#include "optim/access.h"
#include "optim/rescheduling.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

/// `saved`, with the optimizer's own values for the options that are not restored.
State with_own_options(State saved, const optim::Optimizer& optimizer, std::size_t first_groups,
                       const std::function<bool(std::string_view)>& is_restored) {
  const State::List own = optimizer.state_dict().at("param_groups").items();
  State::List groups = saved.at("param_groups").items();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    // The program has no say in a group that was made again from the checkpoint.
    if (i >= first_groups && optimizer.lr(i) == groups[i].at("lr").as<double>()) continue;
    if (!is_restored("initial_lr")) groups[i].erase("initial_lr");
    for (const auto& [key, value] : own.at(i).entries()) {
      if (key_text(key) != "params" && !is_restored(key_text(key))) groups[i][key_text(key)] = value;
    }
  }
  saved["param_groups"] = std::move(groups);
  return saved;
}

const State::List& saved_groups(const Checkpoint& checkpoint, std::size_t optimizer) {
  return checkpoint.state().at("optimizer_states").items().at(optimizer).at("param_groups").items();
}

/// Whether the optimizers go on with the saved value of an option.
bool restores_option(const Checkpoint& checkpoint, const Optimization& optimization, const RestoreOptions& restore,
                     std::string_view name) {
  if (!restore.optimizers || !restore.optimizer_options) return false;
  const bool has_schedules =
      !optimization.schedules().empty() || !checkpoint.state().at("lr_schedulers").items().empty();
  const bool is_scheduled = name == "lr" || name == "initial_lr" || name == "momentum" || name == "betas";
  return restore.schedulers || !has_schedules || !is_scheduled;
}

}  // namespace

std::uint64_t restore_seed(const Checkpoint& checkpoint, std::uint64_t seed) {
  const std::uint64_t saved = checkpoint.seed().value_or(seed);
  if (saved == seed) return seed;
  warn(
      "the checkpoint's run had the seed {}, and this one has {}. Training goes on with the first, but what the "
      "program has drawn itself before fit differs. Call seed_everything with the same seed in both.",
      saved, seed);
  seed_everything(saved);
  return saved;
}

void restore_weights(Checkpoint& checkpoint, torch::nn::Module& module, const LoadOptions& options) {
  const auto [missing, unexpected] = load_state_dict(module, checkpoint.state().at("state_dict"), options);
  const std::string file = checkpoint.path().string();
  if (!missing.empty()) warn("these weights are not in {:?}, and stay as they are: {}.", file, some_of(missing, 5));
  if (!unexpected.empty()) warn("the module has no place for these weights of {:?}: {}.", file, some_of(unexpected, 5));
  checkpoint.state().erase("state_dict");
}

void restore_data_module(const Checkpoint& checkpoint, DataModuleBase& data, bool with_position) {
  const std::string key = key_of_data_module(data);
  if (data.describes_weights() && checkpoint.origin().meaning == key && !checkpoint.meaning().is_null())
    return data.load_state_dict(checkpoint.meaning());
  if (const State* saved = checkpoint.state().find(key); saved && with_position) data.load_state_dict(*saved);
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

bool lacks_groups(const Checkpoint& checkpoint, const FitState& fit, const Optimization& optimization) {
  std::size_t named = 0;
  bool lacks = false;
  for (std::size_t i = 0; i < optimization.optimizers().size(); ++i) {
    for (const State& group : saved_groups(checkpoint, i)) named += group.at("params").items().size();
    lacks = lacks || saved_groups(checkpoint, i).size() > optimization.optimizers()[i]->param_groups().size();
  }
  return lacks && named == fit.optimized.size();
}

void add_missing_groups(const Checkpoint& checkpoint, const FitState& fit, const torch::nn::Module& module,
                        const Optimization& optimization) {
  const auto parameters = module.named_parameters();
  std::span names(fit.optimized);
  for (std::size_t i = 0; i < optimization.optimizers().size(); ++i) {
    optim::Optimizer& optimizer = *optimization.optimizers()[i];
    for (std::size_t index = 0; const State& group : saved_groups(checkpoint, i)) {
      const auto members = names.first(group.at("params").items().size());
      names = names.subspan(members.size());
      if (index++ < optimizer.param_groups().size()) continue;
      std::vector<at::Tensor> tensors;
      for (const std::string& name : members) {
        require(parameters.contains(name),
                "its {} had gained a group with a tensor that the module doesn't have now. Register it with the module "
                "before fit, or add the group by the end of on_train_start.",
                optimizer.name());
        tensors.push_back(parameters[name]);
      }
      optimizer.add_param_group_with_lr(std::move(tensors), group.at("lr").as<double>(),
                                        group.find("name") ? group.at("name").as<std::string>() : "");
    }
  }
}

void restore_optimization(const Checkpoint& checkpoint, const Optimization& optimization, const RestoreOptions& restore,
                          const Value& configured, const ScheduleRecord& schedules) {
  const State& state = checkpoint.state();
  const auto& optimizers = optimization.optimizers();
  const std::size_t restored = restore.optimizers ? optimizers.size() : 0;
  const auto saved = [&](std::size_t index) -> const State& { return state.at("optimizer_states").items()[index]; };
  const auto is_restored = [&](std::string_view name) {
    return restores_option(checkpoint, optimization, restore, name);
  };
  std::vector<std::size_t> first_groups;
  for (const Value& groups : read_list(configured, "the optimizers"))
    first_groups.push_back(read_list(groups, "an optimizer").size());
  for (std::size_t i = 0; i < restored; ++i) check_saved_groups(*optimizers[i], saved(i));
  for (std::size_t i = 0; restore.schedulers && i < optimization.schedules().size(); ++i)
    optimization.schedules()[i].scheduler->load_state_dict(state.at("lr_schedulers").items()[i]);
  // After them, since in Python's files a scheduler of another kind shows only by refusing its state.
  for (std::size_t i = 0; i < restored; ++i) {
    optimizers[i]->load_state_dict(
        is_restored("lr") ? saved(i) : with_own_options(saved(i), *optimizers[i], first_groups[i], is_restored));
    if (!restore.optimizer_options && saved(i).find("libtorch"))
      warn(
          "an Adapter keeps its options with its state, so only its learning rate is the new one. To change others, "
          "turn restore.optimizers off.");
  }
  if (restore.schedulers) reschedule(optimization, first_groups, schedules, is_restored("lr"));
}

void restore_unregistered(const Checkpoint& checkpoint, const NamedTensors& tensors, bool strict) {
  const State::List saved = checkpoint.unregistered() ? checkpoint.unregistered()->items() : State::List();
  const auto has_shape = [](const State& one, const auto& named) {
    return one.as<at::Tensor>().sizes() == named.second.sizes();
  };
  if (std::ranges::equal(saved, tensors, has_shape)) {
    for (std::size_t i = 0; i < saved.size(); ++i) tensors[i].second.variable_data().copy_(saved[i].as<at::Tensor>());
    return;
  }
  const std::string problem = text("has {} trained tensors that are not the module's, and this call {}{}", saved.size(),
                                   tensors.size(), saved.size() == tensors.size() ? " of other shapes" : "");
  // Lightning's files, and those of format 1, have none.
  require(!strict || saved.empty(), "it {}. Give the optimizers the same ones, or turn restore.optimizers off.",
          problem);
  warn("{:?} {}, so none are restored. Register them with the module, and they are among its weights.",
       checkpoint.path().string(), problem);
}

void restore_loggers(const FitState& fit, const std::vector<std::shared_ptr<Logger>>& loggers, bool is_branch) {
  for (const auto& [key, logger] : with_keys(loggers)) {
    if (const State* saved = fit.loggers.find(key))
      is_branch ? logger->branch_from(saved->as<Value>()) : logger->load_state_dict(saved->as<Value>());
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
    for (const auto& [name, tensor] : tensors) {
      // One without elements may yet get its shape from the checkpoint.
      if (tensor.numel() > 0)
        tensors_.push_back({name, tensor, tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true)});
    }
  }
}

void Rollback::commit() {
  random_state_.reset();
  tensors_.clear();
}

}  // namespace fulgur::detail
