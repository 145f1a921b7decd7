#include "loggers/png.h"

#include "support/checks.h"

namespace fulgur::test {
namespace {

TEST(Png, HasTheColourTypeOfItsChannels) {
  constexpr std::size_t place = 25;
  std::string types;
  for (const int channels : {1, 2, 3, 4})
    types += detail::encode_png(
                 {.bytes = std::vector<std::uint8_t>(channels), .channels = channels, .height = 1, .width = 1})
                 .at(place);
  EXPECT_THAT(types, ElementsAre(0, 4, 2, 6));
}

TEST(Png, HasSidesOfUpToAMillionPixels) {
  const auto row_of = [](std::int64_t width) {
    return detail::encode_png({.bytes = std::vector<std::uint8_t>(width), .channels = 1, .height = 1, .width = width});
  };
  EXPECT_THAT(row_of(1'000'000), HasSubstr("IEND"));
  EXPECT_ERROR("Keep each side to 1000000", row_of(1'000'001));
}

}  // namespace
}  // namespace fulgur::test
