#include "checkpoint/source_files.h"

#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "state/dcp.h"
#include "state/shard_index.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

std::vector<SourceFile> source_files(const fs::path& checkpoint) try {
  const Storage& storage = storage_of(checkpoint);
  std::vector<fs::path> paths = is_dcp_folder(checkpoint)
                                    ? storage.list(checkpoint, 0)
                                    : with_shards(weights_in_folder(checkpoint).value_or(checkpoint));
  std::ranges::sort(paths);
  std::vector<SourceFile> files;
  files.reserve(paths.size());
  for (const fs::path& path : paths)
    files.push_back({path.lexically_relative(checkpoint.parent_path()), storage.revision(path)});
  return files;
} catch (const Error&) {
  return {};
}

void read_in_blocks(const fs::path& checkpoint, const SourceFile& file, const Sink& sink) try {
  constexpr std::uint64_t block_size = 1U << 20U;
  storage_of(checkpoint).read(checkpoint.parent_path() / file.name, [&](Input& input) {
    while (input.position() < input.size()) sink(input.read(std::min(block_size, input.size() - input.position())));
  });
} catch (const Unreadable& error) {
  if (!error.is_missing()) throw Unreadable(error, text("Can't load {:?}: {}", checkpoint.string(), error.what()));
}

std::uint64_t digest_of(const fs::path& checkpoint, const std::vector<SourceFile>& files) {
  std::uint64_t digest = 0;
  const Sink add = [&](std::string_view bytes) { digest = derive_seed(digest, std::hash<std::string_view>()(bytes)); };
  for (const SourceFile& file : files) {
    add(file.name);
    read_in_blocks(checkpoint, file, add);
  }
  return digest;
}

}  // namespace fulgur::detail
