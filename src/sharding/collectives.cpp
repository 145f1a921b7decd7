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

/// Over a network, they travel in one message. In shared memory a message costs nothing, and one for each saves packing
/// them.
std::size_t tensors_per_message(const Mesh& mesh, std::size_t tensors) {
  return mesh.shards.size() > 1 && GroupAccess::channel(mesh.shards).shares_memory() ? 1 : tensors;
}

at::Tensor packed_rows(std::span<const ShardedStorage* const> shards) {
  if (shards.size() == 1 && shards[0]->rows.numel() == room_for(shards)) return shards[0]->rows.view(-1);
  at::Tensor packed = at::empty({room_for(shards)}, shards.front()->rows.options());
  for (std::int64_t start = 0; const ShardedStorage* shard : shards) {
    packed.narrow(0, start, shard->rows.numel()).copy_(shard->rows.view(-1));
    start += room_for(shard->layout, shard->split);
  }
  return packed;
}

/// A row for each rank. It lets go of the `gradients`.
at::Tensor packed_gradients(std::span<const ShardedStorage* const> parameters, std::span<at::Tensor> gradients) {
  const Split split = parameters.front()->split;
  const at::Tensor& first = gradients.front();
  if (gradients.size() == 1 && first.defined() && first.layout() == at::kStrided && first.is_contiguous() &&
      first.numel() == split.count * room_for(parameters))
    return std::exchange(gradients.front(), {}).view({split.count, -1});
  at::Tensor packed = at::empty({split.count, room_for(parameters)}, parameters.front()->rows.options());
  std::int64_t start = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor block = packed.narrow(1, start, room_for(parameters[i]->layout, split));
    const at::Tensor gradient = std::exchange(gradients[i], {});
    if (!gradient.defined() || gradient.numel() < block.numel()) block.zero_();
    if (gradient.defined())
      pair_up(gradient.to_dense(), block, [](const at::Tensor& part, const at::Tensor& place) { place.copy_(part); });
    start += block.size(1);
  }
  return packed;
}

// Each is scaled and then added up in the order of the ranks, as replicated ranks do it.
at::Tensor mean_of_own_row(const Mesh& mesh, at::Tensor parts) {
  const std::int64_t ranks = mesh.shards.size();
  if (ranks > 1)
    parts = GroupAccess::channel(mesh.shards).all_to_all(parts, std::vector(ranks, parts.size(1))).view({ranks, -1});
  const double share = 1.0 / static_cast<double>(mesh.all.size());
  at::Tensor sum = parts[0] * share;
  for (std::int64_t rank = 1; rank < ranks; ++rank) sum.add_(parts[rank].mul_(share));
  if (mesh.replicas.size() > 1) GroupAccess::channel(mesh.replicas).start_reduce(sum, Reduce::Sum).wait();
  return sum;
}

}  // namespace

Gathering::Gathering(const Mesh& mesh, std::span<const ShardedStorage* const> shards) {
  const std::size_t count = tensors_per_message(mesh, shards.size());
  for (; !shards.empty(); shards = shards.subspan(count)) {
    const at::Tensor sent = packed_rows(shards.first(count));
    Message& message =
        messages_.emplace_back(Message{{}, at::empty({mesh.shards.size(), sent.numel()}, sent.options()), {[] {}}});
    for (const ShardedStorage* shard : shards.first(count)) message.layouts.push_back(shard->layout);
    if (mesh.shards.size() == 1) message.received.copy_(sent);
    if (mesh.shards.size() > 1)
      message.pending = GroupAccess::channel(mesh.shards).start_gather(sent, message.received);
  }
}

std::vector<at::Tensor> Gathering::finish() {
  std::vector<at::Tensor> tensors;
  for (const auto& [layouts, received, pending] : std::exchange(messages_, {})) {
    pending.wait();
    for (std::int64_t start = 0; const Deferred::Layout& layout : layouts) {
      if (layouts.size() == 1 && layout.strides == Deferred::Layout::contiguous(layout.dtype, layout.sizes).strides) {
        tensors.push_back(received.as_strided(layout.sizes, layout.strides));
        continue;
      }
      const std::int64_t room = room_for(layout, {0, received.size(0)});
      pair_up(tensors.emplace_back(at::empty_strided(layout.sizes, layout.strides, received.options())),
              received.narrow(1, start, room),
              [](const at::Tensor& part, const at::Tensor& place) { part.copy_(place); });
      start += room;
    }
  }
  return tensors;
}

std::vector<at::Tensor> mean_rows(const Mesh& mesh, std::span<const ShardedStorage* const> parameters,
                                  std::vector<at::Tensor> gradients) {
  std::vector<at::Tensor> rows;
  const std::size_t count = tensors_per_message(mesh, parameters.size());
  while (rows.size() < parameters.size()) {
    const std::span some = parameters.subspan(rows.size(), count);
    const at::Tensor mean =
        mean_of_own_row(mesh, packed_gradients(some, std::span(gradients).subspan(rows.size(), count)));
    for (std::int64_t start = 0; const ShardedStorage* parameter : some) {
      rows.push_back(mean.narrow(0, start, parameter->rows.numel()).view(parameter->rows.sizes()));
      start += room_for(parameter->layout, mesh.split());
    }
  }
  return rows;
}

}  // namespace fulgur::detail
