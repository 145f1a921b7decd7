#include "parallel/sharded.h"

#include "base/messages.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "distributed/file_transfer.h"
#include "storage/storage.h"

namespace fulgur::detail {

std::unique_ptr<Sharding> sharding_for(const TrainerOptions& options, const Group& group, std::int64_t ranks_per_node) {
  if (options.strategy != Strategy::Fsdp || group.size() == 1) return nullptr;
  if (options.sharding_strategy != ShardingStrategy::HybridShard)
    return std::make_unique<Sharding>(group, group.size());
  const std::vector<std::int64_t> counts = from_all(group, "sharding within nodes", ranks_per_node);
  require(std::ranges::count(counts, ranks_per_node) == group.size(),
          "Trainer: HybridShard needs the same number of ranks on each node. Give each the same devices.");
  return std::make_unique<Sharding>(group, ranks_per_node);
}

void Sharded::take_model(const Module& module) {
  share_weights(module);
  for (const auto& [name, parameter] : sharding_->shard(distinct_parameters(module)))
    taken_.emplace_back(parameter, parameter.device());
}

void Sharded::return_model(const Module& module) {
  const Sharding::Plain plain;
  plan(module);
  for (const auto& [parameter, device] : std::exchange(taken_, {})) {
    parameter.mutable_grad().reset();
    parameter.set_data(fetched(parameter).to(device));
  }
  sharding_->units()->release_all();
}

// Only now are the parameters on their device.
void Sharded::plan(const Module& module) {
  if (sharding_->units()) return;
  sharding_->use_units(plan_units(module, options_.sharding_units),
                       /*keeps_all=*/options_.sharding_strategy == ShardingStrategy::ShardGradOp);
}

void Sharded::run_forward(Code code) {
  {
    const auto in_step = sharding_->in_step(Units::Direction::Forward);
    code();
  }
  const Sharding::Plain plain;
  sharding_->units()->serve();
}

void Sharded::evaluate(const Module& module, Code code) {
  plan(module);
  Parallelism::evaluate(module, code);
}

std::optional<DcpWriter> Sharded::writer_for(const Saver& saver, std::int64_t saved_at) const {
  const auto while_waiting = [&channel = GroupAccess::channel(group_),
                              limit = options_.rank_timeout.seconds()](double seconds) {
    channel.check_verdict();
    require(seconds < limit,
            "another rank's part has not come within the rank_timeout. Check that rank and the file system.");
  };
  const auto relay = [group = group_](std::int64_t sender, const DcpWriter::Fill& fill,
                                      const std::filesystem::path& file) {
    transfer_file(group, sender, fill, group.rank() == 0 ? std::optional(file) : std::nullopt);
  };
  const auto id = from_rank_zero(group_, "saving a checkpoint", static_cast<std::uint32_t>(saved_at));
  return DcpWriter{.rank = group_.rank(),
                   .writers = sharding_->split().count,
                   .id = id,
                   .while_waiting = while_waiting,
                   .remote = ranks_on_other_disks(saver, id),
                   .relay = relay};
}

std::vector<std::int64_t> Sharded::ranks_on_other_disks(const Saver& saver, std::uint32_t id) const {
  if (is_one_node_) return {};
  std::vector<std::filesystem::path> markers;
  for (const SaveRequest& request : saver.requests())
    markers.push_back(partial_name(request.path.string() + ".marker", id));
  if (group_.rank() == 0) {
    for (const auto& marker : markers) storage_of(marker).replace(marker, [](const Sink&) {}, Existing::Replace);
  }
  meet(group_, "saving a checkpoint");
  const bool sees_all =
      std::ranges::all_of(markers, [](const auto& marker) { return storage_of(marker).exists(marker); });
  const std::vector<int> sees = from_all(group_, "saving a checkpoint", sees_all ? 1 : 0);
  if (group_.rank() == 0) remove_files(markers);
  std::vector<std::int64_t> ranks;
  for (std::int64_t rank = 1; rank < sharding_->split().count; ++rank) {
    if (sees[rank] == 0) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace fulgur::detail
