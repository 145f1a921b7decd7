#include <fulgur/state/state.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include <c10/util/Half.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "state/tree.h"

namespace fulgur {
namespace {

bool is_key(const State& key, std::string_view name) {
  const auto* text = key.get_if<std::string>();
  return text != nullptr && *text == name;
}

Value tensor_to_plain(const at::Tensor& tensor) {
  if (tensor.dim() > 0 || tensor.is_complex()) return Value::Dict{{"tensor", detail::text("{}", tensor.sizes())}};
  if (tensor.scalar_type() == at::kBool) return tensor.item<bool>();
  return tensor.is_floating_point() ? Value(tensor.item<double>()) : Value(tensor.item<std::int64_t>());
}

std::optional<State> path_of(const State::List& parts) {
  std::filesystem::path path;
  for (const State& part : parts) {
    if (!part.get_if<std::string>()) return std::nullopt;
    path /= *part.get_if<std::string>();
  }
  return path.string();
}

template <class Stored, class Wide>
std::optional<State> decoded(const std::string& bytes) {
  Stored number{};
  if (bytes.size() != sizeof number) return std::nullopt;
  std::memcpy(static_cast<void*>(&number), bytes.data(), sizeof number);
  return static_cast<Wide>(number);
}

/// Its content is a dtype, whose first value is a code such as "f8", and the bytes.
std::optional<State> numpy_scalar(const State::List& content) {
  if (content.size() != 2) return std::nullopt;
  const auto* dtype = content[0].get_if<State::Opaque>();
  const auto* bytes = content[1].get_if<State::Bytes>();
  const auto* code = dtype && !dtype->content.empty() ? dtype->content[0].get_if<std::string>() : nullptr;
  if (!code || !bytes) return std::nullopt;
  using Int = std::int64_t;
  static const std::map<std::string, std::optional<State> (*)(const std::string&)> decoders{
      {"b1", decoded<std::uint8_t, bool>}, {"f2", decoded<c10::Half, double>},  {"f4", decoded<float, double>},
      {"f8", decoded<double, double>},     {"i1", decoded<std::int8_t, Int>},   {"i2", decoded<std::int16_t, Int>},
      {"i4", decoded<std::int32_t, Int>},  {"i8", decoded<Int, Int>},           {"u1", decoded<std::uint8_t, Int>},
      {"u2", decoded<std::uint16_t, Int>}, {"u4", decoded<std::uint32_t, Int>}, {"u8", decoded<std::uint64_t, Int>}};
  const auto decoder = decoders.find(*code);
  return decoder == decoders.end() ? std::nullopt : decoder->second(bytes->data);
}

/// The plain value that a Python object stands for, if it is of a kind that is common among hyperparameters: a path, a
/// namespace or a NumPy scalar.
std::optional<State> meaning_of(const State::Opaque& object) {
  const std::string& type = object.type;
  if (type.starts_with("pathlib.")) return path_of(object.content);
  if (type.starts_with("numpy.") && type.ends_with(".scalar")) return numpy_scalar(object.content);
  if (type.ends_with("Namespace")) return object.content.empty() ? State::Dict() : object.content.back();
  return std::nullopt;
}

}  // namespace

State::State(at::Tensor tensor) {
  if (tensor.defined()) data_ = std::move(tensor);
}

State::State(List items) : data_(std::move(items)) {}
State::State(Dict entries) : data_(std::move(entries)) {}
State::State(Tuple tuple) : data_(std::move(tuple)) {}
State::State(Bytes bytes) : data_(std::move(bytes)) {}
State::State(Opaque object) : data_(std::move(object)) {}

const State::List& State::items() const {
  if (const auto* tuple = get_if<Tuple>()) return tuple->items;
  if (const auto* list = get_if<List>()) return *list;
  detail::fail("expected a list, but found {}.", detail::kind_of(*this));
}

const State::Dict& State::entries() const {
  if (const auto* dict = get_if<Dict>()) return *dict;
  detail::fail("expected a dict, but found {}.", detail::kind_of(*this));
}

const at::Tensor& State::tensor() const {
  if (const auto* content = get_if<at::Tensor>()) return *content;
  detail::fail("expected a tensor, but found {}.", detail::kind_of(*this));
}

const State* State::find(std::string_view key) const {
  if (const auto* dict = get_if<Dict>()) {
    for (const auto& [name, value] : *dict) {
      if (is_key(name, key)) return &value;
    }
  }
  return nullptr;
}

const State& State::at(std::string_view key) const {
  if (const State* value = find(key)) return *value;
  std::vector<std::string> keys;
  for (const auto& [name, value] : entries()) keys.push_back(detail::key_text(name));
  detail::fail("the key {:?} is missing. There are: {:.300}.", key, keys.empty() ? "none" : detail::join(keys));
}

State& State::operator[](std::string_view key) {
  if (is_null()) data_ = Dict();
  const auto place = std::ranges::find_if(entries(), [&](const auto& entry) { return is_key(entry.first, key); });
  Dict& dict = *get_if<Dict>();
  return place == dict.end() ? dict.emplace_back(std::string(key), State()).second : dict[place - dict.begin()].second;
}

bool State::erase(std::string_view key) {
  auto* dict = get_if<Dict>();
  return dict != nullptr && std::erase_if(*dict, [&](const auto& entry) { return is_key(entry.first, key); }) > 0;
}

State State::from_plain(const Value& value) {
  if (const auto* entries = value.get_if<Value::Dict>()) return Dict(entries->begin(), entries->end());
  if (const auto* items = value.get_if<Value::List>()) return List(items->begin(), items->end());
  if (const auto* text = value.get_if<std::string>()) return *text;
  if (const auto* number = value.get_if<double>()) return *number;
  if (const auto* number = value.get_if<std::int64_t>()) return *number;
  return value.is_null() ? State() : State(*value.get_if<bool>());
}

Value State::to_plain() const {
  if (const auto* dict = get_if<Dict>()) {
    Value::Dict plain;
    for (const auto& [key, value] : *dict) plain.emplace_back(detail::key_text(key), value.to_plain());
    return plain;
  }
  if (get_if<List>() || get_if<Tuple>()) {
    Value::List plain;
    for (const State& item : items()) plain.push_back(item.to_plain());
    return plain;
  }
  if (const auto* object = get_if<Opaque>()) {
    const std::optional<State> meaning = meaning_of(*object);
    return meaning ? meaning->to_plain() : Value::Dict{{"python_object", object->type}};
  }
  if (const auto* content = get_if<at::Tensor>()) return tensor_to_plain(*content);
  if (const auto* bytes = get_if<Bytes>()) return bytes->data;
  if (const auto* text = get_if<std::string>()) return *text;
  if (const auto* number = get_if<double>()) return *number;
  if (const auto* number = get_if<std::int64_t>()) return *number;
  return is_null() ? Value() : Value(*get_if<bool>());
}

}  // namespace fulgur
