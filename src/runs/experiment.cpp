#include "runs/experiment.h"

#include <algorithm>
#include <numeric>

#include "base/checksum.h"
#include "base/location.h"
#include "base/text.h"
#include "core/access.h"
#include "models/access.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// Each start reads no more than this of one file or folder, in blocks that are spread evenly over it.
constexpr std::uint64_t most_bytes_to_compare = 256U << 20U;
constexpr std::uint64_t compared_block = 1U << 20U;
/// Of a folder's files, so many are read. The others count by their names and sizes.
constexpr std::size_t most_files_to_compare = 256;
constexpr int deepest_data_folder = 8;

std::uint32_t checksum_of_file(const fs::path& file, std::uint64_t budget, std::uint32_t so_far) {
  storage_of(file).read(file, [&](Input& input) {
    const std::uint64_t stride = compared_block * (1 + (std::max<std::uint64_t>(input.size(), 1) - 1) / budget);
    for (std::uint64_t at = 0; at < input.size(); at += stride) {
      input.seek(at);
      so_far = crc32_of(input.read(std::min(compared_block, input.size() - at)), so_far);
    }
    so_far = crc32_of(std::to_string(input.size()), so_far);
  });
  return so_far;
}

std::uint32_t checksum_of_folder(const fs::path& folder) {
  std::vector<fs::path> files = storage_of(folder).list(folder, deepest_data_folder);
  // Viewers and file managers leave hidden files behind.
  std::erase_if(files, [&](const fs::path& file) {
    const std::string name = '/' + file.lexically_relative(folder).string();
    return name.find("/.") != std::string::npos || name.ends_with("/Thumbs.db");
  });
  std::ranges::sort(files);
  const std::size_t stride = 1 + (std::max<std::size_t>(files.size(), 1) - 1) / most_files_to_compare;
  std::vector<std::uint64_t> sizes;
  std::ranges::transform(files, std::back_inserter(sizes), [](const fs::path& file) { return fs::file_size(file); });
  const bool is_small = std::reduce(sizes.begin(), sizes.end()) <= most_bytes_to_compare;
  const std::uint64_t budget = most_bytes_to_compare / (is_small ? 1 : 1 + files.size() / stride);
  std::uint32_t checksum = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    checksum = crc32_of(text("{} {}", files[i].lexically_relative(folder).string(), sizes[i]), checksum);
    if (i % stride == 0) checksum = checksum_of_file(files[i], budget, checksum);
  }
  return checksum;
}

/// The option that names the file, if a hyperparameter shows which that is.
std::string role_of(const LoadedModel& loaded, const std::string& submodule, const Value& hparams) {
  for (const auto& [key, value] : *hparams.get_if<Value::Dict>()) {
    if (value == loaded.path().string()) return text("model.{}", key);
  }
  return text("the submodule {}", submodule);
}

bool has_role(const Experiment& experiment, const std::string& role) {
  return std::ranges::count(experiment, role, &Ingredient::role) > 0;
}

const Ingredient* first_where(const Experiment& present, const Experiment& saved,
                              bool (*differ)(const Ingredient&, const Ingredient&)) {
  for (const Ingredient& own : present) {
    const auto other = std::ranges::find(saved, own.role, &Ingredient::role);
    if (other != saved.end() && differ(own, *other)) return &own;
  }
  return nullptr;
}

}  // namespace

// A pipe can be read only once. What can't be read at all is for its reader to complain of.
std::optional<std::uint32_t> content_of(const fs::path& path) try {
  if (!is_url(path) && fs::is_directory(path)) return checksum_of_folder(path);
  if (!storage_of(path).is_file(path)) return std::nullopt;
  return checksum_of_file(path, most_bytes_to_compare, 0);
} catch (const std::runtime_error&) {
  return std::nullopt;
}

Experiment experiment_of(ModuleBase& model, const DataModuleBase& data, bool reads_data) {
  std::vector<Dependency> all = ModuleAccess::dependencies(model);
  for (const auto& module : ModuleAccess::network(model).named_modules("", /*include_self=*/false)) {
    if (const auto* loaded = dynamic_cast<const LoadedModel*>(module.value().get()))
      all.push_back(
          {role_of(*loaded, module.key(), model.hparams()), loaded->path(), LoadedModelAccess::structure(*loaded)});
  }
  std::ranges::copy(ModuleAccess::dependencies(data), std::back_inserter(all));
  Experiment experiment;
  for (const auto& [role, path, structure, setting] : all) {
    using enum Ingredient::Kind;
    if (has_role(experiment, role)) continue;
    if (setting) {
      experiment.push_back({.role = role, .kind = Setting, .content = crc32_of(*setting)});
    } else {
      experiment.push_back(Ingredient::named(role, path, structure ? Model : Data));
      experiment.back().content = structure || !reads_data ? structure : content_of(path);
    }
  }
  std::ranges::stable_sort(experiment, {}, &Ingredient::kind);
  return experiment;
}

const Ingredient* first_renamed(const Experiment& present, const Experiment& saved) {
  return first_where(present, saved,
                     [](const Ingredient& own, const Ingredient& other) { return !own.has_name_of(other); });
}

const Ingredient* first_changed(const Experiment& present, const Experiment& saved) {
  return first_where(present, saved, [](const Ingredient& own, const Ingredient& other) {
    return own.has_name_of(other) && own.content && other.content && own.content != other.content;
  });
}

const Ingredient* first_unshared(const Experiment& present, const Experiment& saved) {
  const auto is_data = [](const Ingredient& one) { return one.kind == Ingredient::Kind::Data; };
  const auto base = std::ranges::find(present, Ingredient::Kind::Base, &Ingredient::kind);
  if (base != present.end() && !has_role(saved, base->role)) return &*base;
  if (std::ranges::any_of(present, [&](const auto& one) { return is_data(one) && has_role(saved, one.role); }))
    return nullptr;
  for (const Experiment* either : {&present, &saved}) {
    if (const auto data = std::ranges::find_if(*either, is_data); data != either->end()) return &*data;
  }
  return nullptr;
}

void carry_over(const Experiment& saved, Experiment& present) {
  std::erase_if(present, [](const Ingredient& one) { return one.kind == Ingredient::Kind::Base; });
  for (const Ingredient& one : saved) {
    if (!has_role(present, one.role)) present.push_back(one);
  }
}

std::uint32_t checksum_of_names(const Experiment& experiment) {
  std::uint32_t checksum = 0;
  for (const Ingredient& one : experiment) {
    if (one.kind != Ingredient::Kind::Setting) checksum = crc32_of(text("{} {}", one.role, one.location), checksum);
  }
  return checksum;
}

}  // namespace fulgur::detail
