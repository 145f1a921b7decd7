#include "state/python_objects.h"

#include <cstring>
#include <filesystem>

#include <c10/util/Half.h>

namespace fulgur::detail {
namespace {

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

}  // namespace

std::optional<State> meaning_of(const State::Opaque& object) {
  const std::string& type = object.type;
  if (type.starts_with("pathlib.")) return path_of(object.content);
  if (type.starts_with("numpy.") && type.ends_with(".scalar")) return numpy_scalar(object.content);
  if (type.ends_with("Namespace")) return object.content.empty() ? State::Dict() : object.content.back();
  return std::nullopt;
}

}  // namespace fulgur::detail
