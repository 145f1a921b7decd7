#include "config/yaml_reader.h"

#include <cmath>

#include "base/text.h"
#include "config/json.h"
#include "config/yaml.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

using detail::parse_yaml;
using detail::text;

Value read(std::string_view yaml) { return parse_yaml(yaml, "run.yaml").value; }
std::string as_json(std::string_view yaml) { return detail::to_json(read(yaml)); }

TEST(YamlReader, PlainScalarsGetTheirTypes) {
  const Value::Dict cases{{"1e-3", 0.001},
                          {"1.E+2", 100.0},
                          {".5", 0.5},
                          {"-.inf", -HUGE_VAL},
                          {"+3", 3},
                          {"010", 10},
                          {"-0x1F", -31},
                          {"0o17", 15},
                          {"10_000", 10'000},
                          {"True", true},
                          {"off", false},
                          {"yes", true},
                          {"~", {}},
                          {"Null", {}},
                          {"", {}},
                          {"!!str 1", "1"},
                          {"'1'", "1"},
                          {"\"null\"", "null"},
                          {"!!float 1", 1.0},
                          {"!!null ~", {}},
                          {"-9223372036854775808", INT64_MIN},
                          {"9223372036854775808", 0x1p63}};
  for (const auto& [spelling, value] : cases) EXPECT_EQ(*read("x: " + spelling).find("x"), value) << spelling;
  EXPECT_TRUE(std::isnan(*read(".NaN").get_if<double>()));
}

TEST(YamlReader, WhatOnlyLooksLikeANumberStaysText) {
  for (const std::string word :
       {"00:12:00:00", "12:30", "2024-01-01", "1.2.3", "16-mixed", "inf", "nan", "n",  "y",   "1e",
        "1e999",       "0x",    "0x-1",       "--1",   "+-1",      ".",   "._1", "_1", "0,5", "None"}) {
    EXPECT_EQ(*read("x: " + word).find("x"), word);
  }
  EXPECT_EQ(*read("x: \"00:12:00:00\"").find("x"), "00:12:00:00");
}

TEST(YamlReader, FilesAsEditorsSaveThemReadLikeCleanOnes) {
  const auto clean = parse_yaml("path: données/数据\nnote: |\n  a\n  b\nlr: 0.1\n", "");
  ASSERT_EQ(*clean.value.find("path"), "données/数据");
  const std::u16string wide = u"\uFEFFpath: données/数据\r\nnote: |\r\n  a\r\n  b\r\nlr: 0.1\r\n";
  for (const std::string& saved :
       {std::string("\xEF\xBB\xBFpath: données/数据\r\nnote: |\r\n  a\r\n  b\r\nlr: 0.1\r\n"),
        std::string("path:\t'données/数据'  # here\nnote: |\n  a\n  b\nlr: 1e-1"),
        std::string("path: données/数据\rnote: |\r  a\r  b\rlr: 0.1\r"),
        std::string(reinterpret_cast<const char*>(wide.data()), 2 * wide.size())}) {
    const auto document = parse_yaml(saved, "");
    EXPECT_EQ(document.value, clean.value) << saved;
    EXPECT_EQ(document.lines, clean.lines) << saved;
  }
}

TEST(YamlReader, NothingIsNull) {
  for (const char* yaml : {"", "\n", "# only a comment\n", "---\n", "\xEF\xBB\xBF"}) EXPECT_TRUE(read(yaml).is_null());
}

TEST(YamlReader, OneDocumentMayHaveItsMarkers) { EXPECT_EQ(as_json("%YAML 1.1\n---\na: 1\n...\n"), R"({"a":1})"); }

TEST(YamlReader, ReadsWhatIsWritten) {
  const Value written = Value::Dict{{"z", Value::List{1, 1e-5, "007", "no", "", "a\nb: \"c\"", Value(), Value::Dict()}},
                                    {"<<", "é\u00A0\u0085"},
                                    {"1", true}};
  EXPECT_EQ(read(detail::to_yaml(written)), written);
}

TEST(YamlReader, OwnKeysWinOverMergedOnesAndEarlierOverLater) {
  const Value merged = *read("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  <<: [*a, *b]\n  x: 3\n  w: *a\n").find("c");
  EXPECT_EQ(detail::to_json(merged), R"({"w":{"x":1,"y":1},"x":3,"y":1,"z":2})");
  EXPECT_ERROR("run.yaml:2: \"<<\" merges dicts only", read("a: 1\n<<: 3\n"));
}

TEST(YamlReader, GivesLinesAndSpellingsByPath) {
  const auto document = parse_yaml(R"(# A run.
base: &base
  mode: min
callbacks:
  - class_path: "EarlyStopping"
    init_args:
      <<: *base
      monitor:
        val_loss
version: 007
)",
                                   "");
  EXPECT_THAT(document.lines, ElementsAre(Pair("", 2), Pair("base", 2), Pair("base.mode", 3), Pair("callbacks", 4),
                                          Pair("callbacks.0", 5), Pair("callbacks.0.class_path", 5),
                                          Pair("callbacks.0.init_args", 6), Pair("callbacks.0.init_args.mode", 3),
                                          Pair("callbacks.0.init_args.monitor", 8), Pair("version", 10)));
  EXPECT_EQ(*document.value.find("version"), 7);
  EXPECT_EQ(document.spellings.at("version"), "007");
  EXPECT_FALSE(document.spellings.contains("callbacks.0.class_path"));
}

TEST(YamlReader, LightningsTuplesAreLists) { EXPECT_EQ(as_json("!!python/tuple\n- 1\n- 2\n"), "[1,2]"); }

TEST(YamlReader, MistakesNameFileAndLine) {
  EXPECT_ERROR("run.yaml:4: the key \"lr\" is already on line 2", read("a:\n  lr: 1\n  b: 2\n  'lr': 3\n"));
  EXPECT_ERROR("run.yaml:2: a second document", read("a: 1\n---\na: 2\n"));
  EXPECT_ERROR("run.yaml:2: this is not valid YAML", read("a: 1\nb: c: d\n"));
  EXPECT_ERROR("run.yaml:1: this is not valid YAML", read("a: *nowhere\n"));
  EXPECT_ERROR("run.yaml:2: this is not valid YAML: the line is indented with a tab", read("a:\n\tb: 1\n"));
  EXPECT_ERROR("non-breaking spaces", read("a:\u00A01\nb: 2\n"));
  EXPECT_ERROR("fence of Markdown", read("```yaml\na: 1\n```\n"));
  EXPECT_ERROR("run.yaml:1: this alias is inside its own anchor", read("a: &a [*a]\n"));
  EXPECT_ERROR("run.yaml:1: a key here is a list or a dict", read("filename: {{epoch}}\n"));
  EXPECT_ERROR("run.yaml:1: the tag \"!!python/object:a.B\"", read("a: !!python/object:a.B {x: 1}\n"));
  EXPECT_ERROR("run.yaml:1: the tag \"!!int\"", read("a: !!int x\n"));
  EXPECT_ERROR("run.yaml:2: \"caf\\xe9\" is not UTF-8", read("a: 1\nb: caf\xE9\n"));
}

TEST(YamlReader, AnOpenQuoteDoesNotSwallowTheRest) {
  for (const char* yaml : {"a: \"x\nb: 1\n", "a: 'x\nb: 1\n", "a: 'x\r\nb: 1\r\n  ", "a: \"x\nb: 1"}) {
    EXPECT_ERROR("a quote is never closed", read(yaml)) << yaml;
  }
}

/// Each level uses the one before it ten times, as `pattern` says.
std::string multiplying(const std::string& first, std::string_view open, std::string_view close, int levels) {
  std::string yaml = "a0: &a0 " + first + '\n';
  for (int i = 1; i <= levels; ++i) {
    yaml += text("a{0}: &a{0} {1}{2}{3}\n", i, open, detail::join(std::vector(10, text("*a{}", i - 1))), close);
  }
  return yaml;
}

TEST(YamlReader, AliasesCantMultiplyBeyondTheLimits) {
  EXPECT_ERROR("limit of 100000 values", read(multiplying("x", "[", "]", 30)));
  EXPECT_ERROR("limit of 16 MiB", read(multiplying(std::string(100'000, 'x'), "[", "]", 4)));
  EXPECT_EQ(detail::to_json(*read(multiplying("{x: 1}", "{<<: [", "]}", 30)).find("a30")), R"({"x":1})");
}

TEST(YamlReader, NestingAndSizeHaveLimits) {
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(as_json(nested(64)), nested(64));
  EXPECT_ERROR("limit of 64 levels", read(nested(65)));
  EXPECT_ERROR("limit of 64 levels", read(nested(100'000)));
  std::string chain = "a0: &a0 x\n";
  for (int i = 1; i < 1000; ++i) chain += text("a{0}: &a{0} [*a{1}]\n", i, i - 1);
  EXPECT_ERROR("limit of 64 levels", read(chain));
  EXPECT_ERROR("run.yaml: it is larger than the limit of 1 MiB", read(std::string(detail::max_yaml_bytes + 1, '#')));
}

TEST(YamlReader, FilesAreNamedInErrors) {
  const Scratch root;
  write_file(root / "größe.yaml", "a: 1\na: 2\n");
  EXPECT_ERROR("größe.yaml:2: the key", detail::read_yaml_file(root / "größe.yaml"));
  EXPECT_ERROR("missing.yaml\": No such file", detail::read_yaml_file(root / "missing.yaml"));
  EXPECT_ERROR("Is a directory", detail::read_yaml_file(root.path()));
  EXPECT_ERROR("limit of 1 MiB", detail::read_yaml_file("/dev/zero"));
}

}  // namespace
}  // namespace fulgur::test
