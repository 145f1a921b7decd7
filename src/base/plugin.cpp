#include "base/plugin.h"

#include <algorithm>

#include "base/messages.h"
#include "port/shared_library.h"

namespace fulgur::detail {
namespace {

/// Resolved as the library loads, since the loader's path may be relative and the program may change its folder.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const std::filesystem::path own_file = [] {
  std::error_code shows_on_loading;
  return std::filesystem::canonical(port::library_with(reinterpret_cast<void*>(&load_plugin)), shows_on_loading);
}();

}  // namespace

const void* load_plugin(const PluginInfo& info) {
  // Its name ends as ours does, with the version, so another release's plugin is never taken.
  const std::string own_name = own_file.filename();
  const std::string ending = own_name.substr(std::min(own_name.find('.'), own_name.size()));
  const port::SharedLibrary library(own_file.parent_path() / text("libfulgur_{}{}", info.name, ending));
  const void* table = library.symbol(text("fulgur_{}", info.name).c_str());
  require(table != nullptr, "the plugin for {} doesn't load: {}. Install {}, and build and install Fulgur again.",
          info.needed_by, library.error(), info.libraries);
  return table;
}

}  // namespace fulgur::detail
