#include "storage/xml.h"

#include "support/checks.h"

namespace fulgur::test {
namespace {

std::optional<detail::XmlElement> xml_of(std::string_view document) {
  return detail::plugin<detail::XmlPlugin>().parse(document);
}

TEST(Xml, KeepsTextAsItIs) {
  const detail::XmlElement root =
      xml_of("<?xml version='1.0'?>\n<R x='1'><A> </A><B>a&amp;&#34;\r\n<!-- b --><![CDATA[<]]></B></R>").value();
  EXPECT_EQ(root.name, "R");
  EXPECT_EQ(root["A"], " ");
  EXPECT_EQ(root["B"], "a&\"\r\n<");
  EXPECT_EQ(root["C"], "");
}

TEST(Xml, MustBeWhole) {
  for (const char* other : {"", "Bad gateway", "<R><A>1</A>", "<R></A>"}) EXPECT_FALSE(xml_of(other)) << other;
}

TEST(Xml, MayNestWithoutEnd) {
  std::string document;
  for (const char* tag : {"<a>", "</a>"}) {
    for (int level = 0; level < 300'000; ++level) document += tag;
  }
  EXPECT_EQ(xml_of(document).value().children.size(), 1);
}

}  // namespace
}  // namespace fulgur::test
