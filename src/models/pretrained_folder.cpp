#include "models/pretrained_folder.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/messages.h"
#include "base/scope.h"
#include "config/json.h"
#include "state/formats.h"
#include "state/tree.h"
#include "storage/mapped_file.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* other_weights_name = "other_weights.pt";

/// Whatever its format, such a file would have the values from before the training.
bool has_old_weights(const fs::path& file) {
  constexpr std::array<std::string_view, 12> endings{".bin",        ".ckpt",    ".gguf", ".h5",
                                                     ".index.json", ".msgpack", ".onnx", ".onnx_data",
                                                     ".ot",         ".pt",      ".pth",  ".safetensors"};
  return std::ranges::any_of(endings, [&](std::string_view ending) { return file.native().ends_with(ending); });
}

/// A folder below that has weights is another model, or another form of this one.
void copy_all_but_weights(const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (name.native().starts_with('.') || has_old_weights(name) || fs::exists(to / name)) continue;
    if (!entry.is_directory()) {
      storage_of(to).replace(
          to / name,
          [&](const Sink& sink) {
            storage_of(from).read(entry, [&](Input& input) { sink(input.read(input.size())); });
          },
          Existing::Refuse);
    } else if (entry.is_symlink() || std::ranges::any_of(storage_of(from).list(entry, 8), has_old_weights)) {
      inform("{:?} is left out, since it may have weights from before the training.", entry.path().string());
    } else {
      copy_all_but_weights(entry, to / name);
    }
  }
}

}  // namespace

std::map<std::string, std::vector<std::int64_t>> shapes_in(const fs::path& file) {
  MappedFile mapping(file);
  std::map<std::string, std::vector<std::int64_t>> shapes;
  for_each_tensor(read_state_file(file, Contents::All, &mapping),
                  [&](const std::string& key, const at::Tensor& tensor) { shapes[key] = tensor.sizes().vec(); });
  return shapes;
}

KeyMatch match_keys(const std::vector<std::string>& trained, const std::vector<std::string>& original) {
  const std::set<std::string> known(original.begin(), original.end());
  std::map<std::string, std::size_t> counts;
  for (const std::string& key : trained) {
    for (std::size_t start = 0; const std::string_view part : split(key, '.')) {
      if (known.contains(key.substr(start))) ++counts[key.substr(0, start)];
      start += part.size() + 1;
    }
  }
  KeyMatch best;
  for (const auto& [prefix, count] : counts) {
    if (count == best.count) best.rival = prefix;
    if (count > best.count) best = {prefix, count};
  }
  return best;
}

void PretrainedFolder::write(const fs::path& original, const fs::path& target) const {
  const fs::path partial = partial_name(target);
  const AtExit tidy([&] {
    std::error_code only_a_leftover;
    fs::remove_all(partial, only_a_leftover);
  });
  const auto add = [&](const std::string& name, const std::function<void(const Sink&)>& fill) {
    storage_of(partial).replace(partial / name, fill, Existing::Refuse);
  };
  add(weights_name, [&](const Sink& sink) { write_safetensors(weights, sink); });
  if (!config.is_null()) add("config.json", [&](const Sink& sink) { sink(to_json(config, 2) + '\n'); });
  if (!other_weights.empty()) add(other_weights_name, [&](const Sink& sink) { write_torch_zip(other_weights, sink); });
  copy_all_but_weights(original, partial);
  if (fs::is_directory(target) && fs::is_empty(target)) fs::remove(target);
  publish(partial, target, Existing::Refuse);

  std::vector<std::string> others;
  for (const auto& [key, tensor] : other_weights) others.push_back(key_text(key));
  if (!others.empty()) {
    warn("from_pretrained has no place for the weights of your own layers: {}. They are in {:?}.", some_of(others, 5),
         (target / other_weights_name).string());
  }
}

}  // namespace fulgur::detail
