#include "config/command_line.h"

#include <functional>
#include <limits>
#include <map>

#include "config/help.h"
#include "config/yaml.h"
#include "support/checks.h"

namespace fulgur::test::command_line {

using detail::Option;

enum class Pooling { Off, MinMax };

struct Block {
  double dropout = 0.5;
  std::int8_t heads = 4;
};

struct Net {
  std::array<double, 2> betas{0.9, 0.99};
  std::vector<Block> blocks{};
  Block encoder{.dropout = 0.25};
  std::optional<Block> head{};
  std::function<void()> hook{};
  std::size_t limit = std::numeric_limits<std::size_t>::max();
  float lr = 0.1F;
  std::string name = "net";
  std::optional<Duration> patience{};
  Pooling pooling = Pooling::MinMax;
  Amount share = 1.0;
  std::vector<int> sizes{8};
  std::map<std::int64_t, std::string> stages{};
  std::optional<std::int64_t> width = 3;

  static constexpr auto meanings = R"(
    lr: The step: small
    encoder: The first block)";
};

struct Misexplained {
  int depth = 0;
  static constexpr auto meanings = "dept: Layers";
};

namespace {

class CommandLineTest : public ::testing::Test {
 protected:
  CommandLineTest() {
    Option classes{.kind = Option::Kind::Class, .type = "class"};
    for (const char* name : {"Stopper", "Saver"}) {
      Option& added = classes.parts.emplace_back(detail::describe(Block()));
      added.lacking = {{"rank", 0}};
      added.name = name;
      added.nulls_reset = true;
    }
    add_field(root, "model", detail::describe(Net()));
    add_field(root, "callbacks", list_option(classes, {}));
  }

  detail::CommandLine parse(const std::vector<std::string>& arguments) const {
    return parse_command_line(root, subcommands, arguments);
  }

  Value config(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), "fit");
    return resolve(root, parse(flags).layers, subcommands, "fit");
  }

  Net net(const std::vector<std::string>& flags) const {
    return detail::read_options<Net>(*config(flags).find("model"));
  }

  std::string file(const std::string& content, const std::string& name = "run.yaml") const {
    write_file(folder / name, content);
    return folder / name;
  }

  static Value yaml(std::string_view content) { return detail::parse_yaml(content, "expected").value; }

  Scratch folder;
  Option root = detail::struct_option();
  std::vector<std::string> subcommands{"fit", "test"};
};

TEST_F(CommandLineTest, FlagsReachEveryKindOfField) {
  const Net set =
      net({"--model.lr=1e-3", "--model.betas", "[0.5, 1]", "--model.encoder.heads", "-2", "--model.head.heads=7",
           "--model.patience=00:01:00:30", "--model.pooling=off", "--model.share=1", "--model.sizes+=16",
           "--model.stages.3=late", "--model.width=null", "--model.blocks+={heads: 1}", "--model.blocks.dropout=0"});
  EXPECT_EQ(set.lr, 1e-3F);
  EXPECT_THAT(set.betas, ElementsAre(0.5, 1.0));
  EXPECT_EQ(set.encoder.heads, -2);
  EXPECT_EQ(set.encoder.dropout, 0.25);
  EXPECT_EQ(set.head->heads, 7);
  EXPECT_EQ(set.patience->seconds(), 3630);
  EXPECT_EQ(set.pooling, Pooling::Off);
  EXPECT_EQ(set.share, Amount(1));
  EXPECT_THAT(set.sizes, ElementsAre(8, 16));
  EXPECT_THAT(set.stages, ElementsAre(Pair(3, "late")));
  EXPECT_EQ(set.width, std::nullopt);
  EXPECT_EQ(set.blocks.at(0).heads, 1);
  EXPECT_EQ(set.blocks.at(0).dropout, 0);
  EXPECT_EQ(set.limit, std::numeric_limits<std::size_t>::max());
}

TEST_F(CommandLineTest, TextStaysAsItWasWritten) {
  for (const std::string name : {"007", "no", "1e3", "{epoch}-{step}", "", "a=b"}) {
    EXPECT_EQ(net({"--model.name=" + name}).name, name);
  }
  EXPECT_EQ(net({"-c", file("model: {name: 1.10}")}).name, "1.10");
}

TEST_F(CommandLineTest, NumbersMayBeInQuotes) {
  const Net set = net({"-c", file(R"(model: {lr: "0.5", share: "2"})")});
  EXPECT_EQ(set.lr, 0.5F);
  EXPECT_EQ(set.share, Amount(2));
}

TEST_F(CommandLineTest, LaterFilesAndFlagsWin) {
  const std::string first = file("model: {lr: 1, name: first, width: 1}", "a.yaml");
  const std::string second = file("fit: {model: {width: 9}}\ntest: {model.lr: 5}\nmodel: {name: second, width: 2}");
  const Net set =
      net({"--model.lr=7", "--config", first, "--config=" + second, "--model", file("sizes: []", "m.yaml")});
  EXPECT_EQ(set.lr, 1);
  EXPECT_EQ(set.name, "second");
  EXPECT_EQ(set.width, 9);
  EXPECT_THAT(set.sizes, IsEmpty());
}

TEST_F(CommandLineTest, ASavedConfigResolvesToItself) {
  const Value saved = config({"--model.name=null?", "--model.patience={milliseconds: 1500}", "--model.stages={1: on}",
                              "--model.share=1.0", "--callbacks+=Saver", "--model.pooling=Off"});
  EXPECT_EQ(config({"-c", file(detail::to_yaml(saved))}), saved);
}

TEST_F(CommandLineTest, ClassesTakeTheFlagsThatFollowThem) {
  const std::string first = file(R"(
callbacks:
  init_args: {heads: 1, dropout: null, rank: 0.0}
  class_path: lightning.pytorch.callbacks.Stopper)");
  EXPECT_EQ(*config({"-c", first, "--callbacks+=Saver", "--callbacks.heads=2", "--callbacks.init_args.dropout=1"})
                 .find("callbacks"),
            yaml("[{class_path: Stopper, init_args: {dropout: 0.5, heads: 1}},"
                 " {class_path: Saver, init_args: {dropout: 1.0, heads: 2}}]"));
}

TEST_F(CommandLineTest, AMistakeInAFileNamesItsLineAndKey) {
  const auto error = [&](const std::string& content) { return error_of([&] { config({"-c", file(content)}); }); };
  EXPECT_THAT(error("model:\n  lr: 1\n  nmae: x"),
              HasSubstr(R"(run.yaml:3: model.nmae is not an option. Did you mean "name"?)"));
  EXPECT_THAT(error("width: 1"), HasSubstr(R"(Did you mean "model.width"?)"));
  EXPECT_THAT(error("model:\n  sizes:\n  - 1\n  - x"),
              HasSubstr(R"(run.yaml:4: model.sizes.1 is "x", but must be a whole)"));
  EXPECT_THAT(error("model:\n  lr:"), HasSubstr("run.yaml:2: model.lr is null, but must be a number"));
  EXPECT_THAT(error("test: {model: {lr: x}}"), HasSubstr("run.yaml:1: test.model.lr is"));
  EXPECT_THAT(error("callbacks:\n- class_path: Savr"), HasSubstr(R"(Did you mean "Saver"?)"));
  EXPECT_THAT(error("callbacks:\n- class_path: other.Saver"), HasSubstr("run.yaml:2: callbacks.0.class_path is"));
  EXPECT_THAT(error("callbacks:\n- class_path: Saver\n  heads: 1"), HasSubstr("Put it under init_args"));
  EXPECT_THAT(error("callbacks: [{class_path: Saver, init_args: {rank: 1}}]"), HasSubstr("leave it at 0"));
  EXPECT_THAT(error(""), HasSubstr("is empty"));
  EXPECT_THAT(error("- a"), HasSubstr("must be a dict"));
}

TEST_F(CommandLineTest, OneValueIsAListOfOne) {
  EXPECT_EQ(config({"--model.sizes=3"}), config({"--model.sizes=[3]"}));
  EXPECT_EQ(config({"--model.blocks={heads: 1}", "--model.blocks={dropout: 0}"}),
            config({"--model.blocks=[{dropout: 0}]"}));
  for (const char* flag : {"--model.sizes=3,3", "--model.sizes=null", "--model.sizes="})
    EXPECT_ERROR("must be a list, in brackets", config({flag}));
}

TEST_F(CommandLineTest, AMistakeInAFlagNamesIt) {
  EXPECT_ERROR("--model.encoder.heads is 300, but must be a number within", config({"--model.encoder.heads=300"}));
  EXPECT_ERROR("--model.limit is -2, but must be 0 or more", config({"--model.limit=-2"}));
  EXPECT_ERROR("must be one of off, min_max", config({"--model.pooling=1"}));
  EXPECT_ERROR("must be a list of 2", config({"--model.betas=[1]"}));
  EXPECT_ERROR("must be a duration", config({"--model.patience=5"}));
  EXPECT_ERROR(R"(Did you mean "hours"?)", config({"--model.patience={hour: 5}"}));
  EXPECT_ERROR("must be a whole number", config({"--model.stages={x: y}"}));
  EXPECT_ERROR("can't set hook", config({"--model.hook=f"}));
  EXPECT_ERROR("is not a list", config({"--model.lr+=1"}));
  EXPECT_ERROR("lr has none within it", config({"--model.lr.x=1"}));
  EXPECT_ERROR("Add one first", config({"--callbacks.heads=1"}));
  EXPECT_ERROR("--model.lr has no value", config({"--model.lr", "--model.width=1"}));
  EXPECT_ERROR(R"(Did you mean "--print_config"?)", config({"--print-config"}));
  EXPECT_ERROR("belongs to no flag", config({"--model.name", "a", "b"}));
  EXPECT_ERROR(R"(Did you mean "fit"?)", parse({"fitt"}));
  EXPECT_ERROR("there is no subcommand", parse({}));
}

TEST_F(CommandLineTest, HelpGivesTypesDefaultsAndMeanings) {
  EXPECT_THAT(flags_help(root, config({"--model.width=5"})),
              AllOf(HasSubstr("  --model.lr  (float; default: 0.1)\n      The step: small\n"),
                    HasSubstr("The first block\n  --model.encoder.dropout  (float; default: 0.25)\n"),
                    HasSubstr("--model.width  (int, or null; default: 5)"),
                    HasSubstr("(off | min_max; default: min_max)"), Not(HasSubstr("hook"))));
  EXPECT_THAT(*parse({"--callbacks.help", "Saver"}).class_help, HasSubstr("--callbacks.heads  (int; default: 4)"));
  EXPECT_ERROR(R"(Did you mean "depth"?)", detail::describe(Misexplained()));
}

}  // namespace
}  // namespace fulgur::test::command_line
