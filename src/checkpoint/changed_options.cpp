#include "checkpoint/changed_options.h"

#include <algorithm>
#include <cmath>

#include "base/messages.h"
#include "config/json.h"
#include "optim/rescheduling.h"

namespace fulgur::detail {
namespace {

std::optional<double> number_in(const Value& value) {
  if (const auto* whole = value.get_if<std::int64_t>()) return static_cast<double>(*whole);
  return value.get_if<double>() ? std::optional(*value.get_if<double>()) : std::nullopt;
}

/// A setting may have been a float on its way.
bool are_equal(const Value& one, const Value& other) {
  const std::optional<double> a = number_in(one);
  const std::optional<double> b = number_in(other);
  return a && b ? *a == *b || std::abs(*a - *b) <= 1e-6 * std::abs(*a) : one == other;
}

State options_of_group(State group) {
  if (const State* initial = group.find("initial_lr")) group["lr"] = State(*initial);
  for (const char* key : {"base_momentum", "initial_lr", "max_lr", "max_momentum", "min_lr", "name", "params"})
    group.erase(key);
  return group;
}

void list_changes(const Value& now, const Value& earlier, const std::string& path, std::vector<std::string>& changes) {
  if (const auto* entries = now.get_if<Value::Dict>()) {
    for (const auto& [key, value] : *entries) {
      if (const Value* other = earlier.find(key))
        list_changes(value, *other, path.empty() ? key : text("{}.{}", path, key), changes);
    }
  } else if (number_in(now) && number_in(earlier) && !are_equal(now, earlier)) {
    changes.push_back(text("{} was {} and is {}", path, to_json(earlier), to_json(now)));
  }
}

/// `saved`, with those parts of `present` that are not as in `earlier`. Null stands for what a scheduler sets.
State with_changes(const State& saved, const Value& present, const Value& earlier) {
  const auto* items = present.get_if<Value::List>();
  const auto* earlier_items = earlier.get_if<Value::List>();
  if (!items || !earlier_items || items->size() != earlier_items->size() || saved.items().size() != items->size())
    return present.is_null() || earlier.is_null() || are_equal(present, earlier) ? saved : State(present);
  State::List result;
  for (std::size_t i = 0; i < items->size(); ++i)
    result.push_back(with_changes(saved.items()[i], (*items)[i], (*earlier_items)[i]));
  return result;
}

void change_group(State& group, const Value& present, const Value& earlier, bool leaves_schedules,
                  std::vector<std::string>& changes) {
  for (const auto& [name, value] : read_dict(present, "a group")) {
    const Value* before = earlier.find(name);
    if (before == nullptr || with_changes(State(*before), value, *before).as<Value>() == *before) continue;
    const std::string change = text("{} {} rather than {}", name, to_json(value), to_json(*before));
    if (std::ranges::count(changes, change) == 0) changes.push_back(change);
    if (name != "lr" || !group.find("initial_lr")) {
      group[name] = with_changes(group.find(name) ? group.at(name) : State(*before), value, *before);
      continue;
    }
    const auto base = std::exchange(group["initial_lr"], State(value)).as<double>();
    if (!leaves_schedules)
      group["lr"] = State(value).as<double>() * (base == 0 ? 1 : group.at("lr").as<double>() / base);
  }
}

}  // namespace

Value configured_options(const Optimization& optimization) {
  Value::List all;
  for (const auto& optimizer : optimization.optimizers()) {
    const State state = optimizer->state_dict();
    State::List groups;
    for (std::size_t index = 0; index < optimizer->param_groups().size(); ++index) {
      const State* saved = state.find("param_groups");
      State group = saved ? options_of_group(saved->items().at(index)) : State::Dict();
      if (state.find("libtorch")) {  // An adapter lists only the learning rate.
        group["momentum"] = optimizer->momentum(index);
        group["weight_decay"] = optimizer->weight_decay(index);
      }
      if (schedules_dictate_lr(optimization, *optimizer, index)) group.erase("lr");
      if (schedules_dictate_momentum(optimization, *optimizer, index)) {
        group.erase("momentum");
        if (const State* betas = group.find("betas")) group["betas"] = State::List{State(), betas->items().at(1)};
      }
      groups.push_back(std::move(group));
    }
    all.push_back(State(std::move(groups)).as<Value>());
  }
  return all;
}

Value options_in(const State& optimizer_states, bool has_schedules) {
  State::List all;
  for (const State& optimizer : optimizer_states.items()) {
    State::List groups;
    for (const State& group : optimizer.at("param_groups").items()) {
      groups.push_back(options_of_group(group));
      // PyTorch's ReduceLROnPlateau notes no first rate.
      if (has_schedules && !group.find("initial_lr")) groups.back().erase("lr");
    }
    all.emplace_back(std::move(groups));
  }
  return State(std::move(all)).as<Value>();
}

void apply_changed_options(State& optimizer_states, const Value& present, const Value& earlier, bool leaves_schedules) {
  const Value::List& optimizers = read_list(present, "the optimizers");
  const Value::List& earlier_optimizers = read_list(earlier, "the optimizers' options");
  State::List states = optimizer_states.items();
  std::vector<std::string> changes;
  for (std::size_t i = 0; i < std::min({optimizers.size(), earlier_optimizers.size(), states.size()}); ++i) {
    const Value::List& groups = read_list(optimizers[i], "an optimizer");
    const Value::List& earlier_groups = read_list(earlier_optimizers[i], "an optimizer's options");
    State::List saved = states[i].at("param_groups").items();
    for (std::size_t group = 0; group < std::min({groups.size(), earlier_groups.size(), saved.size()}); ++group)
      change_group(saved[group], groups[group], earlier_groups[group], leaves_schedules, changes);
    states[i]["param_groups"] = std::move(saved);
  }
  optimizer_states = std::move(states);
  if (!changes.empty()) inform("the optimizer goes on with {}.", join(changes));
}

void report_changed_hparams(const Value& present, const Value& earlier) {
  std::vector<std::string> changes;
  list_changes(present, earlier, "", changes);
  if (!changes.empty()) inform("hyperparameters have changed since the checkpoint: {}.", join(changes, "; "));
}

}  // namespace fulgur::detail
