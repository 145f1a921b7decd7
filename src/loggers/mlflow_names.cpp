#include "loggers/mlflow_names.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/messages.h"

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

std::string with_allowed_characters(std::string_view key) {
  std::string name;
  for (const char32_t code : decode_utf8(key)) {
    if (std::ranges::any_of(allowed, [code](auto range) { return code >= range.first && code <= range.second; })) {
      name += encode_utf8({&code, 1});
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

std::string cut_to_characters(std::string_view content, std::size_t limit) {
  return encode_utf8(decode_utf8(content).substr(0, limit));
}

std::string legal_mlflow_name(std::string_view key) {
  return as_normal_path(cut_to_characters(with_allowed_characters(key), max_name_length));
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
