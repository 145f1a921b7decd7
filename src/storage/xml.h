#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/plugin.h"

namespace fulgur::detail {

/// An element, without its attributes.
struct XmlElement {
  std::string name{};
  std::string text{};
  std::vector<XmlElement> children{};

  /// The text of the first child with that name. Empty if there is none.
  std::string operator[](std::string_view child) const {
    const auto found = std::ranges::find(children, child, &XmlElement::name);
    return found == children.end() ? "" : found->text;
  }
};

struct XmlPlugin {
  static constexpr PluginInfo info{"xml", "s3://", "pugixml"};

  /// The root and the 8 levels below it, if `document` is XML.
  std::optional<XmlElement> (*parse)(std::string_view document);
};

}  // namespace fulgur::detail
