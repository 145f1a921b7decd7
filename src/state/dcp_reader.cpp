#include <map>
#include <sstream>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "state/dcp.h"
#include "state/tree.h"
#include "state/unpickle.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// Reads the chunks of the folder that was there when it was opened.
class ChunkFiles {
 public:
  explicit ChunkFiles(fs::path folder) : folder_(std::move(folder)), revision_(revision()) {}

  /// Throws unless the files are there, and long enough.
  void check(const DcpItem& item) {
    for (const DcpChunk& chunk : item.chunks) {
      const auto [size, is_new] = sizes_.try_emplace(chunk.file, -1);
      if (is_new && storage().exists(folder_ / chunk.file))
        storage().read(folder_ / chunk.file,
                       [&](Input& input) { size->second = static_cast<std::int64_t>(input.size()); });
      if (chunk.start <= size->second - chunk.length) continue;
      check_is_unchanged();
      fail("it is damaged: {} {}, which has the chunk of {:?} at {}.",
           size->second < 0 ? "it lacks" : "there is only a part of", chunk.file, item.key, chunk.offsets);
    }
  }

  State read(const std::string& key, const DcpChunk& chunk) const {
    std::string bytes;
    storage().read(folder_ / chunk.file, [&](Input& input) {
      input.seek(chunk.start);
      bytes = input.read(chunk.length);
    });
    check_is_unchanged();
    std::istringstream stream(std::move(bytes));
    Input input(stream);
    try {
      return read_state(input);
    } catch (const Unreadable&) {
      throw;
    } catch (const Error& error) {
      fail("in the chunk of {:?} at {} in {}, {}", key, chunk.offsets, chunk.file, error.what());
    }
  }

 private:
  const Storage& storage() const { return storage_of(folder_); }
  std::string revision() const { return storage().revision(folder_ / dcp_metadata_name); }

  void check_is_unchanged() const {
    if (revision() != revision_) throw Unreadable(ENOENT);
  }

  fs::path folder_;
  std::string revision_;
  std::map<std::string, std::int64_t> sizes_;
};

/// Finds the places of paths in a tree, and makes those that it lacks.
class TreeBuilder {
 public:
  explicit TreeBuilder(State& root) : root_(root) {}

  State& at(const State::List& path) {
    require(path.size() < max_state_depth, "it nests deeper than the limit of {} levels.", max_state_depth);
    State* node = &root_;
    std::string prefix;
    for (const State& part : path) {
      const auto* index = part.get_if<std::int64_t>();
      if (node->is_null()) *node = index ? State(State::List()) : State(State::Dict());
      auto* tuple = node->get_if<State::Tuple>();
      auto* items = tuple ? &tuple->items : node->get_if<State::List>();
      require(items ? index && *index < most_items : node->get_if<State::Dict>() != nullptr,
              "it is damaged: its keys contradict each other.");
      if (items) items->resize(std::max<std::size_t>(items->size(), *index + 1));
      node = items ? &(*items)[*index] : &entry_of(*node->get_if<State::Dict>(), prefix, part);
      prefix += key_text(part) + '\n';
    }
    return *node;
  }

 private:
  static constexpr std::int64_t most_items = 1'000'000;

  State& entry_of(State::Dict& entries, const std::string& prefix, const State& key) {
    auto [known, is_new] = places_.try_emplace(prefix);
    for (std::size_t i = 0; is_new && i < entries.size(); ++i) known->second[key_text(entries[i].first)] = i;
    const std::size_t place = known->second.try_emplace(key_text(key), entries.size()).first->second;
    if (place == entries.size()) entries.emplace_back(key, State());
    return entries[place].second;
  }

  State& root_;
  /// By the path of a dict, the place of each key in it.
  std::map<std::string, std::map<std::string, std::size_t>> places_;
};

/// A folder has an optimizer's state under the names of the parameters, and a file under their numbers.
State with_numbers(const State& by_name, const State* exact_groups) {
  std::map<std::string, const State*> states;
  if (const State* all = by_name.find("state")) {
    for (const auto& [name, state] : all->entries()) states[key_text(name)] = &state;
  }
  State::Dict by_number;
  State::List groups = by_name.at("param_groups").items();
  std::int64_t number = 0;
  for (State& group : groups) {
    State::List numbers;
    for (const State& name : group.at("params").items()) {
      if (const State* state = states[key_text(name)]) by_number.emplace_back(number, *state);
      numbers.emplace_back(number++);
    }
    group["params"] = std::move(numbers);
  }
  return State::Dict{{"state", std::move(by_number)}, {"param_groups", exact_groups ? *exact_groups : State(groups)}};
}

void gather_optimizers(State& checkpoint) {
  const State* own = checkpoint.find("fulgur");
  const State exact = own && own->find("param_groups") ? own->at("param_groups") : State();
  State::List optimizers;
  for (std::string key; checkpoint.find(key = text("optimizer_{}", optimizers.size())) != nullptr;
       checkpoint.erase(key))
    optimizers.push_back(
        with_numbers(checkpoint.at(key), exact.is_null() ? nullptr : &exact.items().at(optimizers.size())));
  if (!exact.is_null()) checkpoint["fulgur"].erase("param_groups");
  if (!optimizers.empty() || !exact.is_null()) checkpoint["optimizer_states"] = std::move(optimizers);
}

}  // namespace

bool is_dcp_folder(const fs::path& path) { return storage_of(path).exists(path / dcp_metadata_name); }

StoredChunks::StoredChunks(const DcpItem& item, Read read)
    : Deferred(Layout::contiguous(*item.dtype, item.sizes), at::kCPU), chunks_(item.chunks), read_(std::move(read)) {}

at::Tensor StoredChunks::fetch(Split split) const {
  if (layout.sizes.empty()) return read_(chunks_.front()).clone();
  std::vector<std::int64_t> sizes = layout.sizes;
  const std::int64_t first = split.first_row(sizes[0]);
  sizes[0] = split.rows(sizes[0]);
  at::Tensor rows = at::empty(sizes, layout.dtype);
  for (const DcpChunk& chunk : chunks_) {
    const std::int64_t from = std::max(first, chunk.offsets[0]);
    const std::int64_t count = std::min(first + sizes[0], chunk.offsets[0] + chunk.sizes[0]) - from;
    if (count <= 0) continue;
    at::Tensor target = rows.narrow(0, from - first, count);
    for (std::int64_t dim = 1; dim < rows.dim(); ++dim)
      target = target.narrow(dim, chunk.offsets[dim], chunk.sizes[dim]);
    target.copy_(read_(chunk).narrow(0, from - chunk.offsets[0], count));
  }
  return rows;
}

State read_dcp(const fs::path& folder, Contents contents) {
  const Storage& storage = storage_of(folder);
  const auto files = std::make_shared<ChunkFiles>(folder);
  std::vector<DcpItem> items;
  storage.read(folder / dcp_metadata_name, [&](Input& input) { items = read_dcp_metadata(input); });
  State checkpoint = State::Dict();
  if (storage.exists(folder / dcp_rest_name))
    storage.read(folder / dcp_rest_name, [&](Input& input) { checkpoint = read_state(input, contents); });

  TreeBuilder tree(checkpoint);
  // Keys with the same first chunk are tied.
  std::map<std::pair<std::string, std::int64_t>, at::Tensor> by_place;
  for (const DcpItem& item : items) {
    files->check(item);
    State& target = tree.at(item.path);
    if (!item.dtype) target = files->read(item.key, item.chunks.front());
    if (!item.dtype || contents == Contents::WithoutTensors) continue;
    const auto read = [files, key = item.key, dtype = *item.dtype](const DcpChunk& chunk) {
      const State value = files->read(key, chunk);
      const auto* tensor = value.get_if<at::Tensor>();
      require(tensor && tensor->scalar_type() == dtype && tensor->sizes().equals(chunk.sizes),
              "it is damaged: {} has something else than the chunk of {:?} at {}.", chunk.file, key, chunk.offsets);
      return *tensor;
    };
    const at::Tensor tensor = Deferred::make<StoredChunks>(item, read);
    target = item.chunks.empty()
                 ? tensor
                 : by_place.try_emplace({item.chunks[0].file, item.chunks[0].start}, tensor).first->second;
  }
  gather_optimizers(checkpoint);
  return checkpoint;
}

}  // namespace fulgur::detail
