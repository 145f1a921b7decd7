#include <algorithm>
#include <map>
#include <thread>

#include "base/clock.h"
#include "base/messages.h"
#include "state/dcp.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

struct Leaf {
  State::List path;
  State value;

  std::string key() const {
    std::vector<std::string> parts;
    parts.reserve(path.size());
    for (const State& part : path) parts.push_back(key_text(part));
    return join(parts, ".");
  }
};

/// Null unless `value` is all of a sharded tensor.
const ShardedStorage* shard_in(const State& value) {
  const auto* tensor = value.get_if<at::Tensor>();
  const auto* shard = tensor ? Deferred::of<ShardedStorage>(*tensor) : nullptr;
  return shard && shard->is_all(*tensor) ? shard : nullptr;
}

/// Python's loader wants each option that its own optimizer has.
State with_pythons_options(State group, const std::string& optimizer) {
  for (const char* key : {"foreach", "fused"}) group[key];
  for (const char* key : {"capturable", "differentiable"}) group[key] = false;
  if (optimizer.starts_with("Adam")) group["decoupled_weight_decay"] = optimizer == "AdamW";
  return group;
}

void take_optimizers(State& checkpoint, std::vector<Leaf>& leaves) {
  const State* training = checkpoint.at("fulgur").find("training");
  const auto name_at = [&](const char* list, std::size_t index) {
    const bool is_known = training && index < training->at(list).items().size();
    return is_known ? training->at(list).items()[index].as<std::string>() : std::to_string(index);
  };
  State::List exact_groups;
  std::size_t earlier = 0;
  for (const State& optimizer : checkpoint.at("optimizer_states").items()) {
    const std::string top = text("optimizer_{}", exact_groups.size());
    const auto name_of = [&](const State& number) { return name_at("optimized", earlier + number.as<std::size_t>()); };
    for (const auto& [number, state] : optimizer.at("state").entries()) {
      for (const auto& [key, value] : state.entries()) leaves.push_back({{top, "state", name_of(number), key}, value});
    }
    std::size_t count = 0;
    for (std::int64_t index = 0; const State& exact : optimizer.at("param_groups").items()) {
      State group = with_pythons_options(exact, name_at("optimizers", exact_groups.size()));
      for (State& parameter : *group["params"].get_if<State::List>()) parameter = name_of(parameter), ++count;
      for (const auto& [key, value] : group.entries()) leaves.push_back({{top, "param_groups", index, key}, value});
      ++index;
    }
    earlier += count;
    exact_groups.push_back(optimizer.at("param_groups"));
  }
  checkpoint.erase("optimizer_states");
  checkpoint["fulgur"]["param_groups"] = std::move(exact_groups);
}

void take_sharded(State& node, State::List& path, std::vector<Leaf>& leaves) {
  const auto enter = [&](State& child, State part) {
    path.push_back(std::move(part));
    take_sharded(child, path, leaves);
    path.pop_back();
  };
  auto* tuple = node.get_if<State::Tuple>();
  if (shard_in(node)) {
    leaves.push_back({path, std::exchange(node, {})});
  } else if (auto* tensor = node.get_if<at::Tensor>()) {
    *tensor = fetched(*tensor);
  } else if (auto* entries = node.get_if<State::Dict>()) {
    for (auto& [key, value] : *entries) enter(value, key_text(key));
  } else if (auto* items = tuple ? &tuple->items : node.get_if<State::List>()) {
    for (std::size_t index = 0; index < items->size(); ++index) enter((*items)[index], index);
  }
}

/// Leaves in `checkpoint` what is for `meta.pt`.
std::vector<Leaf> take_leaves(State& checkpoint) {
  std::vector<Leaf> leaves;
  for (const auto& [name, value] : checkpoint.at("state_dict").entries())
    leaves.push_back({{"state_dict", name}, value});
  checkpoint.erase("state_dict");
  if (checkpoint.find("optimizer_states")) take_optimizers(checkpoint, leaves);
  State::List path;
  take_sharded(checkpoint, path, leaves);
  return leaves;
}

/// What a rank has written, by key. Of keys that are tied, it has the first.
using PartIndex = std::map<std::string, DcpChunk>;

/// For each leaf, the key of the first that is the same tensor.
std::vector<std::string> first_keys(const std::vector<Leaf>& leaves) {
  std::map<std::string, std::string> by_identity;
  std::vector<std::string> keys;
  for (const Leaf& leaf : leaves) {
    const auto* tensor = leaf.value.get_if<at::Tensor>();
    keys.push_back(tensor ? by_identity.try_emplace(view_identity(*tensor), leaf.key()).first->second : leaf.key());
  }
  return keys;
}

std::string part_name(std::int64_t rank) { return text("__{}_0.distcp", rank); }

PartIndex write_part(const std::vector<Leaf>& leaves, std::int64_t rank, const Sink& sink) {
  PartIndex index;
  const std::vector<std::string> keys = first_keys(leaves);
  std::int64_t end = 0;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const ShardedStorage* shard = shard_in(leaves[i].value);
    if (index.contains(keys[i]) || (shard ? shard->rows.numel() == 0 : rank != 0)) continue;
    const State value = shard ? shard->rows : leaves[i].value;
    DcpChunk& chunk = index[keys[i]] = {.file = part_name(rank), .start = end};
    if (const auto* tensor = value.get_if<at::Tensor>()) chunk.sizes = tensor->sizes().vec();
    chunk.offsets.resize(chunk.sizes.size());
    if (shard) chunk.offsets[0] = shard->split.first_row(shard->layout.sizes[0]);
    write_torch_zip(value, [&](std::string_view bytes) {
      sink(bytes);
      end += std::ssize(bytes);
    });
    chunk.length = end - chunk.start;
  }
  return index;
}

fs::path index_file(const fs::path& folder, std::int64_t rank) { return folder / text("__{}.index", rank); }

PartIndex await_part(const fs::path& folder, std::int64_t rank, const DcpWriter& writer) {
  const fs::path file = index_file(folder, rank);
  for (const double began = now(); !storage_of(file).exists(file); writer.while_waiting(now() - began))
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  auto index = read_state_file(file, Contents::All).as<PartIndex>();
  storage_of(file).remove(file, {});
  return index;
}

std::vector<DcpItem> items_of(const std::vector<Leaf>& leaves, const std::vector<PartIndex>& parts) {
  const std::vector<std::string> keys = first_keys(leaves);
  std::vector<DcpItem> items;
  for (const Leaf& leaf : leaves) {
    const std::string& first_key = keys[items.size()];
    DcpItem& item = items.emplace_back(DcpItem{leaf.key(), leaf.path});
    if (const auto* tensor = leaf.value.get_if<at::Tensor>())
      std::tie(item.dtype, item.sizes) = std::pair(tensor->scalar_type(), tensor->sizes().vec());
    std::int64_t rows = 0;
    for (const PartIndex& part : parts) {
      if (!part.contains(first_key)) continue;
      item.chunks.push_back(part.at(first_key));
      if (shard_in(leaf.value)) rows += item.chunks.back().sizes.at(0);
    }
    require(shard_in(leaf.value) == nullptr || rows == item.sizes[0],
            "only some ranks have the sharded tensor {:?}. Add it to the checkpoint on all.", item.key);
  }
  return items;
}

}  // namespace

void write_dcp(const State& checkpoint, const fs::path& folder, Existing existing, const DcpWriter& writer) try {
  State rest = checkpoint;
  const std::vector<Leaf> leaves = take_leaves(rest);
  const Storage& storage = storage_of(folder);
  const fs::path partial = partial_name(folder, writer.id);
  std::vector<PartIndex> parts(1);
  const auto fill_part = [&](const Sink& sink) { parts.front() = write_part(leaves, writer.rank, sink); };
  const auto fill_index = [&](const Sink& sink) { write_torch_zip(State::of(parts.front()), sink); };
  if (writer.rank < writer.writers && std::ranges::count(writer.remote, writer.rank) == 0) {
    storage.replace(partial / part_name(writer.rank), fill_part, Existing::Replace);
    if (writer.rank != 0) storage.replace(index_file(partial, writer.rank), fill_index, Existing::Replace);
  }
  for (const std::int64_t sender : writer.remote) {
    writer.relay(sender, fill_part, partial / part_name(sender));
    writer.relay(sender, fill_index, index_file(partial, sender));
  }
  if (writer.rank != 0) return;
  for (std::int64_t rank = 1; rank < writer.writers; ++rank) parts.push_back(await_part(partial, rank, writer));
  write_torch_file(rest, partial / dcp_rest_name, Existing::Replace);
  storage.replace(
      partial / dcp_metadata_name, [&](const Sink& sink) { sink(encode_dcp_metadata(items_of(leaves, parts))); },
      Existing::Replace);
  storage.publish(partial, folder, existing);
} catch (const Error& error) {
  fail("Can't save {:?}: {}", folder.string(), error.what());
}

}  // namespace fulgur::detail
