#include "checkpoint/compose.h"

#include <algorithm>
#include <chrono>

#include <fulgur/state/state_dict.h>

#include "checkpoint/lightning_loops.h"
#include "checkpoint/parameters.h"
#include "distributed/access.h"
#include "launch/environment.h"
#include "state/deferred.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

/// Lightning migrates checkpoints by this number. It is the release whose layout this is.
constexpr const char* lightning_version = "2.6.6";

template <class Owner>
State states_of(const std::vector<std::shared_ptr<Owner>>& owners) {
  State::Dict states;
  for (const auto& [key, owner] : with_keys(owners)) {
    if (State state = owner->state_dict(); !state.is_null()) states.emplace_back(key, std::move(state));
  }
  return states;
}

State fulgur_entry(const CheckpointParts& parts) {
  State entry = State::Dict{{"format", checkpoint_format}, {"saved_at", parts.saved_at}, {"run_id", parts.run_id}};
  if (const auto task = array_task()) entry["array_task"] = *task;
  State::List unregistered;
  for (const auto& [name, tensor] : unregistered_parameters(parts.module, parts.optimization))
    unregistered.emplace_back(tensor.detach());
  if (!unregistered.empty()) entry["unregistered"] = std::move(unregistered);
  if (parts.fit) entry["training"] = encode(*parts.fit);
  return entry;
}

}  // namespace

State compose_checkpoint(const CheckpointParts& parts, const Saver& saver) {
  State::List optimizers;
  State::List schedulers;
  for (const auto& optimizer : parts.optimization.optimizers()) optimizers.push_back(optimizer->state_dict());
  for (const Schedule& schedule : parts.optimization.schedules())
    schedulers.push_back(schedule.scheduler->state_dict());

  State whole = State::Dict{{"epoch", saver.requests().empty() ? parts.cursor.epoch : saver.requests().front().epoch},
                            {"global_step", parts.cursor.global_step},
                            {"pytorch-lightning_version", lightning_version},
                            {"state_dict", state_dict(parts.module)},
                            {"loops", lightning_loops(parts.cursor)},
                            {"callbacks", states_of(parts.callbacks)},
                            {"optimizer_states", std::move(optimizers)},
                            {"lr_schedulers", std::move(schedulers)},
                            {"hyper_parameters", parts.hparams}};
  if (parts.fit) {
    for (const auto& [key, value] : parts.fit->top_entries) whole[key_text(key)] = value;
  }
  whole["fulgur"] = fulgur_entry(parts);
  return whole;
}

void seal_checkpoint(State& checkpoint, const Origin& origin, const Saver& saver) {
  State::List files;
  for (const SaveRequest& request : saver.requests()) {
    files.emplace_back(State::Dict{{"path", request.path.string()},
                                   {"trained_only", request.trained_only},
                                   {"weights_only", request.weights_only}});
  }
  State& entry = checkpoint["fulgur"];
  entry["files"] = std::move(files);
  entry["obsolete"] = State::of(saver.obsolete());
  entry["origin"] = encode(origin);
}

std::int64_t next_save_time(std::int64_t previous) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return std::max(now.count(), previous + 1);
}

std::vector<RankState> gather_ranks(const Group& group, std::vector<State> own) {
  std::vector<RankState> ranks;
  std::ranges::transform(own, std::back_inserter(ranks), decode_rank_state);
  // Sharded gradients are means, and so the same for all ranks. Each writes its rows under the name of rank 0.
  State::Dict sharded = ranks.front().replica.gradients.entries();
  std::erase_if(sharded, [](const auto& entry) { return !Deferred::of(entry.second.template as<at::Tensor>()); });
  for (State& rank : own) {
    for (const auto& [name, gradient] : sharded) rank["gradients"].erase(key_text(name));
  }
  for (const auto& others : to_rank_zero(group, "saving a checkpoint", group.rank() == 0 ? State::List() : own)) {
    for (const State& rank : others) {
      State& gradients = ranks.emplace_back(decode_rank_state(rank)).replica.gradients;
      share_equal_gradients(gradients, ranks.front().replica.gradients);
      std::ranges::copy(sharded, std::back_inserter(*gradients.get_if<State::Dict>()));
    }
  }
  return ranks;
}

State states_of_loggers(const std::vector<std::shared_ptr<Logger>>& loggers) { return states_of(loggers); }

State::Dict entries_of_data_module(const DataModuleBase& data, const Value& hparams) {
  State::Dict entries;
  if (hparams != Value::Dict()) entries.emplace_back("datamodule_hyper_parameters", hparams);
  if (State state = data.state_dict(); !state.is_null())
    entries.emplace_back(key_of_data_module(data), std::move(state));
  return entries;
}

}  // namespace fulgur::detail
