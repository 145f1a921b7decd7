#include "loggers/mlflow_names.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/messages.h"
#include "config/json.h"

namespace fulgur::detail {
namespace {

constexpr std::size_t max_name_length = 250;

/// MLflow takes every letter that its Python knows. These ranges hold nothing else in any version of Unicode: Latin,
/// Greek, Cyrillic, kana, Chinese and Hangul.
constexpr auto allowed = std::to_array<std::pair<char32_t, char32_t>>({{' ', ' '},
                                                                       {'-', '9'},
                                                                       {'A', 'Z'},
                                                                       {'_', '_'},
                                                                       {'a', 'z'},
                                                                       {0xC0, 0xD6},
                                                                       {0xD8, 0xF6},
                                                                       {0xF8, 0x24F},
                                                                       {0x391, 0x3A1},
                                                                       {0x3A3, 0x3F5},
                                                                       {0x400, 0x481},
                                                                       {0x3041, 0x3096},
                                                                       {0x30A1, 0x30FA},
                                                                       {0x30FC, 0x30FC},
                                                                       {0x4E00, 0x9FA5},
                                                                       {0xAC00, 0xD7A3}});

/// The number of bytes of the character that starts with `lead`.
std::size_t length_of(unsigned char lead) { return std::max(1, std::countl_one(lead)); }

char32_t code_point(std::string_view character) {
  if (character.size() == 1) return character.front();
  char32_t code = static_cast<unsigned char>(character.front()) & (0x7FU >> character.size());
  for (const unsigned char byte : character.substr(1)) code = code << 6U | (byte & 0x3FU);
  return code;
}

std::string with_allowed_characters(std::string_view key) {
  std::string name;
  while (!key.empty()) {
    const std::string_view character = key.substr(0, length_of(key.front()));
    key.remove_prefix(character.size());
    const char32_t code = code_point(character);
    if (std::ranges::any_of(allowed, [code](auto range) { return code >= range.first && code <= range.second; })) {
      name += character;
    } else if (code >= 0x80) {
      name += text("u{:04x}", static_cast<std::uint32_t>(code));
    }
  }
  return name;
}

/// A server may use the name as a path, and refuses one that is not in normal form or leads upward.
std::string as_normal_path(std::string_view name) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(name, '/')) {
    if (part.empty()) continue;
    parts.emplace_back(part);
    if (part == "." || part.starts_with("..")) parts.back().front() = '_';
  }
  return parts.empty() ? "_" : join(parts, "/");
}

}  // namespace

std::string cut_to_characters(std::string content, std::size_t limit) {
  content = as_utf8(std::move(content));
  std::size_t end = 0;
  for (; limit > 0 && end < content.size(); --limit) end += length_of(content[end]);
  content.resize(end);
  return content;
}

std::string legal_mlflow_name(std::string_view key) {
  return as_normal_path(cut_to_characters(with_allowed_characters(as_utf8(std::string(key))), max_name_length));
}

MLFlowNames::MLFlowNames(Given given) : given_(std::move(given)) {
  for (const auto& [key, name] : given_) taken_.insert(name);
}

const std::string& MLFlowNames::name_for(const std::string& key) {
  if (const auto known = given_.find(key); known != given_.end()) return known->second;
  const std::string wanted = legal_mlflow_name(key);
  std::string name = wanted;
  for (int number = 2; !taken_.insert(name).second; ++number) {
    const std::string ending = text("_{}", number);
    name = cut_to_characters(wanted, max_name_length - ending.size()) + ending;
  }
  if (name != wanted) {
    warn("MLFlowLogger: {:?} is logged as {:?}, because another key has the name {:?} in MLflow. Rename one of them.",
         key, name, wanted);
  }
  return given_[key] = std::move(name);
}

}  // namespace fulgur::detail
