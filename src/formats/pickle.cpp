// The opcodes are documented in Python's module pickletools.

#include "formats/pickle.h"

#include <algorithm>
#include <unordered_map>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

using Id = PickleNode::Id;
using Kind = PickleNode::Kind;

class Machine {
 public:
  Machine(Input& input, std::size_t max_values) : input_(input), start_(input.position()) {
    pickle_.nodes.emplace_back();
    pickle_.max_values = max_values;
  }

  Pickle run() {
    for (auto opcode = input_.read<std::uint8_t>(); opcode != '.'; opcode = input_.read<std::uint8_t>()) {
      perform(opcode);
      require(pickle_.nodes.size() <= pickle_.max_values && ++steps_ <= 4 * pickle_.max_values,
              "its pickle has more than {} values, which is the limit.", pickle_.max_values);
      take(0);
    }
    pickle_.root = pop();
    return std::move(pickle_);
  }

 private:
  void perform(std::uint8_t opcode) {
    switch (opcode) {
        // clang-format off
      // Atoms
      case 'N':  return push(none);
      case 0x88: return push({.kind = Kind::Bool, .integer = 1});
      case 0x89: return push({.kind = Kind::Bool, .integer = 0});
      case 'K':  return push_integer(input_.read<std::uint8_t>());
      case 'M':  return push_integer(input_.read<std::uint16_t>());
      case 'J':  return push_integer(input_.read<std::int32_t>());
      case 0x8A: return push_long(counted<std::uint8_t>());
      case 0x8B: return push_long(counted<std::uint32_t>());
      case 'I':
      case 'L':  return push_decimal(line());
      case 'G':  return push({.kind = Kind::Float, .real = std::bit_cast<double>(__builtin_bswap64(input_.read<std::uint64_t>()))});
      case 'F':  return push({.kind = Kind::Float, .real = number<double>(line())});
      case 'U':
      case 0x8C: return push({.kind = Kind::Text, .bytes = counted<std::uint8_t>()});
      case 'T':
      case 'X':  return push({.kind = Kind::Text, .bytes = counted<std::uint32_t>()});
      case 0x8D: return push({.kind = Kind::Text, .bytes = counted<std::uint64_t>()});
      case 'V':  return push({.kind = Kind::Text, .bytes = unescaped(line())});
      case 'C':  return push({.kind = Kind::Bytes, .bytes = counted<std::uint8_t>()});
      case 'B':  return push({.kind = Kind::Bytes, .bytes = counted<std::uint32_t>()});
      case 0x8E:
      case 0x96: return push({.kind = Kind::Bytes, .bytes = counted<std::uint64_t>()});

      // Containers
      case ']':
      case 0x8F: return push({.kind = Kind::List});
      case ')':  return push({.kind = Kind::Tuple});
      case '}':  return push({.kind = Kind::Dict});
      case 'l':
      case 0x91: return push({.kind = Kind::List, .items = pop_to_mark()});
      case 't':  return push({.kind = Kind::Tuple, .items = pop_to_mark()});
      case 0x85:
      case 0x86:
      case 0x87: return push({.kind = Kind::Tuple, .items = pop(opcode - 0x84)});
      case 'd':  return push({.kind = Kind::Dict, .items = pairs(pop_to_mark())});
      case 'a':  return extend(Kind::List, pop(1));
      case 'e':
      case 0x90: return extend(Kind::List, pop_to_mark());
      case 's':  return extend(Kind::Dict, pop(2));
      case 'u':  return extend(Kind::Dict, pairs(pop_to_mark()));

      // The stack and the memo
      case 0x80: return expect(input_.read<std::uint8_t>() <= 5);
      case 0x95: input_.read<std::uint64_t>(); return;  // A frame is only a hint for buffering.
      case '(':  return marks_.push_back(stack_.size());
      case '0':  if (!marks_.empty() && marks_.back() == stack_.size()) { marks_.pop_back(); } else { pop(); } return;
      case '1':  pop_to_mark(); return;
      case '2':  return push(top());
      case 'p':  return remember(number<std::uint32_t>(line()));
      case 'q':  return remember(input_.read<std::uint8_t>());
      case 'r':  return remember(input_.read<std::uint32_t>());
      case 0x94: return remember(static_cast<std::uint32_t>(memo_.size()));
      case 'g':  return recall(number<std::uint32_t>(line()));
      case 'h':  return recall(input_.read<std::uint8_t>());
      case 'j':  return recall(input_.read<std::uint32_t>());
        // clang-format on

      // Objects
      case 'c': {
        const std::string module = line();
        return push_global(module, line());
      }
      case 0x93: {
        const std::vector<Id> parts = pop(2);
        return push_global(pickle_[parts[0]].bytes, pickle_[parts[1]].bytes);
      }
      case 0x92:
        pop();  // Keyword arguments
        [[fallthrough]];
      case 'R':
      case 0x81: {
        const std::vector<Id> call = pop(2);
        return push_object(call[0], call[1]);
      }
      case 'b': {
        const Id attributes = pop();
        expect(pickle_[top()].kind == Kind::Object);
        pickle_.nodes[top()].items[PickleNode::Attributes] = attributes;
        return;
      }
      case 'Q':
        return push({.kind = Kind::Foreign, .items = {pop()}});
      case 'P':
        return push({.kind = Kind::Foreign, .items = {add({.kind = Kind::Text, .bytes = line()})}});
      default:
        fail("its pickle is damaged: 0x{:02x} at byte {} is no opcode that torch.save writes.", opcode,
             input_.position() - 1);
    }
  }

  void expect(bool condition) const { require(condition, "its pickle is damaged before byte {}.", input_.position()); }

  /// Checks that `count` more bytes stay within the limit.
  std::uint64_t take(std::uint64_t count) const {
    require(count <= Pickle::max_bytes && input_.position() - start_ + count <= Pickle::max_bytes,
            "its pickle is damaged, or larger than the limit of {} MiB.", Pickle::max_bytes >> 20U);
    return count;
  }

  template <class Length>
  std::string counted() {
    return input_.read(take(input_.read<Length>()));
  }

  std::string line() { return input_.read_line(Pickle::max_bytes); }

  template <class Number>
  Number number(std::string_view digits, auto... base) const {
    const auto parsed = parse_number<Number>(digits, base...);
    expect(parsed.has_value());
    return *parsed;
  }

  /// Protocol 0's text is Latin-1 with \uXXXX and \UXXXXXXXX.
  std::string unescaped(std::string_view raw) const {
    std::u32string result;
    while (!raw.empty()) {
      const std::size_t digits = raw.starts_with("\\u") ? 4 : 8 * static_cast<std::size_t>(raw.starts_with("\\U"));
      expect(digits == 0 || raw.size() >= 2 + digits);
      result.push_back(digits == 0 ? static_cast<unsigned char>(raw[0])
                                   : number<std::uint32_t>(raw.substr(2, digits), 16));
      raw.remove_prefix(digits == 0 ? 1 : 2 + digits);
    }
    return encode_utf8(result);
  }

  Id add(PickleNode node) {
    pickle_.nodes.push_back(std::move(node));
    return static_cast<Id>(pickle_.nodes.size() - 1);
  }

  void push(Id id) { stack_.push_back(id); }
  void push(PickleNode node) { push(add(std::move(node))); }
  void push_integer(std::int64_t value) { push({.kind = Kind::Integer, .integer = value}); }

  /// An integer beyond 64 bits is kept as the call that would make it.
  void push_large_integer(PickleNode digits) {
    const Id arguments = add({.kind = Kind::Tuple, .items = {add(std::move(digits))}});
    push_object(add({.kind = Kind::Global, .bytes = "builtins.int"}), arguments);
  }

  void push_long(std::string bytes) {
    if (bytes.size() > 8) return push_large_integer({.kind = Kind::Bytes, .bytes = std::move(bytes)});
    bytes.resize(8, !bytes.empty() && static_cast<unsigned char>(bytes.back()) >= 0x80 ? '\xFF' : '\0');
    std::int64_t value = 0;
    std::memcpy(&value, bytes.data(), sizeof value);
    push_integer(value);
  }

  void push_decimal(std::string digits) {
    if (digits == "00" || digits == "01") return push({.kind = Kind::Bool, .integer = digits[1] - '0'});
    if (digits.ends_with('L')) digits.pop_back();
    if (const auto value = parse_number<std::int64_t>(digits)) return push_integer(*value);
    push_large_integer({.kind = Kind::Text, .bytes = std::move(digits)});
  }

  void push_global(std::string_view module, std::string_view name) {
    expect(module.size() + name.size() <= 256);
    if (module == "__builtin__") module = "builtins";  // Protocols before 3 use Python 2's names.
    if (module == "copy_reg") module = "copyreg";
    push({.kind = Kind::Global, .bytes = text("{}.{}", module, name)});
  }

  void push_object(Id callable, Id arguments) {
    expect(pickle_[arguments].kind == Kind::Tuple);
    push({.kind = Kind::Object, .items = {callable, arguments, none, none, none}});
  }

  /// Adds to the container on top of the stack, or to that part of an object such as an OrderedDict.
  void extend(Kind kind, const std::vector<Id>& items) {
    Id target = top();
    if (pickle_[target].kind == Kind::Object) {
      const auto part = kind == Kind::List ? PickleNode::Elements : PickleNode::Entries;
      if (pickle_[target].items[part] == none) {
        const Id fresh = add({.kind = kind});
        pickle_.nodes[target].items[part] = fresh;
      }
      target = pickle_[target].items[part];
    }
    expect(pickle_[target].kind == kind);
    std::ranges::copy(items, std::back_inserter(pickle_.nodes[target].items));
  }

  std::vector<Id> pairs(std::vector<Id> items) const {
    expect(items.size() % 2 == 0);
    return items;
  }

  Id top() const {
    expect(!stack_.empty());
    return stack_.back();
  }

  Id pop() {
    const Id id = top();
    stack_.pop_back();
    return id;
  }

  std::vector<Id> pop(std::size_t count) {
    expect(count <= stack_.size());
    std::vector<Id> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Id> pop_to_mark() {
    expect(!marks_.empty() && marks_.back() <= stack_.size());
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void remember(std::uint32_t key) {
    expect(memo_.size() <= pickle_.max_values);
    memo_[key] = top();
  }

  void recall(std::uint32_t key) {
    const auto found = memo_.find(key);
    expect(found != memo_.end());
    push(found->second);
  }

  static constexpr Id none = 0;

  Input& input_;
  std::uint64_t start_;
  std::size_t steps_ = 0;
  Pickle pickle_;
  std::vector<Id> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint32_t, Id> memo_;
};

}  // namespace

Pickle read_pickle(Input& input, std::size_t storages) {
  return Machine(input, Pickle::max_values_for(storages)).run();
}

}  // namespace fulgur::detail
