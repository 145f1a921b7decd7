#pragma once

// Models as Hugging Face stores them: a folder with one file of weights, or with several and a JSON index that names
// the file of each key. The errors speak of "it".

#include <filesystem>
#include <optional>
#include <vector>

#include "state/formats.h"

namespace fulgur::detail {

/// The file of weights or the index in `path`, if that is such a folder.
std::optional<std::filesystem::path> weights_in_folder(const std::filesystem::path& path);

/// `file`, and the shards that it names if it is an index.
std::vector<std::filesystem::path> with_shards(const std::filesystem::path& file);

/// The tensors of all shards that `index` names, which are in `folder`. See `read_state_file` for the rest.
State read_shards(Input& index, const std::filesystem::path& folder, Contents contents, MappedFile* mapping);

}  // namespace fulgur::detail
