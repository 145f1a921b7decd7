#include <fulgur/loggers/folder_logger.h>

#include <algorithm>
#include <set>
#include <typeindex>
#include <utility>

#include "base/file.h"
#include "base/location.h"
#include "base/text.h"
#include "config/yaml.h"
#include "loggers/keys.h"
#include "loggers/run_folder.h"

namespace fulgur::detail {

/// The folder that several loggers share. The first that needs it creates it.
struct FolderLogger::Claim {
  std::optional<std::filesystem::path> folder;
  bool is_continued = false;
  bool is_branch = false;
  /// Two loggers of one kind would write the same files.
  std::set<std::type_index> kinds;
};

namespace {

// The program may change its working directory while it trains.
std::filesystem::path fixed_folder(const std::filesystem::path& folder) {
  return (std::filesystem::current_path() / local_path(folder, "logs") / "").lexically_normal().parent_path();
}

}  // namespace

FolderLogger::FolderLogger(const std::filesystem::path& save_dir, std::filesystem::path name,
                           std::optional<std::string> version)
    : follows_trainer_(save_dir.empty()),
      save_dir_(fixed_folder(save_dir)),
      name_(std::move(name)),
      experiment_(fixed_folder(save_dir / name_)),
      version_(std::move(version)),
      claim_(std::make_shared<Claim>()) {}

void FolderLogger::set_default_root_dir(const std::filesystem::path& folder) {
  if (!follows_trainer_ || claim_->folder || is_url(folder)) return;
  save_dir_ = fixed_folder(folder);
  experiment_ = fixed_folder(folder / name_);
}

void FolderLogger::log_hyperparams(const Value& hparams) {
  for (const auto& entry : named_hyperparameters(hparams)) {
    const auto known = std::ranges::find(hparams_, entry.first, &Value::Dict::value_type::first);
    (known == hparams_.end() ? hparams_.emplace_back() : *known) = entry;
  }
  is_tentative_ = false;
  const std::filesystem::path folder = *log_dir();
  const std::string content = to_yaml(hparams_);
  const std::optional<std::string> own = std::exchange(written_hparams_, content);
  make_folder(folder);
  std::filesystem::path path = folder / "hparams.yaml";
  // Other values that are in the file describe the folder's earlier rows and checkpoints, and so are kept.
  if (exists(path) && !has_content(path, content) && !(own && has_content(path, *own))) {
    if (is_evaluating_) {
      for (int number = 0; exists(path) && !has_content(path, content); ++number)
        path = folder / text("hparams.evaluation_{}.yaml", number);
    } else {
      copy_file(path, first_free([&](int number) { return folder / text("hparams.superseded_{}.yaml", number); }));
    }
  }
  replace_file(path, [&](OutputFile& file) { file.write(content); });
}

std::optional<std::filesystem::path> FolderLogger::log_dir() {
  if (!claim_->folder) claim_->folder = claim_run_folder(experiment_, version_, claim_->is_branch);
  if (!folder_) folder_ = claim_->folder;
  return folder_;
}

std::vector<std::filesystem::path> FolderLogger::earlier_log_dirs() {
  std::vector<std::filesystem::path> folders = run_folders(experiment_, version_);
  if (found_run_.empty()) return folders;
  std::erase(folders, found_run_);
  folders.insert(folders.begin(), found_run_);
  return folders;
}

void FolderLogger::continue_in(const std::filesystem::path& folder) {
  is_tentative_ = folder_ != folder;
  folder_ = claim_->folder = folder;
  claim_->is_continued = true;
}

std::filesystem::path FolderLogger::start_anew() {
  if (claim_->is_continued && !folder_) claim_ = std::make_shared<Claim>();
  return *log_dir();
}

void FolderLogger::leave_folder() {
  // Of the loggers that share a folder, only the first does this. A hook may have asked for a new one already.
  const bool is_new = claim_->folder && is_unused(*claim_->folder);
  if (!is_new) claim_->folder.reset();
  claim_->is_branch = true;
  claim_->is_continued = false;
  folder_.reset();
}

void FolderLogger::finalize(Status status) {
  if (status != Status::Failed || !folder_) return;
  if (is_unused(*folder_)) {
    std::error_code is_in_use;
    for (const auto& folder : {*folder_ / "checkpoints", *folder_}) std::filesystem::remove(folder, is_in_use);
  } else if (!std::exchange(is_tentative_, false)) {
    return;
  }
  folder_ = claim_->folder = std::nullopt;
  claim_->is_continued = false;
}

std::optional<std::filesystem::path> folder_of_versions(const Logger& logger) {
  const auto* known = dynamic_cast<const FolderLogger*>(&logger);
  return known && !known->version_ ? std::optional(known->experiment_) : std::nullopt;
}

void set_evaluating(Logger& logger, bool is_evaluating) {
  if (auto* known = dynamic_cast<FolderLogger*>(&logger)) known->is_evaluating_ = is_evaluating;
}

void look_first_into(Logger& logger, const std::filesystem::path& folder) {
  if (auto* known = dynamic_cast<FolderLogger*>(&logger)) known->found_run_ = folder;
}

void step_aside(Logger& logger) {
  auto* known = dynamic_cast<FolderLogger*>(&logger);
  if (known && !known->written_hparams_) known->leave_folder();
}

void share_run_folder(Logger& logger, std::span<const std::shared_ptr<Logger>> others) {
  auto* joining = dynamic_cast<FolderLogger*>(&logger);
  if (!joining || joining->folder_) return;
  for (const auto& candidate : others) {
    const auto* other = dynamic_cast<const FolderLogger*>(candidate.get());
    if (!other || other->version_ != joining->version_ || other->experiment_ != joining->experiment_) continue;
    other->claim_->kinds.emplace(typeid(*other));
    if (!other->claim_->kinds.emplace(typeid(logger)).second) continue;
    joining->claim_ = other->claim_;
    return;
  }
}

}  // namespace fulgur::detail
