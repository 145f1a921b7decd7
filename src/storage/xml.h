#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fulgur::detail {

/// An element, without its attributes.
struct XmlElement {
  std::string name{};
  std::string text{};
  std::vector<XmlElement> children{};

  /// The text of the first child with that name. Empty if there is none.
  std::string operator[](std::string_view child) const;
};

/// The root, if `document` is XML. In a build without Boost.PropertyTree, it throws an error that says so.
std::optional<XmlElement> parse_xml(const std::string& document);

}  // namespace fulgur::detail
