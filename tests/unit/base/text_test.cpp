#include "base/text.h"

#include <cmath>

#include "config/json.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

TEST(Utf8, HasCharactersOfEachLength) {
  EXPECT_EQ(detail::decode_utf8("aé€🔥"), U"aé€🔥");
  EXPECT_EQ(detail::encode_utf8(U"aé€🔥"), "aé€🔥");
  for (const char32_t none : {0xD800, 0x110000}) EXPECT_FALSE(detail::is_utf8(detail::encode_utf8({&none, 1})));
}

// Stored names depend on how many bytes one U+FFFD stands for.
TEST(Utf8, IsMendedAsJsonMendsIt) {
  constexpr std::string_view edges = "a\x80\x8F\x90\x9F\xA0\xBF\xC0\xC2\xE0\xED\xEF\xF0\xF4\xF5";
  for (std::size_t choice = 0; choice < 1U << 16U; ++choice) {
    std::string bytes;
    for (const unsigned shift : {0, 4, 8, 12}) bytes += edges.substr(choice >> shift & 15U, 1);
    const std::string mended = *detail::parse_json(detail::to_json(bytes), 1).get_if<std::string>();
    ASSERT_EQ(detail::as_utf8(bytes), mended) << testing::PrintToString(bytes);
    ASSERT_EQ(detail::is_utf8(bytes), mended == bytes);
  }
}

TEST(ParseNumber, TakesADoubleThatIsTooSmallAsZeroAndRefusesOneTooLarge) {
  EXPECT_EQ(detail::parse_number<double>("5e-324"), 5e-324);
  EXPECT_EQ(detail::parse_number<double>("1e-99999"), 0);
  EXPECT_TRUE(std::signbit(detail::parse_number<double>("-1e-400").value()));
  for (const char* other : {"", "1e309", "-1e309", "+1", " 1", "1 ", "1e", "0x1", "1e-400x"})
    EXPECT_EQ(detail::parse_number<double>(other), std::nullopt) << other;
  EXPECT_EQ(detail::parse_number<double>("1e3", std::chars_format::fixed), std::nullopt);
}

}  // namespace
}  // namespace fulgur::test
