#include "convert.h"

#include "base/mapped_file.h"
#include "base/messages.h"
#include "state/formats.h"
#include "storage/storage.h"

namespace fulgur::tool {

void convert(const std::filesystem::path& source, const std::filesystem::path& target, const SaveFileOptions& options) {
  detail::require(!detail::storage_of(target).exists(target), "{:?} exists already. Delete it, or choose another name.",
                  target.string());
  detail::MappedFile file(source);
  const State state = detail::read_state_file(source, detail::Contents::All, &file);
  const State* weights = state.find("state_dict");
  save_file(weights && target.extension() == ".safetensors" ? *weights : state, target, options);
}

}  // namespace fulgur::tool
