#include <array>
#include <cstdlib>
#include <cxxabi.h>
#include <memory>

#include "base/text.h"

namespace fulgur::detail {
namespace {

std::string demangled(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                    std::free);
  return name ? name.get() : type.name();
}

/// Erases each template argument that begins with `start`, up to its closing bracket.
void erase_arguments(std::string& name, std::string_view start) {
  for (std::size_t at = name.find(start); at != std::string::npos; at = name.find(start, at)) {
    std::size_t end = at + start.size();
    for (int depth = 1; depth > 0 && end < name.size(); ++end)
      depth += static_cast<int>(name[end] == '<') - static_cast<int>(name[end] == '>');
    name.erase(at, end - at);
  }
}

void replace_all(std::string& name, std::string_view from, std::string_view to) {
  for (std::size_t at = name.find(from); at != std::string::npos; at = name.find(from, at + to.size()))
    name.replace(at, from.size(), to);
}

/// Each type between brackets or commas that is `from`.
void respell(std::string& name, std::string_view from, std::string_view to) {
  for (const std::string_view before : {"<", ", "}) {
    for (const char after : {',', '>'}) {
      const std::string whole = text("{}{}{}", before, from, after);
      while (name.find(whole) != std::string::npos) replace_all(name, whole, text("{}{}{}", before, to, after));
    }
  }
}

}  // namespace

std::string type_name(const std::type_info& type) {
  std::string name = text("<{}>", demangled(type));
  for (const std::string_view argument : {"allocator", "char_traits", "default_delete", "equal_to", "hash", "less"})
    erase_arguments(name, text(", std::{}<", argument));
  replace_all(name, "__cxx11::", "");
  replace_all(name, "(anonymous namespace)::", "");
  replace_all(name, " >", ">");
  for (const char digit : std::string_view("0123456789")) replace_all(name, text("{}ul>", digit), text("{}>", digit));
  constexpr auto aliases = std::to_array<std::array<std::string_view, 2>>({
      {"at::Tensor", "torch::Tensor"},
      {"long", "std::int64_t"},
      {"unsigned char", "std::uint8_t"},
      {"unsigned long", "std::size_t"},
      {"std::basic_string<char>", "std::string"},
      {"std::basic_string_view<char>", "std::string_view"},
      {"torch::data::Example<torch::Tensor, torch::Tensor>", "torch::data::Example<>"},
  });
  for (const auto& [from, to] : aliases) respell(name, from, to);
  return name.substr(1, name.size() - 2);
}

std::string short_type_name(const std::type_info& type) {
  std::string name = demangled(type);
  name.erase(std::min(name.find('<'), name.size()));
  return name.substr(name.rfind(':') + 1);
}

}  // namespace fulgur::detail
