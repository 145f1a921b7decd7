#include <array>
#include <cmath>

#include <rapidcheck.h>
#include <yaml-cpp/yaml.h>

#include <fulgur/config/to_value.h>

#include "config/yaml.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

enum class Activation { Relu, Gelu };

struct Encoder {
  Activation activation = Activation::Gelu;
  std::vector<int> widths{64, 32};
};

struct Settings {
  std::array<double, 2> betas{0.9, 1};
  bool bias = true;
  std::optional<int> depth{};
  float dropout = 0.1F;
  Encoder encoder{};
  std::filesystem::path folder = "data/é";
  Amount limit = 0.5;
  double lr = 1e-5;
  Duration patience = "00:00:01:00";
  std::map<std::string, int> sizes{};
};

TEST(Hyperparameters, AStructBecomesYamlUnderItsFieldNames) {
  EXPECT_EQ(detail::to_yaml(detail::to_value(Settings())), R"(betas:
  - 0.9
  - 1.0
bias: true
depth: null
dropout: 0.1
encoder:
  activation: Gelu
  widths:
    - 64
    - 32
folder: "data/é"
limit: 0.5
lr: 1.0e-05
patience:
  seconds: 60.0
sizes: {}
)");
}

TEST(Hyperparameters, AnEnumWithoutANameIsItsNumber) {
  EXPECT_EQ(detail::to_value(static_cast<Activation>(7)), Value(7));
}

TEST(Yaml, TextThatLooksLikeAnotherTypeIsQuoted) {
  for (const std::string word : {"no", "True", "null", "~", "1e3", "0x10", "2024-01-01", ".inf", "", "a: b", "!tag"}) {
    EXPECT_EQ(detail::to_yaml(word), '"' + word + "\"\n");
  }
  EXPECT_EQ(detail::to_yaml(Value::List{NAN, -INFINITY}), "- .nan\n- -.inf\n");
}

TEST(Yaml, AnyKeyAndTextReadBack) {
  const auto ascii = rc::gen::container<std::string>(rc::gen::inRange<char>(1, 127));
  EXPECT_TRUE(rc::check([&] {
    const std::string key = *ascii;
    const std::string text = *ascii;
    RC_ASSERT(YAML::Load(detail::to_yaml(Value::Dict{{key, text}}))[key].as<std::string>() == text);
  }));
}

}  // namespace
}  // namespace fulgur::test
