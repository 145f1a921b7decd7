#include "sharding/collectives.h"

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>

#include "distributed/access.h"

namespace fulgur::detail {
namespace {

/// The room that each rank's rows of a tensor take in a message.
std::int64_t room_for(const Deferred::Layout& layout, Split split) {
  return split.most_rows(layout.sizes[0]) * c10::multiply_integers(at::IntArrayRef(layout.sizes).slice(1));
}

std::int64_t room_for(std::span<const ShardedStorage* const> shards) {
  std::int64_t room = 0;
  for (const ShardedStorage* shard : shards) room += room_for(shard->layout, shard->split);
  return room;
}

/// Calls `visit` with parts of `whole`, and their places in `block`, which has a row for each rank.
void pair_up(const at::Tensor& whole, const at::Tensor& block, c10::function_ref<void(at::Tensor, at::Tensor)> visit) {
  const std::int64_t most = Split{0, block.size(0)}.most_rows(whole.size(0));
  const std::int64_t full_ranks = whole.size(0) / most;
  const at::Tensor full = whole.narrow(0, 0, full_ranks * most).unflatten(0, {full_ranks, most});
  visit(full, block.narrow(0, 0, full_ranks).view(full.sizes()));
  const at::Tensor rest = whole.slice(0, full_ranks * most);
  if (rest.numel() > 0) visit(rest, block[full_ranks].narrow(0, 0, rest.numel()).view(rest.sizes()));
}

}  // namespace

Gathering::Gathering(const Mesh& mesh, std::span<const ShardedStorage* const> shards) : pending_{[] {}} {
  const at::Tensor sent = at::empty({room_for(shards)}, shards.front()->rows.options());
  for (std::int64_t start = 0; const ShardedStorage* shard : shards) {
    sent.narrow(0, start, shard->rows.numel()).copy_(shard->rows.view(-1));
    start += room_for(layouts_.emplace_back(shard->layout), shard->split);
  }
  received_ =
      mesh.shards.size() == 1 ? sent.unsqueeze(0) : at::empty({mesh.shards.size(), sent.numel()}, sent.options());
  if (mesh.shards.size() > 1) pending_ = GroupAccess::channel(mesh.shards).start_gather(sent, received_);
}

std::vector<at::Tensor> Gathering::finish() {
  std::exchange(pending_, {}).wait();
  const at::Tensor received = std::exchange(received_, {});
  std::vector<at::Tensor> tensors;
  for (std::int64_t start = 0; const Deferred::Layout& layout : layouts_) {
    const std::int64_t room = room_for(layout, {0, received.size(0)});
    pair_up(tensors.emplace_back(at::empty_strided(layout.sizes, layout.strides, received.options())),
            received.narrow(1, start, room),
            [](const at::Tensor& part, const at::Tensor& place) { part.copy_(place); });
    start += room;
  }
  return tensors;
}

// Each is scaled and then added up in the order of the ranks, as replicated ranks do it.
std::vector<at::Tensor> mean_rows(const Mesh& mesh, std::span<const ShardedStorage* const> parameters,
                                  std::vector<at::Tensor> gradients) {
  const std::int64_t ranks = mesh.shards.size();
  const at::Tensor share = at::native::wrapped_scalar_tensor(1.0 / static_cast<double>(mesh.all.size()));
  at::Tensor parts = at::empty({ranks, room_for(parameters)}, parameters.front()->rows.options());
  std::int64_t start = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor block = parts.narrow(1, start, room_for(parameters[i]->layout, mesh.split()));
    const at::Tensor gradient = std::move(gradients[i]);
    if (!gradient.defined() || gradient.numel() < block.numel()) block.zero_();
    if (gradient.defined())
      pair_up(gradient.to_dense(), block,
              [&](const at::Tensor& part, at::Tensor place) { at::mul_out(place, part, share); });
    start += block.size(1);
  }
  if (ranks > 1)
    parts = GroupAccess::channel(mesh.shards).all_to_all(parts, std::vector(ranks, start)).view({ranks, start});
  const at::Tensor sum = ranks > 1 ? parts[0] + parts[1] : parts[0];
  for (std::int64_t rank = 2; rank < ranks; ++rank) sum.add_(parts[rank]);
  if (mesh.replicas.size() > 1) GroupAccess::channel(mesh.replicas).start_reduce(sum, Reduce::Sum).wait();

  std::vector<at::Tensor> rows;
  start = 0;
  for (const ShardedStorage* parameter : parameters) {
    rows.push_back(sum.narrow(0, start, parameter->rows.numel()).view(parameter->rows.sizes()));
    start += room_for(parameter->layout, mesh.split());
  }
  return rows;
}

}  // namespace fulgur::detail
