#include "metrics/tracker.h"

#include <algorithm>

#include "base/messages.h"
#include "data/batch_ops.h"
#include "distributed/access.h"

namespace fulgur::detail {

void Tracker::begin_batch(LoaderIndex loader, std::int64_t stamp, std::int64_t group) {
  loader_ = loader;
  stamp_ = stamp;
  group_number_ = group;
  MetricUpdates::watcher = training_ ? &updated_ : nullptr;
}

void Tracker::show_batch(AnyBatch batch) {
  batch_ = std::move(batch);
  batch_size_.reset();
}

void Tracker::end_batch() {
  show_batch({});
  loader_.reset();
  MetricUpdates::watcher = nullptr;
}

void Tracker::log(const Site& site, std::string_view name, const LogValue& value, const LogOptions& options) {
  const LogSettings settings = settings_for(site, name, value, options);
  const bool is_rank_zeros = options.rank_zero_only || (!ranks_.current && !settings.is_metric);
  if (is_rank_zeros && group_.rank() != 0) return;
  if (!settings.synced && current() != 0) return;
  const DeviceScalar number =
      value.metric_ || value.number_ ? value.number_.value_or(0) : logged_number(value.tensor_, name);
  Series& series = series_for(site, name, settings);
  if (value.metric_) {
    log_metric(series, *value.metric_);
  } else if (value.weight_.defined()) {
    log_weighted(series, number, logged_number(value.weight_, name));
  } else {
    log_number(series, number, options.batch_size);
  }
  if (batch_) return;
  series.epoch_value = series.value_of(series.by_rank[0].epoch);
  publish(series);
}

void Tracker::log_number(Series& series, const DeviceScalar& value, std::optional<std::int64_t> batch_size) {
  const LogSettings& settings = series.settings;
  if (!batch_size && settings.on_epoch && settings.reduce == Reduce::Mean)
    batch_size = inferred_batch_size(series.name);
  if (settings.on_step && current() == 0) show_step(series, {.number = value});
  const bool shares_step = settings.on_step && shares_step_of(series);
  if (shares_step && !batch_size) batch_size = detail::batch_size(batch_).of_first_tensor;
  const auto weight = static_cast<double>(batch_size.value_or(1));
  if (settings.on_epoch) series.by_rank[current()].epoch.add(value, weight, settings.reduce);
  if (!shares_step) return;
  Accumulator step;
  step.add(value, weight, settings.reduce);
  note_step(series, current(), step);
}

void Tracker::log_weighted(Series& series, const DeviceScalar& value, const DeviceScalar& weight) {
  const LogSettings& settings = series.settings;
  RankValues& own = series.by_rank[current()];
  if (settings.on_epoch) own.epoch.add(value, weight, settings.reduce);
  if (!settings.on_step) return;
  if (std::exchange(own.group_number, group_number_) != group_number_ || !training_) own.group = {};
  const bool is_first = own.group.empty();
  own.group.add(value, weight, settings.reduce);
  if (current() == 0) show_step(series, is_first ? Reading{.number = value} : *series.value_of(own.group));
  if (shares_step_of(series)) note_step(series, current(), own.group);
}

void Tracker::log_metric(Series& series, const Metric& metric) {
  const std::shared_ptr<MetricUpdates>& updates = MetricUpdates::of(metric);
  if (series.updates != updates) series.round = -1;
  const bool is_new = std::exchange(series.updates, updates) == nullptr;
  if (!batch_) {
    series.by_rank[0].epoch.states = updates->whole();
    return;
  }
  if (is_new && updates->earlier.empty()) {
    for (const RankValues& restored : series.by_rank) updates->earlier.add(restored.epoch.states);
  }
  series.absorb(current());
  if (!series.settings.on_step || updates->recent.empty()) return;
  const Accumulator step{.states = updates->recent};
  if (current() == 0) show_step(series, *series.value_of(step));
  if (is_shared(series)) note_step(series, current(), step);
}

// Until the ranks next exchange theirs, the latest value is this rank's own.
void Tracker::show_step(Series& series, const Reading& value) {
  series.step_value = value;
  if (value.by_class.empty()) {
    if (series.step_slots.empty()) series.step_slots = slots(series, "_step", training_);
    for (DeviceScalar* slot : series.step_slots) *slot = value.number;
  }
  for (std::size_t i = 0; i < value.by_class.size(); ++i) {
    for (DeviceScalar* slot : slots(series, "_step", training_, i)) *slot = value.by_class[i];
  }
}

DeviceScalars Tracker::step_row(LoaderIndex loader) const {
  DeviceScalars row;
  for (const Series& series : series_) {
    if (!series.settings.logger || !series.step_value || (series.loader && series.loader != loader)) continue;
    series.add_to(row, "_step", *series.step_value);
  }
  return row;
}

DeviceScalars Tracker::epoch_row(LoaderIndex loader) const {
  DeviceScalars row;
  for (const Series& series : series_) {
    if (!series.settings.logger || (loader && series.loader && series.loader != loader)) continue;
    if (series.epoch_value) series.add_to(row, "_epoch", *series.epoch_value);
  }
  return row;
}

void Tracker::publish_epoch() {
  for (Series& series : series_) {
    if (series.updates && series.in_batches && !series.loader) series.absorb(0);
  }
  reduce_epoch();
  for (const Series& series : series_) publish(series);
}

// A metric that hasn't been logged since a resume has no object to compute it, and keeps the checkpoint's value.
void Tracker::reduce_epoch() {
  for (Series& series : series_) {
    const bool can_compute = series.updates || !series.settings.is_metric;
    if (series.settings.on_epoch && can_compute && !is_shared(series))
      series.epoch_value = series.value_of(series.by_rank[0].epoch);
  }
  exchange(/*whole_epoch=*/true);
}

void Tracker::note_step(Series& series, std::int64_t index, const Accumulator& step) {
  series.step_value.reset();
  if (!training_) {
    deferred_[{index, stamp_, &series}] = step;
    return;
  }
  series.by_rank[index].step = step;
  series.by_rank[index].stamp = stamp_;
  shares_steps_ = true;
}

void Tracker::synchronize() {
  exchange(/*whole_epoch=*/false);
  for (const Series& series : series_) {
    if (is_shared(series) && !series.in_batches) publish(series);
  }
}

void Tracker::exchange(bool whole_epoch) {
  if (!has_peers()) return;
  std::vector<Contribution> own;
  for (Series& series : series_) {
    if (!is_shared(series)) continue;
    for (auto& [step, stamp, epoch, group, group_number] : series.by_rank) {
      if (!step.empty())
        own.push_back(Contribution::from(series, Contribution::Of::LatestStep, std::exchange(step, {}), stamp));
      if (series.settings.on_epoch && (whole_epoch || !series.in_batches))
        own.push_back(Contribution::from(series, Contribution::Of::Epoch, epoch, 0));
    }
  }
  for (const auto& [of, stamp, series, value] : merge_across_ranks(std::move(own))) {
    if (of == Contribution::Of::Epoch && value) series->epoch_value = value;
    if (of == Contribution::Of::LatestStep && value) show_step(*series, *value);
  }
}

std::map<std::int64_t, DeviceScalars> Tracker::deferred_rows() {
  std::map<std::int64_t, DeviceScalars> rows;
  if (!has_peers()) return rows;
  std::vector<Contribution> own;
  for (const auto& [where, step] : std::exchange(deferred_, {})) {
    const auto& [index, stamp, series] = where;
    own.push_back(Contribution::from(*series, Contribution::Of::OneStep, step, stamp));
  }
  for (const auto& [of, stamp, series, value] : merge_across_ranks(std::move(own))) {
    if (!value) continue;
    show_step(*series, *value);
    series->step_value.reset();
    if (series->settings.logger) series->add_to(rows[stamp], "_step", *value);
  }
  return rows;
}

std::vector<Tracker::Result> Tracker::merge_across_ranks(std::vector<Contribution> own) {
  const auto compute = [&](const Contribution& metric, const Accumulator& merged) {
    return find(metric.site, metric.name, metric.loader)->value_of(merged);
  };
  std::vector<Result> results;
  for (const auto& [first, stamp, value] : reduce_across_ranks(group_, std::move(own), compute)) {
    Series* series = find(first.site, first.name, first.loader);
    if (!series) series = &add({first.site, first.name, first.loader, first.settings, first.in_batches});
    if (is_shared(*series)) results.push_back({first.of, stamp, series, value});
  }
  return results;
}

void Tracker::clear() {
  for (const Series& series : series_) {
    if (series.updates) series.updates->clear();
  }
  by_name_.clear();
  deferred_.clear();
  series_.clear();
}

State Tracker::state_dict(std::int64_t index) const {
  State::List all;
  for (const Series& series : series_) all.push_back(series.state_dict(index));
  State::List unlogged;
  for (const auto& [number, seen] : updated_) {
    const std::shared_ptr<MetricUpdates> updates = seen.lock();
    const auto has_it = [&](const Series& series) { return series.updates == updates && series.in_batches; };
    if (index != 0 || !updates || updates->metric == nullptr || updates->whole().empty() ||
        std::ranges::any_of(series_, has_it))
      continue;
    unlogged.emplace_back(State::Dict{
        {"number", number - first_metric_}, {"kind", updates->kind()}, {"states", updates->whole().state_dict()}});
  }
  return State::Dict{{"series", std::move(all)}, {"shares_steps", shares_steps_}, {"unlogged", std::move(unlogged)}};
}

void Tracker::check(const State& state) {
  for (const State& saved : state.at("series").items()) Series::from_state(saved);
  state.at("shares_steps").as<bool>();
}

void Tracker::load_state_dict(const State& state, std::int64_t index) {
  restore_unlogged(state);
  for (const State& saved : state.at("series").items()) {
    Series restored = Series::from_state(saved);
    RankValues part = std::exchange(restored.by_rank, {}).front();
    Series* known = find(restored.site, restored.name, std::nullopt);
    (known ? *known : add(std::move(restored))).by_rank[index] = std::move(part);
  }
  shares_steps_ = shares_steps_ || state.at("shares_steps").as<bool>();
}

void Tracker::merge_state_dict(const State& state, bool is_first) {
  if (group_.rank() != 0) return;
  if (is_first) return load_state_dict(state, 0);
  restore_unlogged(state);
  for (const State& saved : state.at("series").items()) {
    Series restored = Series::from_state(saved);
    if (!restored.settings.synced) continue;
    const RankValues part = std::exchange(restored.by_rank, {}).front();
    Series* known = find(restored.site, restored.name, std::nullopt);
    Series& series = known ? *known : add(std::move(restored));
    RankValues& own = series.by_rank.front();
    own.epoch.add(part.epoch, series.settings.reduce);
    if (own.group.empty()) own.group_number = part.group_number;
    if (own.group_number == part.group_number) own.group.add(part.group, series.settings.reduce);
  }
}

void Tracker::restore_unlogged(const State& state) {
  for (const State& saved : state.find("unlogged") ? state.at("unlogged").items() : State::List()) {
    const std::int64_t number = first_metric_ + saved.at("number").as<std::int64_t>();
    const std::shared_ptr<MetricUpdates> updates = MetricUpdates::numbered(number);
    if (!updates || updates->kind() != saved.at("kind").as<std::string>()) {
      warn(
          "the checkpoint has updates of a {} that this program has not made yet, so that starts anew. Make it in the "
          "module's constructor.",
          saved.at("kind").as<std::string>());
      continue;
    }
    // What an earlier fit has left in it is in the checkpoint too.
    if (updated_.emplace(number, updates).second) updates->clear();
    updates->recent.add(MetricStates::from_state(saved.at("states")));
  }
}

LogSettings Tracker::settings_for(const Site& site, std::string_view name, const LogValue& value,
                                  const LogOptions& options) {
  const bool is_metric = value.metric_ != nullptr;
  LogSettings settings{.is_metric = is_metric,
                       .logger = options.logger,
                       .on_epoch = options.on_epoch.value_or(site.logging != Logging::StepByDefault),
                       .on_step = options.on_step.value_or(site.logging == Logging::StepByDefault),
                       .prog_bar = options.prog_bar,
                       .reduce = is_metric ? Reduce::Mean : options.reduce_fx,
                       .suffixed = options.add_dataloader_idx,
                       .synced_steps = (options.sync_dist == true || is_metric) && !options.rank_zero_only};
  settings.synced = settings.synced_steps || (!options.sync_dist && settings.on_epoch && !options.rank_zero_only);
  if (settings.synced && options.sync_dist_group) {
    settings.group = GroupAccess::members(*options.sync_dist_group);
    settings.synced = settings.group.size() > 1;
    settings.synced_steps = settings.synced_steps && settings.synced;
  }
  require(site.logging != Logging::EpochOnly || !settings.on_step,
          "log: {:?} has on_step set in {}, which runs outside any step. Leave on_step unset.", name, site.name);
  require(settings.on_step || settings.on_epoch,
          "log: {:?} has neither on_step nor on_epoch in {}, so it would go nowhere. Set one of them to true.", name,
          site.name);
  require(options.batch_size.value_or(0) >= 0, "log: the batch_size of {:?} is {}. Set it to 0 or more.", name,
          options.batch_size.value_or(0));
  return settings;
}

Series* Tracker::find(std::string_view site, std::string_view name, LoaderIndex loader) {
  for (auto [entry, end] = by_name_.equal_range(name); entry != end; ++entry) {
    Series& series = *entry->second;
    if (series.site == site && (series.loader == loader || !series.settings.suffixed)) return &series;
  }
  return nullptr;
}

Series& Tracker::series_for(const Site& site, std::string_view name, const LogSettings& settings) {
  if (Series* series = find(site.name, name, loader_)) {
    // The program may have changed since the checkpoint, and goes on with its sums as far as they mean the same.
    if (std::exchange(series->is_restored, false) && series->settings.reduce == settings.reduce &&
        series->settings.is_metric == settings.is_metric)
      series->settings = settings;
    require(series->settings == settings,
            "log: {:?} was logged twice in {} with different options. Use the same options, or another key.", name,
            site.name);
    if (series->loader != loader_) series->loader.reset();
    return *series;
  }
  require(!name.empty(), "log: the key is empty in {}. Give the value a name.", site.name);
  require(
      !settings.suffixed || name.find(loader_suffix) == std::string_view::npos,
      "log: the key {:?} names a loader, and Fulgur adds that itself. Shorten it, or set add_dataloader_idx to false.",
      name);
  return add({.site = std::string(site.name),
              .name = std::string(name),
              .loader = loader_,
              .settings = settings,
              .in_batches = static_cast<bool>(batch_)});
}

Series& Tracker::add(Series series) {
  Series& added = series_.emplace_back(std::move(series));
  added.by_rank.resize(ranks_.count);
  by_name_.emplace(added.name, &added);
  return added;
}

std::vector<DeviceScalar*> Tracker::slots(const Series& series, std::string_view fork, bool for_callbacks,
                                          std::optional<std::size_t> of_class) {
  const std::string key = series.key(fork, of_class);
  if (series.updates && series.updates->metric && series.updates->metric->higher_is_better())
    latest_.rising.insert({key, series.key({}, of_class)});
  std::vector<DeviceScalar*> found;
  if (for_callbacks) found = {&latest_.callbacks[key], &latest_.callbacks[series.key({}, of_class)]};
  if (series.settings.logger) found.push_back(&latest_.loggers[key]);
  if (series.settings.prog_bar) found.push_back(&latest_.progress_bar[key]);
  return found;
}

void Tracker::publish(const Series& series) {
  if (!series.epoch_value) return;
  const bool can_age = !training_ || series.in_batches || series.site == "on_train_epoch_end";
  Series::for_each_number(*series.epoch_value, [&](const DeviceScalar& number, auto of_class) {
    for (DeviceScalar* slot : slots(series, "_epoch", true, of_class)) *slot = number;
    if (can_age) latest_.measured_after[series.key("_epoch", of_class)] = latest_.batches;
    if (!training_) latest_.measured_after[series.key({}, of_class)] = latest_.batches;
  });
}

std::int64_t Tracker::inferred_batch_size(std::string_view name) {
  if (!batch_) return 1;
  if (batch_size_) return *batch_size_;
  const BatchSize size = batch_size(batch_);
  require(size.of_first_tensor.has_value(),
          "log: {:?} is averaged by batch size, but the batch has no tensor to take that from. Set batch_size in the "
          "log options, or specialize fulgur::BatchTraits.",
          name);
  if (!size.tensors_agree && !std::exchange(warned_of_batch_size_, true)) {
    warn(
        "the batch's tensors differ in length, so {:?} is weighted by the first one's, {}. Set batch_size in the log "
        "options to be sure.",
        name, *size.of_first_tensor);
  }
  return batch_size_.emplace(*size.of_first_tensor);
}

}  // namespace fulgur::detail
