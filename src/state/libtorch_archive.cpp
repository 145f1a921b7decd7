#include "state/libtorch_archive.h"

#include <algorithm>
#include <ranges>

#include "base/messages.h"
#include "formats/pickle.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

constexpr std::uint64_t max_source_bytes = 16U << 20U;

void add_attributes(const State& object, const std::string& prefix, State::Dict& flat, std::uint64_t& key_bytes) {
  for (const auto& [key, value] : object.entries()) {
    const std::string name = key_text(key);
    key_bytes += prefix.size() + name.size();
    require(key_bytes <= Pickle::max_bytes, "its keys expand beyond the limit of {} MiB.", Pickle::max_bytes >> 20U);
    // A module that Python scripted has these two as well.
    const bool is_flag =
        (name == "training" || name == "_is_full_backward_hook") && value.get_if<at::Tensor>() == nullptr;
    if (value.get_if<State::Dict>()) {
      add_attributes(value, prefix + name + '.', flat, key_bytes);
    } else if (!is_flag) {
      flat.emplace_back(prefix + name, value);
    }
  }
}

}  // namespace

// It has both. No checksum covers a record's name, so either is enough.
bool is_libtorch_archive(const ZipReader& zip) {
  return std::ranges::any_of(std::views::keys(zip.records()), [](const std::string& name) {
    return name == "constants.pkl" || name.starts_with("code/");
  });
}

bool defines_functions(ZipReader& zip) {
  std::uint64_t total = 0;
  for (const auto& [name, record] : zip.records()) {
    if (!name.starts_with("code/") || !name.ends_with(".py")) continue;
    total += record.size;
    require(
        record.size <= max_source_bytes && total <= Pickle::max_bytes,
        "it has more TorchScript code than the limit of {} MiB a record and {} MiB in all. If it is a program, load "
        "it as a model with fulgur::load_model(path).",
        max_source_bytes >> 20U, Pickle::max_bytes >> 20U);
    std::string source = record.compressed ? std::string(record.size, '\0') : zip.read(record);
    if (record.compressed) zip.inflate(record, source.data());
    if (source.starts_with("def ") || source.find("\ndef ") != std::string::npos ||
        source.find("\n  def ") != std::string::npos)
      return true;
  }
  return false;
}

State flatten_attributes(const State& object) {
  require(object.get_if<State::Dict>() != nullptr, "it is damaged: it holds {} in the place of a module.",
          kind_of(object));
  State::Dict flat;
  std::uint64_t key_bytes = 0;
  add_attributes(object, "", flat, key_bytes);
  return flat;
}

}  // namespace fulgur::detail
