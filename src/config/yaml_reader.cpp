#include "config/yaml_reader.h"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <sstream>
#include <system_error>
#include <vector>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "base/location.h"
#include "base/messages.h"
#include "base/terminal.h"

namespace fulgur::detail {
namespace {

/// The tags that yaml-cpp gives to nodes that have none in the file.
constexpr std::string_view plain_tag = "?";
constexpr std::string_view quoted_tag = "!";

/// The error starts with the line, and `parse_yaml` puts the source before it.
template <class... Args>
void check(bool condition, int line, fmt::format_string<const Args&...> pattern, const Args&... args) {
  if (!condition) fail("{}: {}", line, text(pattern, args...));
}

void check_depth(std::size_t depth, int line) {
  check(depth <= max_yaml_depth, line, "it nests deeper than the limit of {} levels. Flatten it.", max_yaml_depth);
}

void check_count(std::size_t values, int line) {
  check(values <= max_yaml_values, line,
        "it has more than the limit of {} values, with those that aliases stand for. Keep data in a file of its own.",
        max_yaml_values);
}

struct Node;

/// A use of a node. Aliases share their anchor's node, so nothing is copied before the limits can be checked.
struct Child {
  int line;
  const Node* node;
  const Node* key = nullptr;
};

struct Node {
  enum class Kind { Scalar, List, Dict };

  Kind kind = Kind::Scalar;
  std::string spelling{};
  bool plain = false;
  Value scalar{};
  std::vector<Child> children{};
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

std::optional<Value> number_of(std::string digits) {
  const std::string sign = digits.starts_with('-') ? "-" : "";
  if (digits.find_first_of("+-") == 0) digits.erase(0, 1);
  if (is_one_of(digits, {".inf", ".Inf", ".INF"})) return *parse_number<double>(sign + "inf");
  if (digits.find_first_of("0123456789.") != 0 || digits.starts_with("._")) return std::nullopt;
  std::erase(digits, '_');
  if (digits.starts_with("0x") || digits.starts_with("0o")) {
    if (digits.find('-') != std::string::npos) return std::nullopt;
    return parse_number<std::int64_t>(sign + digits.substr(2), digits[1] == 'x' ? 16 : 8);
  }
  if (const auto whole = parse_number<std::int64_t>(sign + digits)) return *whole;
  return parse_number<double>(sign + digits);
}

std::string short_tag(const std::string& tag) {
  constexpr std::string_view standard = "tag:yaml.org,2002:";
  return tag.starts_with(standard) ? "!!" + tag.substr(standard.size()) : tag;
}

void check_tag(bool fits, const std::string& tag, int line) {
  check(fits, line, "the tag {:?} is unknown, or doesn't fit its value. Write the value without a tag.", tag);
}

Value tagged_scalar(const std::string& tag, const std::string& spelling, int line) {
  if (tag == quoted_tag || tag == "!!str") return spelling;
  Value value = plain_yaml_scalar(spelling);
  const auto* whole = value.get_if<std::int64_t>();
  if (tag == "!!float" && whole) return static_cast<double>(*whole);
  check_tag(tag == plain_tag || (tag == "!!int" && whole != nullptr) ||
                (tag == "!!float" && value.get_if<double>() != nullptr) ||
                (tag == "!!bool" && value.get_if<bool>() != nullptr) || (tag == "!!null" && value.is_null()),
            tag, line);
  return value;
}

/// Turns the parser's events into nodes. yaml-cpp's own tree would hide duplicate keys.
class TreeBuilder : public YAML::EventHandler {
 public:
  const Child* root() const { return top_.children.empty() ? nullptr : &top_.children.front(); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    check(root() == nullptr, mark.line + 1, "a second document starts here. Keep one in each file.");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({mark.line + 1, &nodes_.emplace_back(Node{.spelling = "null"})}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    check(anchors_.contains(anchor), mark.line + 1, "this alias is inside its own anchor. Remove it.");
    add({mark.line + 1, anchors_.at(anchor)}, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    const int line = mark.line + 1;
    check(is_utf8(value), line, "{:?} is not UTF-8. Save the file as UTF-8.", value.substr(0, 100));
    Node node{.spelling = value, .plain = tag == plain_tag, .scalar = tagged_scalar(short_tag(tag), value, line)};
    add({line, &nodes_.emplace_back(std::move(node))}, anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    // Lightning writes tuples into hparams.yaml with their tag.
    const std::string name = short_tag(tag);
    check_tag(name == plain_tag || name == "!!seq" || name == "!!python/tuple", name, mark.line + 1);
    open(Node::Kind::List, mark.line + 1, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    check_tag(tag == plain_tag || short_tag(tag) == "!!map", short_tag(tag), mark.line + 1);
    open(Node::Kind::Dict, mark.line + 1, anchor);
  }
  void OnMapEnd() override {
    std::vector<Child>& children = open_.back().node->children;
    children = merged(paired(children));
    close();
  }

 private:
  struct Open {
    int line;
    Node* node;
    YAML::anchor_t anchor;
  };

  void open(Node::Kind kind, int line, YAML::anchor_t anchor) {
    check_depth(open_.size(), line);
    open_.push_back({line, &nodes_.emplace_back(Node{.kind = kind}), anchor});
  }

  void close() {
    const Open last = open_.back();
    open_.pop_back();
    add({last.line, last.node}, last.anchor);
  }

  void add(Child child, YAML::anchor_t anchor) {
    check_count(nodes_.size() / 2, child.line);  // Up to half of the nodes are keys.
    if (anchor != YAML::NullAnchor) anchors_[anchor] = child.node;
    open_.back().node->children.push_back(child);
  }

  /// A dict's entries, from its keys and values in turn.
  static std::vector<Child> paired(const std::vector<Child>& children) {
    std::vector<Child> entries;
    std::map<std::string_view, int> seen;
    for (std::size_t i = 0; i + 1 < children.size(); i += 2) {
      const Child& key = children[i];
      check(key.node->kind == Node::Kind::Scalar, key.line,
            "a key here is a list or a dict. If its brackets or braces are meant as text, put it in quotes.");
      const auto [first, is_new] = seen.emplace(key.node->spelling, key.line);
      check(is_new, key.line, "the key {:?} is already on line {}. Remove one of the two.", first->first,
            first->second);
      entries.push_back({key.line, children[i + 1].node, key.node});
    }
    return entries;
  }

  /// A dict's own keys win over merged ones, and of those the earlier win.
  std::vector<Child> merged(const std::vector<Child>& entries) {
    std::set<std::string_view> taken;
    for (const Child& entry : entries) taken.insert(entry.key->spelling);
    std::vector<Child> result;
    for (const Child& entry : entries) {
      if (!entry.key->plain || entry.key->spelling != "<<") {
        result.push_back(entry);
        continue;
      }
      for (const Child& source : entry.node->kind == Node::Kind::List ? entry.node->children : std::vector{entry}) {
        check(source.node->kind == Node::Kind::Dict, source.line,
              R"("<<" merges dicts only. Give it an alias of one, such as *defaults, or a list of those.)");
        check_count(merged_values_ += source.node->children.size() + 1, source.line);
        for (const Child& offered : source.node->children) {
          if (taken.insert(offered.key->spelling).second) result.push_back(offered);
        }
      }
    }
    return result;
  }

  std::deque<Node> nodes_;
  /// Its only child is the document.
  Node top_;
  std::vector<Open> open_{{0, &top_, YAML::NullAnchor}};
  std::map<YAML::anchor_t, const Node*> anchors_;
  std::size_t merged_values_ = 0;
};

/// Writes nodes out as values, and notes their places in `document`.
struct Expansion {
  YamlDocument& document;
  std::size_t values = 0;
  std::size_t bytes = 0;

  Value expand(const Child& place, const std::string& path, std::size_t depth) {
    const Node& node = *place.node;
    check_count(++values, place.line);
    check((bytes += path.size() + node.spelling.size()) <= max_expanded_yaml_bytes, place.line,
          "with its aliases and paths written out, it is larger than the limit of {} MiB. Keep data in a file of its "
          "own.",
          max_expanded_yaml_bytes >> 20U);
    document.lines[path] = place.line;
    if (node.plain) document.spellings[path] = node.spelling;
    if (node.kind == Node::Kind::Scalar) return node.scalar;

    check_depth(depth + 1, place.line);
    const std::string stem = depth == 0 ? "" : path + '.';
    if (node.kind == Node::Kind::List) {
      Value::List items;
      for (const Child& item : node.children)
        items.push_back(expand(item, stem + std::to_string(items.size()), depth + 1));
      return items;
    }
    Value::Dict entries;
    for (const Child& entry : node.children) {
      entries.emplace_back(entry.key->spelling, expand(entry, stem + entry.key->spelling, depth + 1));
    }
    return entries;
  }
};

/// yaml-cpp takes no lone CR for a line's end, and lets a quote that is never closed run to the end of the last line
/// without complaint, unless a marker ends the document. UTF-16, which has zero bytes, is left to it as it is.
std::string prepared(std::string content) {
  if (content.find('\0') != std::string::npos) return content;
  for (std::size_t i = 0; i < content.size(); ++i) {
    if (content[i] == '\r' && content[i + 1] != '\n') content[i] = '\n';
  }
  const std::string_view lines = std::string_view(content).substr(0, content.find_last_not_of(" \t") + 1);
  return lines.ends_with('\n') ? text("{}...\n", lines) : content;
}

/// The parser's own words don't point to characters that can't be seen.
std::string diagnosis(const YAML::Exception& error, std::string_view content) {
  if (error.msg == YAML::ErrorMsg::DOC_IN_SCALAR || error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
    return "a quote is never closed. Look for it on this line or above.";
  }
  const std::vector<std::string_view> lines = split(content, '\n');
  const std::string_view line = static_cast<std::size_t>(error.mark.line) < lines.size() ? lines[error.mark.line] : "";
  if (line.find('\t') < line.find_first_not_of(" \t")) return "the line is indented with a tab. Use spaces.";
  if (line.starts_with("```")) return "the line is a fence of Markdown. Remove it.";
  if (content.find("\u00A0") != std::string_view::npos) {
    return text("{}. The file has non-breaking spaces; replace them with plain ones.", printable(error.msg));
  }
  return text("{}. Check the indentation, quotes and brackets up to here.", printable(error.msg));
}

}  // namespace

Value plain_yaml_scalar(const std::string& word) {
  if (is_one_of(word, {"", "~", "null", "Null", "NULL"})) return {};
  if (is_one_of(word, {"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"})) return true;
  if (is_one_of(word, {"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"})) return false;
  if (is_one_of(word, {".nan", ".NaN", ".NAN"})) return std::numeric_limits<double>::quiet_NaN();
  return number_of(word).value_or(word);
}

YamlDocument parse_yaml(std::string_view content, std::string_view source) {
  require(content.size() <= max_yaml_bytes,
          "{}: it is larger than the limit of {} MiB for YAML. Check that this is the right file.", printable(source),
          max_yaml_bytes >> 20U);
  try {
    std::istringstream stream(prepared(std::string(content)));
    YAML::Parser parser(stream);
    TreeBuilder builder;
    while (parser.HandleNextDocument(builder)) {
    }
    YamlDocument document;
    if (builder.root()) document.value = Expansion{document}.expand(*builder.root(), "", 0);
    return document;
  } catch (const Error& error) {
    fail("{}:{}", printable(source), error.what());
  } catch (const YAML::Exception& error) {
    fail("{}:{}: this is not valid YAML: {}", printable(source), error.mark.line + 1, diagnosis(error, content));
  }
}

YamlDocument read_yaml_file(const std::filesystem::path& path) {
  std::ifstream file(local_path(path, "configs"), std::ios::binary);
  std::string content(max_yaml_bytes + 1, '\0');
  file.read(content.data(), std::ssize(content));
  require(file.is_open() && !file.bad(), "Could not read {:?}: {}. Check the path and its permissions.", path.string(),
          std::generic_category().message(errno));
  content.resize(file.gcount());
  return parse_yaml(content, path.string());
}

}  // namespace fulgur::detail
