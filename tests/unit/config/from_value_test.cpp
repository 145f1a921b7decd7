#include <set>

#include <fulgur/config/option.h>

#include "config/yaml_reader.h"
#include "support/checks.h"

namespace fulgur::test::from_value {

enum class Pooling { Off, MinMax };

struct Block {
  double dropout = 0.5;
  std::int8_t heads = 4;
};

struct Net {
  std::pair<Amount, Duration> budget{1, "00:00:01:00"};
  std::optional<Block> head = Block{.dropout = 0.25};
  std::vector<std::optional<Amount>> limits{};
  std::map<int, std::set<Pooling>> poolings{};
};

namespace {

Value yaml(std::string_view content) { return detail::parse_yaml(content, "test").value; }

TEST(FromValue, BothSpellingsGiveTheSameStruct) {
  const Value stored =
      yaml(R"({budget: [0.5, {seconds: 90.0}], head: null, limits: [null, 2], poolings: {3: [MinMax]}})");
  const Value config = yaml(R"({budget: [0.5, "0:01:30"], head: null, limits: [null, 2], poolings: {3: [min_max]}})");
  EXPECT_EQ(detail::to_value(detail::read_new<Net>(stored, "net")), stored);
  EXPECT_EQ(detail::to_value(detail::read_options<Net>(config)), stored);
}

TEST(FromValue, AFieldThatIsLackingKeepsItsDefaultAlsoWithinAnOptional) {
  const auto net = detail::read_new<Net>(yaml("{head: {heads: 1}, unknown: 1}"), "net");
  EXPECT_EQ(net.head->heads, 1);
  EXPECT_EQ(net.head->dropout, 0.25);
}

TEST(FromValue, AnErrorNamesThePlace) {
  EXPECT_ERROR(R"(net.poolings.3[1] is "x", but must be one of Off, MinMax)",
               detail::read_new<Net>(yaml("poolings: {3: ['Off', x]}"), "net"));
  EXPECT_ERROR("net.budget[1] is 2, but must be a duration", detail::read_new<Net>(yaml("budget: [1, 2]"), "net"));
}

}  // namespace
}  // namespace fulgur::test::from_value
