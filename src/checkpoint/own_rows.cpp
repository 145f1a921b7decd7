#include "checkpoint/own_rows.h"

#include <ATen/ATen.h>

#include "state/dcp.h"
#include "state/tree.h"
#include "storage/mapped_file.h"

namespace fulgur::detail {

State read_own_rows(const std::filesystem::path& path, Split split) {
  MappedFile mapping(path);
  State state = read_state_file(path, Contents::All, &mapping);
  const bool is_checkpoint = state.find("state_dict") != nullptr;
  const auto own_part = [&](const std::string& name, const at::Tensor& tensor) {
    const auto* stored = Deferred::of<StoredChunks>(tensor);
    // All ranks must use a sharded tensor together, and only its owner uses what a rank has saved for itself.
    const bool is_of_all = stored || !is_checkpoint || name.starts_with("state_dict/") ||
                           name.starts_with("optimizer_states/") || name.starts_with("current_model_state/");
    const bool is_large = tensor.layout() == at::kStrided && tensor.numel() >= ShardedStorage::large_elements;
    // Half-accumulated gradients go on as they were.
    if (!(is_of_all && is_large) && !(stored && name.starts_with("fulgur/")))
      return stored ? fetched(tensor) : tensor.clone();
    if (stored) return Deferred::make<ShardedStorage>(name, stored->layout, split, stored->fetch(split));
    mapping.has_read(tensor.nbytes());
    return ShardedStorage::cut(name, tensor, split);
  };
  replace_tensors_once(state, path, own_part);
  check_mapped_files();
  return state;
}

}  // namespace fulgur::detail
