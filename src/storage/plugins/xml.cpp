#include "storage/xml.h"

#include <pugixml.hpp>

namespace fulgur::detail {
namespace {

XmlElement element_of(pugi::xml_node node, int levels) {
  XmlElement element{node.name()};
  for (const pugi::xml_node child : node) {
    element.text += child.value();
    if (child.type() == pugi::node_element && levels > 0) element.children.push_back(element_of(child, levels - 1));
  }
  return element;
}

std::optional<XmlElement> parse(std::string_view document) {
  // An object's key may be all blanks, or have a carriage return.
  constexpr unsigned verbatim = pugi::parse_cdata | pugi::parse_escapes | pugi::parse_ws_pcdata;
  pugi::xml_document tree;
  if (!tree.load_buffer(document.data(), document.size(), verbatim, pugi::encoding_utf8)) return std::nullopt;
  return element_of(tree.document_element(), 8);
}

}  // namespace

extern "C" const XmlPlugin fulgur_xml{parse};

}  // namespace fulgur::detail
