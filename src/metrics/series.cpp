#include "metrics/series.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

State saved(const auto& value) { return value ? value->state() : State(); }

Reading reading_of_metric(const at::Tensor& value, std::string_view key) {
  require(
      !value.defined() || value.numel() == 1 || value.dim() == 1,
      "log: the Metric of {:?} has the shape {}, but only one number, or one for each class, can be logged. Read it "
      "with compute().",
      key, value.sizes());
  if (!value.defined() || value.numel() == 1) return {.number = logged_number(value, key)};
  Reading reading;
  for (const at::Tensor& number : value.unbind()) reading.by_class.push_back(logged_number(number, key));
  return reading;
}

/// Unlike `State::as`, it refuses a state that lacks a field. Older checkpoints have `synced` for `synced_steps` too.
LogSettings settings_from(const State& state) {
  LogSettings settings;
  boost::pfr::for_each_field(
      settings, [&]<class Field, std::size_t I>(Field& field, std::integral_constant<std::size_t, I>) {
        const std::string_view name = boost::pfr::get_name<I, LogSettings>();
        field = state.at(name == "synced_steps" && !state.find(name) ? "synced" : name).as<Field>();
      });
  return settings;
}

}  // namespace

DeviceScalar logged_number(const at::Tensor& tensor, std::string_view key) {
  require(tensor.defined(), "log: the tensor for {:?} is undefined. Log a tensor that has a value.", key);
  require(tensor.numel() == 1,
          "log: the tensor for {:?} has the shape {}, but only one number can be logged. Reduce it, as with mean().",
          key, tensor.sizes());
  require(!tensor.is_complex(), "log: the tensor for {:?} is complex. Log its abs(), or its real and imaginary part.",
          key);
  return DeviceScalar::of(tensor);
}

State Reading::on_host() const {
  Reading read{.number = number.read()};
  for (const DeviceScalar& one : by_class) read.by_class.emplace_back(one.read());
  return read.state();
}

State Reading::state() const {
  if (by_class.empty()) return number.state();
  State::List numbers;
  for (const DeviceScalar& one : by_class) numbers.push_back(one.state());
  return numbers;
}

std::optional<Reading> Reading::from_state(const State& state) {
  if (state.is_null()) return std::nullopt;
  if (!state.get_if<State::List>()) return Reading{.number = state.as<double>()};
  const auto numbers = state.as<std::vector<double>>();
  return Reading{.by_class = {numbers.begin(), numbers.end()}};
}

void Accumulator::add(const DeviceScalar& value, const DeviceScalar& value_weight, Reduce reduce) {
  // The mean over no samples is NaN, and must not spread.
  if (reduce == Reduce::Mean && value_weight.is_known_as(0)) return;
  DeviceScalar term = reduce == Reduce::Mean ? value * value_weight : value;
  if (reduce == Reduce::Mean && value_weight.on_device().defined())
    term = DeviceScalar::of(at::where(value_weight.on_device() == 0, 0, term.on_device()));
  total = total ? total->combined(term, reduce) : term;
  weight = weight + value_weight;
}

void Accumulator::add(const Accumulator& other, Reduce reduce) {
  if (other.total) total = total ? total->combined(*other.total, reduce) : *other.total;
  weight = weight + other.weight;
  states.add(other.states);
}

State Accumulator::state_dict() const {
  return State::Dict{{"total", saved(total)}, {"weight", weight.state()}, {"states", states.state_dict()}};
}

Accumulator Accumulator::from_state(const State& state) {
  return {.total = state.at("total").as<std::optional<double>>(),
          .weight = state.at("weight").as<double>(),
          .states = MetricStates::from_state(state.at("states"))};
}

std::string Series::key(std::string_view fork, std::optional<std::size_t> of_class) const {
  std::string result = of_class ? text("{}_{}", name, *of_class) : name;
  if (settings.on_step && settings.on_epoch) result += fork;
  if (settings.suffixed && loader) result += text("{}{}", loader_suffix, *loader);
  return result;
}

void Series::add_to(DeviceScalars& row, std::string_view fork, const Reading& reading) const {
  for_each_number(reading, [&](const DeviceScalar& number, auto of_class) { row[key(fork, of_class)] = number; });
}

std::optional<Reading> Series::value_of(const Accumulator& accumulator) const {
  if (updates) return reading_of_metric(updates->value_of(accumulator.states, name), name);
  if (accumulator.empty()) return std::nullopt;
  return Reading{.number =
                     settings.reduce == Reduce::Mean ? *accumulator.total / accumulator.weight : *accumulator.total};
}

void Series::absorb(std::int64_t index) {
  updates->logged = true;
  if (std::exchange(round, updates->round) != round) by_rank[index].epoch.states.add(updates->recent);
}

State Series::state_dict(std::int64_t index) const {
  const auto& [step, stamp, epoch, group, group_number] = by_rank[index];
  return State::Dict{{"hook", site},
                     {"name", name},
                     {"settings", State::of(settings)},
                     {"in_batches", in_batches},
                     {"step", step.state_dict()},
                     {"stamp", stamp},
                     {"epoch", epoch.state_dict()},
                     {"group", group.state_dict()},
                     {"group_number", group_number},
                     {"step_value", saved(step_value)},
                     {"epoch_value", saved(epoch_value)}};
}

Series Series::from_state(const State& state) {
  return {.site = state.at("hook").as<std::string>(),
          .name = state.at("name").as<std::string>(),
          .loader = std::nullopt,
          .settings = settings_from(state.at("settings")),
          .in_batches = state.at("in_batches").as<bool>(),
          .is_restored = true,
          .by_rank = {{Accumulator::from_state(state.at("step")), state.at("stamp").as<std::int64_t>(),
                       Accumulator::from_state(state.at("epoch")),
                       state.find("group") ? Accumulator::from_state(state.at("group")) : Accumulator(),
                       state.find("group") ? state.at("group_number").as<std::int64_t>() : -1}},
          .step_value = Reading::from_state(state.at("step_value")),
          .epoch_value = Reading::from_state(state.at("epoch_value"))};
}

}  // namespace fulgur::detail
