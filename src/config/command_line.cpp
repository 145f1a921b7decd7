#include "config/command_line.h"

#include <algorithm>
#include <filesystem>

#include "base/messages.h"
#include "base/terminal.h"
#include "config/help.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

/// The classes that the option at `route` chooses from, if it does.
const Option* classes_at(const Option& root, std::string_view route) {
  const Option* option = &root;
  for (const std::string_view name : split(route, '.')) {
    option = find_part(*option, name);
    if (!option) return nullptr;
  }
  if (option->kind == Option::Kind::List) option = &option->parts.front();
  return option->kind == Option::Kind::Class ? option : nullptr;
}

void add_file(CommandLine& line, const std::string& route, const std::string& name) {
  const std::string path = name == "-" ? "/dev/stdin" : name;
  line.layers.push_back({.document = read_yaml_file(path), .origin = path, .route = route});
  require(!line.layers.back().document.value.is_null(), "{:?} is empty. Check that it was written, or leave it out.",
          path);
  if (port::is_own_descriptor(path) || !std::filesystem::is_regular_file(path)) line.read_once = path;
}

void add_flag(CommandLine& line, const Option& root, const std::string& flag, const std::optional<std::string>& value) {
  const std::string route = flag.substr(2);
  const std::string_view owner = std::string_view(route).substr(0, route.rfind('.'));
  if (const Option* classes = route.ends_with(".help") ? classes_at(root, owner) : nullptr) {
    line.action = CommandLine::Action::Help;
    line.class_help =
        value ? class_help(find_class(*classes, *value, flag), owner) : join(names_of(*classes), "\n") + '\n';
    return;
  }
  const std::vector<std::string> own{"--config", "--help", "--print_config"};
  const Option* section = find_part(root, route);
  if (const std::string hint = did_you_mean(flag, own); flag != "--config" && !section && !hint.empty()) {
    require(std::ranges::count(own, flag) == 0, "{} takes no value. Leave it out.", flag);
    if (route.find('.') == std::string::npos) fail("{} is not an option.{}", printable(flag), hint);
  }
  require(value.has_value(), "{0} has no value. Write {0} VALUE, also for true and false.", printable(flag));
  if (flag == "--config") return add_file(line, "", *value);
  if (section && section->kind == Option::Kind::Struct && !value->starts_with('{'))
    return add_file(line, route, *value);
  line.layers.push_back({.origin = flag, .route = route, .typed = value});
}

void add_word(CommandLine& line, std::span<const std::string> subcommands, const std::string& word) {
  require(line.subcommands.empty() ||
              (std::ranges::count(subcommands, word) > 0 && std::ranges::count(line.subcommands, word) == 0),
          "{:?} belongs to no flag. Write --name VALUE, with quotes round a value that has spaces.", word);
  require(std::ranges::count(subcommands, word) > 0, "{:?} is not a subcommand. Use one of {}.{}", word,
          join(subcommands), did_you_mean(word, subcommands));
  line.subcommands.push_back(word);
}

}  // namespace

std::optional<std::string> take_flag(std::vector<std::string>& arguments, const std::string& flag) {
  std::optional<std::string> value;
  for (auto word = arguments.begin(); word != arguments.end();) {
    if (word->starts_with(flag + '=')) {
      value = word->substr(flag.size() + 1);
      word = arguments.erase(word);
    } else if (*word == flag) {
      const bool has_value = word + 1 != arguments.end() && !word[1].starts_with("--");
      value = has_value ? word[1] : "";
      word = arguments.erase(word, word + (has_value ? 2 : 1));
    } else {
      ++word;
    }
  }
  return value;
}

CommandLine parse_command_line(const Option& root, std::span<const std::string> subcommands,
                               std::span<const std::string> arguments) {
  CommandLine line;
  for (std::size_t i = 0; i < arguments.size() && line.action != CommandLine::Action::Help; ++i) {
    const std::string word = arguments[i] == "-c" ? "--config" : arguments[i];
    if (word == "--help" || word == "-h") {
      line.action = CommandLine::Action::Help;
    } else if (word == "--print_config") {
      line.action = CommandLine::Action::PrintConfig;
    } else if (!word.starts_with("--") || word.size() == 2 || word[2] == '=') {
      add_word(line, subcommands, word);
    } else if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      add_flag(line, root, word.substr(0, equals), word.substr(equals + 1));
    } else {
      const bool has_value = i + 1 < arguments.size() && !arguments[i + 1].starts_with("--");
      add_flag(line, root, word, has_value ? std::optional(arguments[++i]) : std::nullopt);
    }
  }
  require(!line.subcommands.empty() || line.action != CommandLine::Action::Run,
          "there is no subcommand. Use one of {}, or --help.", join(subcommands));
  return line;
}

}  // namespace fulgur::detail
