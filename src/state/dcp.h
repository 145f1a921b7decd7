// Checkpoints as PyTorch's distributed checkpoint folders, in the layout that Lightning gives them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "state/deferred.h"
#include "state/formats.h"

namespace fulgur::detail {

/// It says where each part of each value is.
inline constexpr const char* dcp_metadata_name = ".metadata";
/// All of a checkpoint but its weights, its optimizers and other sharded tensors.
inline constexpr const char* dcp_rest_name = "meta.pt";

bool is_dcp_folder(const std::filesystem::path& path);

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

/// A tensor whose chunks are still in a folder's files.
class StoredChunks final : public Deferred {
 public:
  using Read = std::function<at::Tensor(const DcpChunk&)>;

  StoredChunks(const DcpItem& item, Read read);
  at::Tensor fetch() override { return fetch({}); }
  /// Reads only the chunks that have some of those rows.
  at::Tensor fetch(Split split) const;

 private:
  std::vector<DcpChunk> chunks_;
  Read read_;
};

/// The state that a single file would hold, with `StoredChunks` for the tensors. Its errors speak of "it".
State read_dcp(const std::filesystem::path& folder, Contents contents);

/// One of the ranks that write a folder together. Unless some are `remote`, they only meet through files, and
/// so any thread may do it.
struct DcpWriter {
  std::int64_t rank;
  /// Those from 0 up to this have the rows of all sharded tensors. Later ones have copies.
  std::int64_t writers;
  /// The same on all, and another for each checkpoint.
  std::uint32_t id;
  /// Rank 0 calls it with the seconds that it has waited for the others' parts. It throws if that is no use.
  std::function<void(double)> while_waiting;
  /// The writers that don't see the disk of rank 0.
  std::vector<std::int64_t> remote{};
  /// Collective. Rank 0 stores as `file` what `fill` writes on `sender`.
  using Fill = std::function<void(const Sink&)>;
  std::function<void(std::int64_t sender, const Fill& fill, const std::filesystem::path& file)> relay{};
};

/// On rank 0, it returns once the folder is whole and has its name.
void write_dcp(const State& checkpoint, const std::filesystem::path& folder, Existing existing,
               const DcpWriter& writer);

}  // namespace fulgur::detail
