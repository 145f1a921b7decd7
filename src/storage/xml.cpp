#include "storage/xml.h"

#include <algorithm>
#include <sstream>

#include "base/messages.h"

#ifdef FULGUR_WITH_XML
#include <boost/property_tree/ptree.hpp>
#include <boost/property_tree/xml_parser.hpp>
#endif

namespace fulgur::detail {

std::string XmlElement::operator[](std::string_view child) const {
  const auto found = std::ranges::find(children, child, &XmlElement::name);
  return found == children.end() ? "" : found->text;
}

#ifdef FULGUR_WITH_XML

namespace {

namespace tree = boost::property_tree;

XmlElement element_of(const tree::ptree::value_type& node) {
  XmlElement element{node.first, node.second.data()};
  for (const auto& child : node.second) element.children.push_back(element_of(child));
  return element;
}

/// The parser recurses without a limit.
bool is_too_deep(std::string_view document) {
  constexpr int most_levels = 100;
  int levels = 0;
  for (std::size_t at = 0; at + 1 < document.size() && levels <= most_levels; ++at) {
    const std::string_view pair = document.substr(at, 2);
    if (pair == "</" || pair == "/>") {
      levels = std::max(levels - 1, 0);
    } else if (pair.front() == '<') {
      ++levels;
    }
  }
  return levels > most_levels;
}

}  // namespace

std::optional<XmlElement> parse_xml(const std::string& document) try {
  if (is_too_deep(document)) return std::nullopt;
  std::istringstream stream(document);
  tree::ptree roots;
  tree::read_xml(stream, roots, tree::xml_parser::no_comments);
  return roots.empty() ? std::nullopt : std::optional(element_of(roots.front()));
} catch (const tree::xml_parser_error&) {
  return std::nullopt;
}

#else

std::optional<XmlElement> parse_xml(const std::string&) {
  fail(
      "this Fulgur was built without Boost.PropertyTree, which s3:// needs. Install Boost's headers and build it "
      "again.");
}

#endif

}  // namespace fulgur::detail
