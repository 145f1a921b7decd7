// The file `.metadata` of PyTorch's distributed checkpoint folders, which says where each part of each value is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fulgur/state/state.h>

#include "base/input.h"

namespace fulgur::detail {

/// A box of a tensor, or a whole value that is no tensor, as an archive of `torch.save` within a file.
struct DcpChunk {
  std::vector<std::int64_t> offsets{};
  std::vector<std::int64_t> sizes{};
  std::string file{};
  std::int64_t start = 0;
  std::int64_t length = 0;
};

struct DcpItem {
  std::string key;
  /// Its place in a tree: names in dicts, and indices in lists.
  State::List path;
  /// Unset if it is no tensor.
  std::optional<at::ScalarType> dtype{};
  std::vector<std::int64_t> sizes{};
  std::vector<DcpChunk> chunks{};
};

std::string encode_dcp_metadata(const std::vector<DcpItem>& items);
/// Throws unless each item's chunks make it whole.
std::vector<DcpItem> read_dcp_metadata(Input& input);

}  // namespace fulgur::detail
