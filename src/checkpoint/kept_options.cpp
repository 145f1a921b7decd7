#include "checkpoint/kept_options.h"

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

bool names_a_rate(std::string_view name) {
  return name.find("lr") != std::string_view::npos || name.ends_with("learning_rate");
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

Value options_in(const State& optimizer_states) {
  State::List all;
  for (const State& optimizer : optimizer_states.items()) {
    State::List groups;
    for (const State& group : optimizer.at("param_groups").items()) groups.push_back(options_of_group(group));
    all.emplace_back(std::move(groups));
  }
  return State(std::move(all)).as<Value>();
}

KeptOptions::KeptOptions(Value& configured, const Value& saved,
                         const std::function<bool(std::string_view)>& is_restored, Value earlier_hparams)
    : earlier_hparams_(std::move(earlier_hparams)) {
  Value::List optimizers = read_list(configured, "the optimizers");
  const Value::List& saved_optimizers = read_list(saved, "the optimizers' options");
  for (std::size_t i = 0; i < std::min(optimizers.size(), saved_optimizers.size()); ++i) {
    Value::List groups = read_list(optimizers[i], "an optimizer");
    const Value::List& saved_groups = read_list(saved_optimizers[i], "an optimizer's options");
    for (std::size_t group = 0; group < std::min(groups.size(), saved_groups.size()); ++group) {
      Value::Dict options = read_dict(groups[group], "a group");
      for (auto& [name, asked] : options) {
        if (const Value* used = saved_groups[group].find(name); used && is_restored(name)) compare(name, asked, *used);
      }
      groups[group] = std::move(options);
    }
    optimizers[i] = std::move(groups);
  }
  configured = std::move(optimizers);
}

void KeptOptions::compare(const std::string& name, Value& asked, const Value& saved) {
  const auto* items = asked.get_if<Value::List>();
  if (const auto* saved_items = saved.get_if<Value::List>();
      items && saved_items && items->size() == saved_items->size()) {
    Value::List kept = *items;
    for (std::size_t i = 0; i < kept.size(); ++i) compare(name, kept[i], (*saved_items)[i]);
    asked = std::move(kept);
  } else if (!asked.is_null() && !saved.is_null() && !are_equal(asked, saved)) {
    options_.push_back({name, std::exchange(asked, saved), saved});
  }
}

void KeptOptions::report(const Value& hparams) const {
  std::vector<std::string> names;
  std::vector<std::string> values;
  for (const auto& [name, asked, used] : options_) {
    if (std::ranges::count(names, name) > 0) continue;
    names.push_back(name);
    values.push_back(text("{} {} rather than {}", name, to_json(used), to_json(asked)));
  }
  if (!names.empty()) {
    warn(
        "the checkpoint has other values for {}. The optimizers go on with its options: {}. To use the new ones, turn "
        "restore.optimizer_options off, or start from its weights with weights_path.",
        join(names), join(values));
  }
  std::vector<std::string> changes;
  list_changes(correct_hparams(hparams), earlier_hparams_, "", changes);
  if (!changes.empty()) {
    warn(
        "the checkpoint's run had other hyperparameters: {}. The module goes on with the new ones, except where they "
        "only set what the checkpoint restores.",
        join(changes, "; "));
  }
}

// Nothing says which setting an option came from, so that is told from their values, or else their names.
Value KeptOptions::corrected(const Value& setting, const Value* earlier, std::string_view name) const {
  if (options_.empty()) return setting;
  if (const auto* entries = setting.get_if<Value::Dict>()) {
    Value::Dict result;
    for (const auto& [key, value] : *entries)
      result.emplace_back(key, corrected(value, earlier ? earlier->find(key) : nullptr, key));
    return result;
  }
  if (const auto* items = setting.get_if<Value::List>()) {
    const auto* before = earlier ? earlier->get_if<Value::List>() : nullptr;
    Value::List result;
    for (const Value& item : *items)
      result.push_back(
          corrected(item, before && result.size() < before->size() ? &(*before)[result.size()] : nullptr, name));
    return result;
  }
  return corrected_leaf(setting, earlier, name);
}

Value KeptOptions::corrected_leaf(const Value& setting, const Value* earlier, std::string_view name) const {
  for (const Option& option : options_) {
    const bool is_its_name = name == option.name || (option.name == "lr" && names_a_rate(name));
    if (!earlier && is_its_name && are_equal(setting, option.asked)) return option.used;
    if (!earlier) continue;
    if (are_equal(setting, option.asked) && are_equal(*earlier, option.used)) return *earlier;
    // A rate is often scaled, as by the batch size.
    const auto product = [](const Value& a, const Value& b) {
      return number_in(a).value_or(NAN) * number_in(b).value_or(NAN);
    };
    if (is_its_name && are_equal(product(setting, option.used), product(*earlier, option.asked))) return *earlier;
  }
  return setting;
}

}  // namespace fulgur::detail
