#include "runs/file_names.h"

#include "base/location.h"
#include "base/text.h"
#include "distributed/access.h"

namespace fulgur::detail {

bool is_name_for_signal(const std::filesystem::path& file) {
  const std::string stem = file.stem();
  const std::string counted = text("{}-v", signal_stem);
  return stem == signal_stem || (stem.starts_with(counted) && parse_number<int>(stem.substr(counted.size())));
}

std::filesystem::path versioned_name(const std::filesystem::path& folder, std::string_view stem, int version) {
  return normalized(folder / text("{}{}.ckpt", stem, version == 0 ? "" : text("-v{}", version)));
}

std::filesystem::path free_name(Context& context, const std::filesystem::path& folder, std::string_view stem,
                                const std::filesystem::path& reusable) {
  std::filesystem::path path;
  for (int version = 0; context.is_global_zero(); ++version) {
    path = versioned_name(folder, stem, version);
    if (path == reusable || !context.checkpoint_exists(path)) break;
  }
  return from_rank_zero(context.group(), "naming a checkpoint", path);
}

}  // namespace fulgur::detail
