#include "state/shard_index.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/messages.h"
#include "config/json.h"
#include "state/other_formats.h"
#include "state/tree.h"
#include "storage/mapped_file.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

constexpr std::uint64_t max_index_bytes = 64U << 20U;

/// By key, the name of its shard.
using WeightMap = std::map<std::string, std::string>;

WeightMap read_weight_map(Input& index) {
  require(index.size() <= max_index_bytes, "it is JSON of {} bytes, and the limit for an index of shards is {} MiB.",
          index.size(), max_index_bytes >> 20U);
  const Value content = parse_json(index.read(index.size()), 100);
  for (const auto& [key, value] : read_dict(content, "it")) {
    if (key == "weight_map") return read_new<WeightMap>(value, key);
  }
  fail(R"(it is JSON without a "weight_map", and so no index of shards. Name the model's folder, or its weights.)");
}

// Links are followed all the same: Hugging Face's cache consists of them.
void check_shard_name(const std::string& name) {
  const std::filesystem::path path = name;
  require(!name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
              std::ranges::count(path, "..") == 0,
          "it names the shard {:?}, which is not a file within its folder. Put the shards beside the index, and name "
          "them so.",
          name);
}

State read_shard(const std::filesystem::path& folder, const std::string& name, Contents contents, MappedFile* mapping) {
  try {
    State shard;
    storage_of(folder).read(folder / name, [&](Input& input) {
      if (mapping) mapping->add_part(folder / name).attach_to(input);
      shard = read_state(input, contents);
    });
    require(shard.get_if<State::Dict>() != nullptr, "it holds {} rather than a dict of tensors.", kind_of(shard));
    return shard;
  } catch (const Error& error) {
    fail_about(text("its shard {:?}", name), error);
  }
}

}  // namespace

// In the order in which Transformers looks for them.
std::optional<std::filesystem::path> weights_in_folder(const std::filesystem::path& path) {
  if (!storage_of(path).exists(path / ".")) return std::nullopt;
  for (const std::string name : {"model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin",
                                 "diffusion_pytorch_model.bin"}) {
    for (const std::filesystem::path& file : {path / name, path / (name + ".index.json")}) {
      if (storage_of(file).exists(file)) return file;
    }
  }
  std::vector<std::filesystem::path> indices = storage_of(path).list(path, 0);
  std::erase_if(indices, [](const std::filesystem::path& file) { return !file.string().ends_with(".index.json"); });
  return indices.size() == 1 ? std::optional(indices.front()) : std::nullopt;
}

std::vector<std::filesystem::path> with_shards(const std::filesystem::path& file) {
  std::set files{file};
  storage_of(file).read(file, [&](Input& input) {
    if (!is_json_object(start_of(input))) return;
    for (const auto& [key, name] : read_weight_map(input)) {
      check_shard_name(name);
      files.insert(file.parent_path() / name);
    }
  });
  return {files.begin(), files.end()};
}

State read_shards(Input& index, const std::filesystem::path& folder, Contents contents, MappedFile* mapping) {
  const WeightMap shard_of = read_weight_map(index);
  require(!shard_of.empty(), R"(its "weight_map" is empty. Save or fetch the model again.)");
  std::map<std::string, std::set<std::string>> keys_of;
  for (const auto& [key, name] : shard_of) keys_of[name].insert(key);

  std::vector<std::string> absent;
  for (const auto& [name, keys] : keys_of) {
    check_shard_name(name);
    if (!storage_of(folder).exists(folder / name)) absent.push_back(name);
  }
  if (!absent.empty()) {
    fail("its shard {:?} is missing{}. Fetch all shards into the folder of the index.", absent.front(),
         absent.size() > 1 ? text(", and so are {} more of its {}", absent.size() - 1, keys_of.size()) : "");
  }

  State::Dict tensors;
  // Transformers loads what the index leaves out, too.
  std::set<std::string> unlisted;
  for (auto& [name, wanted] : keys_of) {
    const State shard = read_shard(folder, name, contents, mapping);
    for (const auto& [key, tensor] : shard.entries()) {
      const std::string own = key_text(key);
      if (shard_of.contains(own) ? wanted.erase(own) > 0 : unlisted.insert(own).second)
        tensors.emplace_back(key, tensor);
    }
    if (!wanted.empty()) {
      fail("its shard {:?} lacks {:?}, which the index puts there. Fetch the index and the shards of one revision.",
           name, *wanted.begin());
    }
  }
  return tensors;
}

}  // namespace fulgur::detail
